"""The risk of a tool call. Nothing is LOW unless a rule says so."""

from collections.abc import Iterator

from handrail_schemas import tools
from handrail_security import bash, paths
from handrail_security.risk import Finding, worst


def analyze(tool: tools.Tool, workspace: str) -> Finding:
    return worst(_findings(tool, workspace))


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
