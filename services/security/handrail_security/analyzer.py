"""The risk of a tool call. Nothing is LOW unless a rule says so."""

from dataclasses import dataclass

from handrail_schemas import tools
from handrail_security.risk import Access, Finding, worst
from handrail_security.shell import cells, engine
from handrail_security.shell.scope import Scope

__all__ = ["Access", "Analysis", "analyze"]


@dataclass(frozen=True)
class Analysis:
    finding: Finding
    """The worst of `findings`."""
    findings: tuple[Finding, ...]
    commands: tuple[tuple[str | None, ...], ...]
    """Every simple command that would run: with its wrappers and without, with its global options
    and without, the program as a base name. A word that only the shell can know is None."""
    paths: tuple[Access, ...]


def analyze(tool: tools.Tool, workspace: str) -> Analysis:
    scope = engine.start(workspace)
    _examine(tool, scope)
    report = scope.report
    findings = tuple(report.findings) or (worst(()),)
    return Analysis(worst(findings), findings, tuple(report.commands), tuple(report.paths))


def _examine(tool: tools.Tool, scope: Scope) -> None:
    match tool:
        case tools.Terminal(is_input=True) if tool.command.strip() in ("", "C-c", "C-d", "C-z"):
            scope.add("LOW", "waits", "it waits for the running command, or stops it")
        case tools.Terminal():
            if tool.is_input:  # what reads it may be a shell, so it is graded as a command too
                scope.add("UNKNOWN", "input", "it types into a running program")
            engine.examine(tool.command, scope)
        case tools.Python():
            cells.examine(tool.code, scope)
        case tools.FileEditor() if tool.command != "view":
            scope.touch("write", tool.path, "the editor")
        case tools.FileEditor() | tools.Grep() | tools.Glob():
            scope.add("LOW", "reads", "it only reads")
            scope.touch("read", tool.path, f"`{tool.name}`")
            if isinstance(tool, tools.Grep) and tool.include:
                scope.touch("read", f"{tool.path}/{tool.include}", "`grep`")
        case tools.Finish():
            scope.add("LOW", "finish", "it runs nothing")
        case tools.Think() | tools.TaskTracker() | tools.Skill() | tools.Recall():
            scope.add("LOW", "inward", "it runs nothing")
        case tools.Delegate():
            scope.add("LOW", "delegate", "each action of a sub-agent is judged by itself")
        case tools.TakeChanges():
            scope.add("MEDIUM", "take-changes", "it changes files in the workspace")
        case _:
            scope.add("UNKNOWN", "unknown-tool", f"there are no rules for {tool.name}")
