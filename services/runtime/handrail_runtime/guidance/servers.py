"""The MCP servers that a `.mcp.json` names, whichever program it was written for. Pure."""

import json
import re
import shlex
from typing import Any

from handrail_runtime.guidance.front_matter import Broken
from handrail_runtime.guidance.hooks import PLUGIN_ROOT
from handrail_runtime.guidance.json_file import plain, read_json
from handrail_schemas import limits, naming
from handrail_schemas.payloads import Server
from handrail_schemas.values import well_formed

MILLISECONDS_FROM = 5000
_TIMEOUTS = {"timeout": "timeout", "startuptimeout": "startup_timeout"}
_CREDENTIAL = re.compile(
    r"(?i)(?:^|[-_])(?:authorization|cookie|(?:api|access|private)[-_]?key|token|secret|passw(?:or)?d)$"
)
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_WRAPPERS = ("mcpservers", "servers")
_HTTP = ("http", "streamablehttp")


class _Unusable(Exception):
    pass


def read_servers(
    text: str, source: str, plugin_root: str = "", own: bool = False
) -> tuple[list[Server], list[str]]:
    """The servers, and a warning for each that cannot be used. Never raises.

    `plugin_root` is where the sandbox sees the plugin that the file is part of. `own` says that
    the file is the user's, and not a repository's.
    """
    try:
        entries = _entries(text)
    except Broken as fault:
        where = source + f", line {fault.line}" * bool(fault.line)
        return [], [f"{where}: not loaded: {fault}."]
    servers, warnings = [], []
    for name, entry in entries.items():
        try:
            if fields := _fields(entry, plugin_root):
                named = " ".join(well_formed(name).split())[: limits.GUIDE_NAME_CHARS]
                servers.append(Server(name=named, source=source, own=own, **fields))
        except _Unusable as fault:
            warnings.append(f"{source}: the server {name[:64]} is not loaded: {fault}.")
    return servers, warnings


def _entries(text: str) -> dict[str, Any]:
    top = read_json(text) if text.strip("\ufeff \n") else {}
    if isinstance(top, dict):
        top = next((top[key] or {} for key in top if plain(key) in _WRAPPERS), top)
    if not isinstance(top, dict):
        raise Broken('write it as {"mcpServers": {"name": {"command": "program"}}}')
    return {name: entry for name, entry in top.items() if not name.startswith(("$", "//"))}


def _fields(entry: object, root: str) -> dict[str, Any] | None:
    """None for one that is switched off."""
    if not isinstance(entry, dict):
        raise _Unusable("it must be an object, with a command or a url")
    given = {plain(key): value for key, value in entry.items() if value not in (None, "")}
    off, on = (str(given.get(key)).lower() for key in ("disabled", "enabled"))
    if off == "true" or on == "false":
        return None
    if len(json.dumps(entry)) > limits.MCP_SERVER_CHARS:
        raise _Unusable(f"it is over {limits.MCP_SERVER_CHARS:,} characters")
    url = given.get("url") or given.get("serverurl") or given.get("httpurl")
    if bool(url) == bool(given.get("command")):
        raise _Unusable("it needs either a command or a url")
    kind = given.get("type") or given.get("transport")
    if kind and plain(str(kind)) not in (_HTTP if url else ("stdio",)):
        raise _Unusable(
            f"its type is {str(kind)[:20]}. Give a command for stdio, or a url for streamable HTTP"
        )
    if url:
        headers = _table(given, "headers", root, r"[\w!#$%&'*+.^`|~-]+")
        headers = {name: text.replace("\xa0", " ").strip() for name, text in headers.items()}
        return {"url": _url(_text(url, "url", root).strip()), "headers": headers} | _timeouts(given)
    command, *args = _words(given, root)
    env = _table(given, "env", root, r"[A-Za-z_]\w*")
    cwd = _text(given.get("cwd", ""), "cwd", root)
    return {"command": command, "args": args, "env": env, "cwd": cwd} | _timeouts(given)


def _timeouts(given: dict[str, Any]) -> dict[str, float]:
    """Some programs write seconds here, and others milliseconds."""
    timeouts = {}
    for key, name in _TIMEOUTS.items():
        if key in given:
            found = _NUMBER.fullmatch(str(given[key]).strip())
            number = float(found[0]) if found else 0
            timeouts[name] = number / 1000 if number >= MILLISECONDS_FROM else number
            if not 0 < timeouts[name] <= limits.TIMEOUT_SECONDS:
                raise _Unusable(f"its {name} must be a number of seconds, within a day")
    return timeouts


def _words(given: dict[str, Any], root: str) -> list[str]:
    command, args = given["command"], given.get("args", [])
    try:
        if isinstance(command, str):  # a whole line, unless it is a path with a space in it
            line = "args" not in given and "/" not in command.strip().partition(" ")[0]
            command = shlex.split(command) if line else [command.strip()]
        args = shlex.split(args) if isinstance(args, str) else args
    except ValueError:
        raise _Unusable("a quotation mark in its command or args is not closed") from None
    if not (isinstance(command, list) and command and isinstance(args, list)):
        raise _Unusable("command must be a text, and args a list")
    return [_text(word, "args", root) for word in (*command, *args)]


def _url(url: str) -> str:
    if not re.match(r"(?i)https?://[^\s/]|\$\{", url):
        raise _Unusable("its url must start with http:// or https://")
    if re.match(r"[^/]*//[^/]*@", url):
        raise _Unusable("its url holds a password. Put a secret in its headers")
    return url


def _table(given: dict[str, Any], key: str, root: str, names: str) -> dict[str, str]:
    table = given.get(key) or {}
    if not isinstance(table, dict):
        raise _Unusable(f"{key} must be an object of names and values")
    texts = {name: _text(value, key, root) for name, value in table.items() if value is not None}
    for name, value in texts.items():
        if not re.fullmatch(names, name, re.ASCII):
            raise _Unusable(f"{name[:64]!r} cannot be a name in {key}")
        if _CREDENTIAL.search(name) and "${" not in value and len(value) >= limits.SHORTEST_SECRET:
            raise _Unusable(
                f"the value of {name} would be on the log. Write ${{NAME}} there, and give it "
                "with --secret NAME"
            )
    return texts


def _text(value: object, key: str, root: str) -> str:
    if isinstance(value, dict | list) or "\0" in str(value):
        raise _Unusable(f"{key} holds something that is not text")
    text = well_formed(value) if isinstance(value, str) else json.dumps(value)
    text = re.sub(r"\$\{env:(\w+)\}|<secret:(\w+)>", lambda it: f"${{{it[1] or it[2]}}}", text)
    return PLUGIN_ROOT.sub(lambda it: root or it[0], text)


def chosen(servers: list[Server]) -> tuple[list[Server], list[str]]:
    """One for each name, within the limit, and warnings. A repository's gives way to the user's."""
    kept: dict[str, Server] = {}
    warnings = []
    for server in sorted(servers, key=lambda server: not server.own):
        first = kept.get(name := naming.of_server(server.name).lower())
        if first is None and len(kept) < limits.MCP_SERVERS:
            kept[name] = server
        elif first is None or server != first.model_copy(
            update={"source": server.source, "own": server.own}
        ):
            why = f"{first.source} has that name too" if first else "there are too many servers"
            warnings.append(f"{server.source}: the server {server.name} is not loaded: {why}.")
    return list(kept.values()), warnings
