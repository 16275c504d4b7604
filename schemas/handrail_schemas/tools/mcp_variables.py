"""Expands `${NAME}` and `${NAME:-default}` in an MCP server's configuration.

A name is one of the secrets that the server was allowed, or one of a few facts about the sandbox.
Names are never looked up in any process's environment.
"""

import re
import shlex
from collections.abc import Collection, Mapping

from handrail_schemas.events.payloads import McpServerDefinition

OF_THE_WORKSPACE = ("PWD", "workspaceFolder", "CLAUDE_PROJECT_DIR")
OF_THE_SANDBOX = ("HOME", "PATH")

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^{}]*))?\}", re.ASCII)


def named_in(server: McpServerDefinition) -> set[str]:
    texts = [server.command, *server.args, *server.env.values(), server.cwd]
    texts += [server.url, *server.headers.values()]
    return {found[1] for text in texts for found in _VARIABLE.finditer(text)}


def with_variables_filled(
    server: McpServerDefinition, values: Mapping[str, str]
) -> McpServerDefinition:
    """Expand every variable. Raises KeyError for one with neither a value nor a default."""

    def fill(text: str) -> str:
        return _VARIABLE.sub(lambda found: _value(found, values), text)

    changes: dict[str, object] = {
        "command": fill(server.command),
        "args": list(map(fill, server.args)),
        "env": {name: fill(text) for name, text in server.env.items()},
        "cwd": fill(server.cwd),
        "url": fill(server.url),
        "headers": {name: fill(text) for name, text in server.headers.items()},
    }
    return server.model_copy(update=changes)


def _value(found: re.Match[str], values: Mapping[str, str]) -> str:
    return values[found[1]] if found[1] in values or found[2] is None else found[2]


def command_line(server: McpServerDefinition, secrets: Collection[str], workspace: str) -> str:
    """Return the shell command equivalent to starting the server, so that it can be judged."""
    values = dict.fromkeys(OF_THE_WORKSPACE, workspace)

    def word(text: str) -> str:
        written, at = "", 0
        for found in _VARIABLE.finditer(text):
            name, (start, end) = found[1], found.span()
            known = name in values or (found[2] is not None and name not in OF_THE_SANDBOX)
            if start > at:
                written += shlex.quote(text[at:start])
            plain = known and name not in secrets
            written += shlex.quote(_value(found, values)) if plain else f'"${name}"'
            at = end
        if at < len(text) or not text:
            written += shlex.quote(text[at:])
        return written

    words = [f"{name}={word(value)}" for name, value in server.env.items()]
    program = word(server.command)
    words += [f"'{program}'" if re.fullmatch(r"\w+=[^'\"]*", program) else program]
    change_folder = f"cd {word(server.cwd)} && " if server.cwd else ""
    return change_folder + " ".join([*words, *map(word, server.args)])
