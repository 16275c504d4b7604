"""Parses the MCP servers in a `.mcp.json`, whichever agent it was written for, with no I/O."""

import json
import re
import shlex
from typing import Any

from handrail_runtime.project_config.hooks.parser import PLUGIN_ROOT
from handrail_runtime.project_config.syntax.front_matter import ConfigFileError
from handrail_runtime.project_config.syntax.json_file import fields, read_json
from handrail_runtime.project_config.syntax.keys import normalize_key, unsupported
from handrail_schemas import limits
from handrail_schemas.events.payloads import McpServerDefinition
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.tools import tool_names
from handrail_workspace.credentials.discovery import credential_in

MILLISECONDS_FROM = 5000
_TIMEOUTS = {"timeout": "timeout", "startuptimeout": "startup_timeout"}
_CREDENTIAL = re.compile(
    r"(?i)(?:^|[-_])(?:authorization|cookie|(?:api|access|private)[-_]?key|token|secret|passw(?:or)?d)$"
)
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_WRAPPERS = ("mcpservers", "servers")
_HTTP = ("http", "streamablehttp")
_INCLUDE_KEYS = ("includetools", "includedtools", "enabledtools", "allowedtools", "tools")
_EXCLUDE_KEYS = (
    "excludetools",
    "excludedtools",
    "disabledtools",
    "disallowedtools",
    "blockedtools",
)
_COMMON_KEYS = (
    "disabled",
    "enabled",
    "type",
    "transport",
    *_TIMEOUTS,
    *_INCLUDE_KEYS,
    *_EXCLUDE_KEYS,
)
_URL_KEYS = (*_COMMON_KEYS, "url", "serverurl", "httpurl", "headers")
_COMMAND_KEYS = (*_COMMON_KEYS, "command", "args", "env", "cwd")


class _InvalidMcpServerEntryError(Exception):
    """One server's entry cannot be used. The file's other servers are still loaded."""


def read_servers(
    text: str, source: str, plugin_root: str = "", own: bool = False
) -> tuple[list[McpServerDefinition], list[str]]:
    """The servers, and warnings for what cannot be used. Never raises.

    `plugin_root` is where the sandbox sees the plugin that the file is part of. `own` says that
    the file is the user's, and not a repository's.
    """
    try:
        entries, ignored = _entries(text)
    except ConfigFileError as fault:
        where = f"{source}, line {fault.line}" if fault.line else source
        return [], [f"{where}: not loaded: {fault}."]
    servers, warnings = [], [f"{source}: {ignored}."] if ignored else []
    for name, entry in entries.items():
        try:
            if given := _fields(entry, plugin_root):
                _refuse_credentials(given)
                named = " ".join(well_formed(name).split())[: limits.GUIDE_NAME_CHARS]
                servers.append(McpServerDefinition(name=named, source=source, own=own, **given))
                known = _URL_KEYS if "url" in given else _COMMAND_KEYS
                if ignored := unsupported(_keys_in_use(entry), known):
                    warnings.append(f"{source}: in the server {name[:64]}, {ignored}.")
        except (_InvalidMcpServerEntryError, ConfigFileError) as fault:
            warnings.append(f"{source}: the server {name[:64]} is not loaded: {fault}.")
    return servers, warnings


def _entries(text: str) -> tuple[dict[str, Any], str]:
    """The servers' entries by name, and a phrase about the keys beside them, if there are any."""
    top = read_json(text) if text.strip("\ufeff \n") else {}
    ignored = ""
    if isinstance(top, dict) and (
        wrappers := [key for key in top if normalize_key(key) in _WRAPPERS]
    ):
        ignored = unsupported((key for key in _keys_in_use(top) if key != wrappers[0]), ())
        top = top[wrappers[0]] or {}
    if not isinstance(top, dict):
        raise ConfigFileError('write it as {"mcpServers": {"name": {"command": "program"}}}')
    return {name: entry for name, entry in top.items() if not name.startswith(("$", "//"))}, ignored


def _keys_in_use(table: dict[str, Any]) -> list[str]:
    return [key for key, value in table.items() if value not in (None, "", [], {})]


def _fields(entry: object, root: str) -> dict[str, Any] | None:
    """Returns the fields of an `McpServerDefinition`, or None if the entry is disabled."""
    if not isinstance(entry, dict):
        raise _InvalidMcpServerEntryError("it must be an object, with a command or a url")
    given = fields(entry)
    off, on = (str(given.get(key)).lower() for key in ("disabled", "enabled"))
    if off == "true" or on == "false":
        return None
    if len(json.dumps(entry)) > limits.MCP_SERVER_CHARS:
        raise _InvalidMcpServerEntryError(f"it is over {limits.MCP_SERVER_CHARS:,} characters")
    url = given.get("url") or given.get("serverurl") or given.get("httpurl")
    if bool(url) == bool(given.get("command")):
        raise _InvalidMcpServerEntryError("it needs either a command or a url")
    kind = given.get("type") or given.get("transport")
    if kind and normalize_key(str(kind)) not in (_HTTP if url else ("stdio",)):
        raise _InvalidMcpServerEntryError(
            f"its type is {str(kind)[:20]}. Give a command for stdio, or a url for streamable HTTP"
        )
    common = _timeouts(given) | _tool_filters(given)
    if url:
        headers = _table(given, "headers", root, r"[\w!#$%&'*+.^`|~-]+")
        headers = {name: text.replace("\xa0", " ").strip() for name, text in headers.items()}
        return {"url": _url(_text(url, "url", root).strip()), "headers": headers} | common
    command, *args = _words(given, root)
    env = _table(given, "env", root, r"[A-Za-z_]\w*")
    cwd = _text(given.get("cwd", ""), "cwd", root)
    return {"command": command, "args": args, "env": env, "cwd": cwd} | common


def _refuse_credentials(given: dict[str, Any]) -> None:
    """A server's entry goes on the log, and only a workspace's own files are masked before that."""
    if found := credential_in(".mcp.json", json.dumps(given).encode()):
        raise _InvalidMcpServerEntryError(
            f"it holds a credential ({found}) that would be on the log. Write ${{NAME}} there, "
            "and give it with --secret NAME"
        )


def _tool_filters(given: dict[str, Any]) -> dict[str, Any]:
    """A filter that cannot be read stops the server, since ignoring it would offer every tool."""
    included = [_tool_names(given, key) for key in _INCLUDE_KEYS if key in given]
    if len(included) > 1:
        raise _InvalidMcpServerEntryError("it has two lists of the tools to include. Keep one")
    excluded = [name for key in _EXCLUDE_KEYS if key in given for name in _tool_names(given, key)]
    return {"include_tools": included[0] if included else None, "exclude_tools": excluded}


def _tool_names(given: dict[str, Any], key: str) -> list[str]:
    names = given[key].replace(",", " ").split() if isinstance(given[key], str) else given[key]
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise _InvalidMcpServerEntryError(f"{key} must be a list of the names of tools")
    return [well_formed(name).strip() for name in names]


def _timeouts(given: dict[str, Any]) -> dict[str, float]:
    """Reads the timeouts, which some agents give in seconds and others in milliseconds."""
    timeouts = {}
    for key, name in _TIMEOUTS.items():
        if key in given:
            found = _NUMBER.fullmatch(str(given[key]).strip())
            number = float(found[0]) if found else 0
            timeouts[name] = number / 1000 if number >= MILLISECONDS_FROM else number
            if not 0 < timeouts[name] <= limits.TIMEOUT_SECONDS:
                raise _InvalidMcpServerEntryError(
                    f"its {name} must be a number of seconds, within a day"
                )
    return timeouts


def _words(given: dict[str, Any], root: str) -> list[str]:
    command, args = given["command"], given.get("args", [])
    try:
        if isinstance(command, str):  # a whole line, unless it is a path with a space in it
            line = "args" not in given and "/" not in command.strip().partition(" ")[0]
            command = shlex.split(command) if line else [command.strip()]
        args = shlex.split(args) if isinstance(args, str) else args
    except ValueError:
        raise _InvalidMcpServerEntryError(
            "a quotation mark in its command or args is not closed"
        ) from None
    if not (isinstance(command, list) and command and isinstance(args, list)):
        raise _InvalidMcpServerEntryError("command must be a text, and args a list")
    return [_text(word, "args", root) for word in (*command, *args)]


def _url(url: str) -> str:
    if not re.match(r"(?i)https?://[^\s/]|\$\{", url):
        raise _InvalidMcpServerEntryError("its url must start with http:// or https://")
    if re.match(r"[^/]*//[^/]*@", url):
        raise _InvalidMcpServerEntryError("its url holds a password. Put a secret in its headers")
    return url


def _table(given: dict[str, Any], key: str, root: str, names: str) -> dict[str, str]:
    table = given.get(key) or {}
    if not isinstance(table, dict):
        raise _InvalidMcpServerEntryError(f"{key} must be an object of names and values")
    texts = {name: _text(value, key, root) for name, value in table.items() if value is not None}
    for name, value in texts.items():
        if not re.fullmatch(names, name, re.ASCII):
            raise _InvalidMcpServerEntryError(f"{name[:64]!r} cannot be a name in {key}")
        if _CREDENTIAL.search(name) and "${" not in value and len(value) >= limits.SHORTEST_SECRET:
            raise _InvalidMcpServerEntryError(
                f"the value of {name} would be on the log. Write ${{NAME}} there, and give it "
                "with --secret NAME"
            )
    return texts


def _text(value: object, key: str, root: str) -> str:
    if isinstance(value, dict | list) or "\0" in str(value):
        raise _InvalidMcpServerEntryError(f"{key} holds something that is not text")
    text = well_formed(value) if isinstance(value, str) else json.dumps(value)
    text = re.sub(
        r"\$\{env:(\w+)\}|<secret:(\w+)>", lambda item: f"${{{item[1] or item[2]}}}", text
    )
    return PLUGIN_ROOT.sub(lambda item: root or item[0], text)


def select_servers(
    servers: list[McpServerDefinition],
) -> tuple[list[McpServerDefinition], list[str]]:
    """Keeps one server for each name, within the limit, preferring the user's. Adds warnings."""
    kept: dict[str, McpServerDefinition] = {}
    warnings = []
    for server in sorted(servers, key=lambda server: not server.own):
        first = kept.get(name := tool_names.of_server(server.name).lower())
        if first is None and len(kept) < limits.MCP_SERVERS:
            kept[name] = server
        elif first is None or server != first.model_copy(
            update={"source": server.source, "own": server.own}
        ):
            why = f"{first.source} has that name too" if first else "there are too many servers"
            warnings.append(f"{server.source}: the server {server.name} is not loaded: {why}.")
    return list(kept.values()), warnings
