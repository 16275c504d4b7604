"""The risk of a tool call. Nothing is LOW unless a rule says so."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from handrail_schemas import tools
from handrail_security import bash, paths
from handrail_security.risk import Access, Finding, worst

__all__ = ["Access", "Analysis", "analyze"]


@dataclass(frozen=True)
class Analysis:
    finding: Finding
    """The worst of `findings`."""
    findings: tuple[Finding, ...]
    commands: tuple[tuple[str | None, ...], ...]
    """Every simple command that would run. A word that only the shell can know is None."""
    paths: tuple[Access, ...]


def analyze(tool: tools.Tool, workspace: str) -> Analysis:
    findings = tuple(_findings(tool, workspace))
    commands = tuple(bash.simple_commands(tool.command)) if isinstance(tool, tools.Terminal) else ()
    named: tuple[Access, ...] = ()
    if isinstance(tool, tools.FileEditor | tools.Grep | tools.Glob):
        writes = isinstance(tool, tools.FileEditor) and tool.command != "view"
        named = (Access(re.sub("^/~", "~", paths.absolute(tool.path, workspace)), writes),)
    return Analysis(worst(findings), findings, commands, named)


def _findings(tool: tools.Tool, workspace: str) -> Iterator[Finding]:
    match tool:
        case tools.Terminal(is_input=True) if tool.command.strip() in ("", "C-c", "C-d", "C-z"):
            yield Finding("LOW", "waits", "it waits for the running command, or stops it")
        case tools.Terminal():
            if tool.is_input:  # what reads it may be a shell, so it is graded as a command too
                yield Finding("UNKNOWN", "input", "it types into a running program")
            yield from bash.findings(tool.command, workspace)
        case tools.FileEditor() if tool.command != "view":
            yield from paths.writing(tool.path, workspace)
        case tools.FileEditor() | tools.Grep() | tools.Glob():
            yield Finding("LOW", "reads", "it only reads")
            yield from paths.reading(tool.path)
        case tools.Finish():
            yield Finding("LOW", "finish", "it runs nothing")
        case _:
            yield Finding("UNKNOWN", "unknown-tool", f"there are no rules for {tool.name}")
