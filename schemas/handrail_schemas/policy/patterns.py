"""Patterns for paths and hosts, as policies and tools write them."""

import posixpath
from fnmatch import fnmatchcase

WEB_PORTS = (80, 443)


def matches(pattern: list[str], path: list[str]) -> bool:
    """Match a path part by part, where `**` stands for any number of parts."""
    if pattern[-1] != "**" and not fnmatchcase(path[-1], pattern[-1]):
        return False
    reached = {0}
    for part in pattern:
        if part == "**":
            reached = set(range(min(reached), len(path) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(path) and fnmatchcase(path[at], part)}
        if not reached:
            return False
    return len(path) in reached


def is_outside(pattern: str) -> bool:
    return pattern.startswith(("/", "~"))


def parts_of(pattern: str) -> list[str]:
    """Split a pattern into path parts. A name without a slash matches at any depth."""
    anywhere = not is_outside(pattern) and "/" not in pattern.rstrip("/")
    parts = posixpath.normpath(pattern).rstrip("/").split("/")
    return ["**", *parts] if anywhere else parts


def covers(pattern: str, path: str, workspace: str) -> bool:
    """Whether `path`, which starts with / or ~, is one that the pattern names, or is inside one."""
    if not is_outside(pattern):
        if not path.startswith(inside := workspace.rstrip("/") + "/"):
            return False
        path = path.removeprefix(inside)
    return matches([*parts_of(pattern), "**"], path.split("/"))


def names_host(pattern: str, host: str, port: int, any_port: bool = False) -> bool:
    """Match a host. A pattern without a port covers 80 and 443, or all ports with `any_port`."""
    name, colon, wanted = pattern.lower().rpartition(":")
    if not colon or wanted.endswith("]"):
        name, wanted = pattern.lower(), ""
    if not (wanted in ("*", str(port)) if wanted else any_port or port in WEB_PORTS):
        return False
    name = name.strip("[]").rstrip(".")
    return host == name or (name.startswith("*") and host.endswith(name[1:]))
