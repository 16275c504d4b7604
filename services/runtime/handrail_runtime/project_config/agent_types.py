"""Reads a sub-agent's type from its Markdown file, which may use other agents' tool names."""

import re
from functools import cache
from importlib.resources import files

from handrail_runtime.project_config.syntax.front_matter import (
    MarkdownFileWithFrontMatter,
    read_page,
)
from handrail_schemas.events.payloads import SubagentDefinition
from handrail_schemas.tools import (
    ALIASES,
    TOOLS,
    ApplySubagentChangesTool,
    DelegateTool,
    FileEditorTool,
    PythonTool,
    TerminalTool,
    tool_names,
)

_BARRED, _MODE = "disallowed-tools", "permission-mode"
_FIELDS = ("name", "description", "model", "tools", "allowed-tools", _BARRED, "read-only", _MODE)
_READ = "read"
"""Stands for reading only. Handrail's editor reads and writes, but other agents have two tools."""
_READ_ALIASES = ("read", "read_file", "view", "notebookread")


def _plain(name: str) -> str:
    return re.sub(r"[-_]", "", name.lower()).removesuffix("tool")


_NAMES = {
    _plain(other): ours
    for other, ours in [
        *((name, name) for name in TOOLS),
        *ALIASES.items(),
        *((alias, name) for name, tool in TOOLS.items() for alias in tool.agent_type_aliases),
        *((alias, _READ) for alias in _READ_ALIASES),
    ]
}


@cache
def _built_in() -> tuple[SubagentDefinition, ...]:
    pages = sorted((files(__package__) / "agents").iterdir(), key=lambda file: file.name)
    return tuple(agent_type(read_page(file.read_text("utf-8")), "", "") for file in pages)


def built_in() -> list[SubagentDefinition]:
    return list(_built_in())


def agent_type(page: MarkdownFileWithFrontMatter, name: str, source: str) -> SubagentDefinition:
    """Builds an agent type. `name` is the file's name, which is used if the page gives none."""
    page.expect(_FIELDS)
    tools, only_reads = _tools(page)
    model, mode = page.text("model"), page.text(_MODE).lower()
    if mode not in ("", "default", "plan"):
        page.note(_MODE, f"the mode {mode[:64]} is not supported, and ignored")
    if page.line("tools") and page.line("allowed-tools"):
        page.note("allowed-tools", "allowed-tools is ignored, because tools is given")
    return SubagentDefinition(
        name=page.text("name") or name,
        description=page.text("description"),
        prompt=page.body,
        source=source,
        model=None if model.lower() in ("", "inherit") else model,
        tools=tools,
        read_only=page.flag("read-only") or only_reads or mode == "plan",
    )


def _tools(page: MarkdownFileWithFrontMatter) -> tuple[list[str] | None, bool]:
    """Returns Handrail's names for the allowed tools, and whether the editor may only read."""
    given = _named(page, "tools" if page.line("tools") else "allowed-tools")
    excluded = _named(page, _BARRED) or []
    if given is None and not excluded:
        return None, False
    if TerminalTool.name in excluded:
        excluded.append(PythonTool.name)  # Python could run the same commands.
    names = [name for name in ([*TOOLS, _READ] if given is None else given) if name not in excluded]
    # Barring one tool of a server bars the whole server, unless its tools are named one by one.
    names = [
        n for n in names if not any(_overlap(n, b) for b in excluded if tool_names.is_prefixed(b))
    ]
    if _READ in excluded:
        names = [name for name in names if name != FileEditorTool.name]
    runs = TerminalTool.name in names or PythonTool.name in names
    writes = FileEditorTool.name in names or (runs and FileEditorTool.name not in excluded)
    ours = [FileEditorTool.name if name == _READ else name for name in names]
    if DelegateTool.name in ours and ApplySubagentChangesTool.name not in excluded:
        ours.append(ApplySubagentChangesTool.name)
    return list(dict.fromkeys(ours)), _READ in names and not writes


def _overlap(one: str, other: str) -> bool:
    return tool_names.matches_tool(one, other) or tool_names.matches_tool(other, one)


def _named(page: MarkdownFileWithFrontMatter, key: str) -> list[str] | None:
    if (items := page.items(key)) is None:
        return None
    found = []
    for name, narrowing in re.findall(r"([^\s,;(]+)\s*(\([^()]*\))?", " ".join(items)):
        if name.lower() in ("*", "all", "inherit"):
            return [*TOOLS, _READ] if key == _BARRED else None
        if tool_names.is_prefixed(name) and (not narrowing or key == _BARRED):
            found.append(name)
        elif _plain(name) not in _NAMES:
            page.note(key, f"there is no tool {name} here")
        elif narrowing not in ("", "(*)") and key != _BARRED:
            page.note(key, f"{name}{narrowing} is left out, as only a policy can narrow a tool")
        else:
            found.append(_NAMES[_plain(name)])
    return found
