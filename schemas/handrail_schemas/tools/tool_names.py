"""Names the tools that are not built in, in a form that every provider accepts.

A prefix shows where a tool comes from, so no tool can pose as a built-in one or as another
server's. Patterns and lists match these names in any letter case, so no two names may differ only
in case.
"""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from handrail_schemas.formats.json_values import canonical, digest

MCP, USER = "mcp__", "user__"
NAME_CHARS, SERVER_CHARS = 64, 24


def of_server(name: str) -> str:
    """Return the tool name that stands for starting an MCP server, and for all of its tools."""
    return MCP + _fitted(re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_"), name, SERVER_CHARS)


def all_named(names: Iterable[str], prefix: str = "") -> dict[str, str]:
    """Map each name, in order, to a valid and unique one. A name that is already valid is kept."""
    room, given = NAME_CHARS - len(prefix), dict.fromkeys(names, "")
    plain = {name: re.sub(r"[^A-Za-z0-9_-]+", "_", name) for name in given}
    taken: set[str] = set()
    for name in sorted(given, key=lambda name: plain[name] != name):
        short = _fitted(plain[name], name, room, taken)
        taken.add(short.lower())
        given[name] = prefix + short
    return given


def _fitted(plain: str, name: str, room: int, taken: Collection[str] = ()) -> str:
    if plain.strip("_") and len(plain) <= room and plain.lower() not in taken:
        return plain
    return f"{plain[: room - 9].rstrip('_')}_{digest(canonical(name))[-8:]}".lstrip("_")


def server_of(tool: str) -> str:
    """Return the `mcp__SERVER` part of a tool's name, or an empty string for any other tool."""
    return MCP + tool.removeprefix(MCP).partition("__")[0] if tool.startswith(MCP) else ""


def without_prefix(tool: str) -> str:
    """Return the tool's name without its server or user prefix."""
    return tool.removeprefix(f"{server}__" if (server := server_of(tool)) else USER)


def is_prefixed(name: str) -> bool:
    return name.lower().startswith((MCP, USER))


def matches_tool(pattern: str, tool: str) -> bool:
    pattern = pattern.lower()
    return any(fnmatchcase(each.lower(), pattern) for each in (tool, server_of(tool) or tool))
