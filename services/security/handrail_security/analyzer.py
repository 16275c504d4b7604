"""Grades the risk of a tool call. Nothing is LOW unless a rule says so."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from handrail_schemas import tools
from handrail_schemas.tools import mcp_variables
from handrail_security import browser_analyzer
from handrail_security.positions import Positions
from handrail_security.risk import PathAccess, RiskFinding, printable_excerpt, worst
from handrail_security.risk_list import Located
from handrail_security.shell import engine, ipython_cells
from handrail_security.shell.scope import ShellScope

_REGISTERED = {
    "LOW": "the tool is said only to read",
    "MEDIUM": "the tool may change things",
    "UNKNOWN": "nothing is known of what the tool does",
    "HIGH": "the tool may destroy work, or change an outside system",
}


@dataclass(frozen=True)
class RiskAnalysis:
    """The risks of one call, and the commands and paths that the call involves."""

    finding: RiskFinding
    """The worst of `findings`."""
    findings: tuple[RiskFinding, ...]
    commands: tuple[tuple[str | None, ...], ...]
    """Every simple command that would run, with the program as a base name. Each is listed with and
    without its wrappers and its global options. A word that only the running shell can know is
    None.
    """
    paths: tuple[PathAccess, ...]
    risks: tuple[Located, ...] = ()
    """The findings above LOW, once for each place where they arose."""
    positions: Mapping[tuple[str | None, ...] | PathAccess, Positions] = field(default_factory=dict)
    """Where each command and each path first occurs."""


def analyze(tool: tools.Tool, workspace: str) -> RiskAnalysis:
    scope = engine.start(workspace)
    _examine(tool, scope, workspace)
    report = scope.report
    findings = tuple(report.findings) or (worst(()),)
    return RiskAnalysis(
        worst(findings),
        findings,
        tuple(report.commands),
        tuple(report.paths),
        tuple(report.risks),
        dict([*report.commands.items(), *report.paths.items()]),
    )


def text_of(tool: tools.Tool) -> str:
    """Return the text to which the line numbers of a call's risks refer."""
    match tool:
        case tools.TerminalTool():
            return tool.command
        case tools.PythonTool() | tools.BrowserTool():
            return tool.code
        case tools.RunHooksSystemAction():
            return "\n".join(tool.commands)
    return ""


def _examine(tool: tools.Tool, scope: ShellScope, workspace: str) -> None:
    match tool:
        case tools.TerminalTool(is_input=True) if tool.command.strip() in ("", "C-c", "C-d", "C-z"):
            scope.add("LOW", "waits", "it waits for the running command, or stops it")
        case tools.TerminalTool():
            if tool.is_input:  # a shell may read the input, so it is graded as a command too
                scope.add("UNKNOWN", "input", "it types into a running program")
            engine.analyze_script(tool.command, scope)
        case tools.PythonTool():
            ipython_cells.analyze_cell(tool.code, scope)
        case tools.BaseFileAccessTool():
            _examine_paths(tool, scope)
        case tools.BrowserTool():
            browser_analyzer.analyze_browser_call(tool, scope)
        case tools.UserFunctionOrMcpTool():
            scope.add(tool.spec.risk, "registered-tool", _REGISTERED[tool.spec.risk])
        case tools.McpServerPolicyCheckSystemAction():
            _examine_server(tool, scope, workspace)
        case tools.RunHooksSystemAction():
            if tool.secrets and not tool.own:
                given = ", ".join(tool.secrets)
                scope.add("HIGH", "hook-secrets", f"the repository's script is to get {given}")
            row = 0
            for command in tool.commands:  # each runs in a shell of its own
                with scope.report.inside(row, ""):
                    engine.analyze_script(command, scope.child())
                row += command.count("\n") + 1
        case tools.ExternalAgentGenericActionRequest():
            harmless = tool.kind in ("read", "search", "think")
            scope.add(
                "LOW" if harmless else "UNKNOWN", "guest-tool", "it is the outside agent's own"
            )
            for path in tool.reads:
                scope.touch("read", path, "the outside agent")
            for path in tool.writes:
                scope.touch("write", path, "the outside agent")
        case tools.ListMcpToolsSystemAction():
            scope.add("LOW", "mcp-tools", "each of these servers was judged by itself")
        case _ if tool.fixed_risk:
            scope.add(*tool.fixed_risk)
        case _:
            scope.add("UNKNOWN", "unknown-tool", f"there are no rules for {tool.name}")


def _examine_paths(tool: tools.BaseFileAccessTool, scope: ShellScope) -> None:
    if tool.only_reads():
        scope.add("LOW", "reads", "it only reads")
    for path in tool.read_paths():
        scope.touch("read", path, f"`{tool.name}`")
    writer = "the editor" if isinstance(tool, tools.FileEditorTool) else f"`{tool.name}`"
    for path in tool.written_paths():
        scope.touch("write", path, writer)


def _examine_server(
    use: tools.McpServerPolicyCheckSystemAction, scope: ShellScope, workspace: str
) -> None:
    server = use.server
    if use.secrets and not server.own:
        given = ", ".join(use.secrets)
        scope.add(
            "HIGH",
            "mcp-secrets",
            f"{printable_excerpt(server.source)} gives {given} to an MCP server",
        )
    if server.url:
        scope.add("MEDIUM", "mcp-server", "it reaches an MCP server, if its host is allowed")
    else:
        engine.analyze_script(mcp_variables.command_line(server, use.secrets, workspace), scope)
