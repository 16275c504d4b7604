"""Repairs the mistakes that models and their servers make in a tool call. It does no I/O.

A mistake is repaired only if it has one reading, and a call that fits its schema is left as it is.
Any other call is passed on unchanged, and is refused with a message that the model can act on.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from handrail_agent.parsing.lenient_json import read_literal
from handrail_schemas.tools import ALIASES, TOOLS, tool_names
from handrail_schemas.tools.base import Synonyms

Schema = dict[str, Any]

WRAPPERS = ("arguments", "parameters", "args", "input", "params", "tool_input", "action_input")
"""What models call the object that holds the arguments."""


def _merged(tables: Iterable[Synonyms]) -> Synonyms:
    merged: dict[str, tuple[str, ...]] = {}
    for table in tables:
        for word, synonyms in table.items():
            merged[word] = merged.get(word, ()) + synonyms
    return merged


_ARGUMENT_SYNONYMS = _merged(tool.argument_synonyms for tool in TOOLS.values())
_VALUE_SYNONYMS = _merged(tool.value_synonyms for tool in TOOLS.values())
_NAMESPACE = re.compile(r"\A(?:functions?|tools?|default_api)[.:/]|(?::\d+|\(\))\Z")
_JOINT = re.compile(r"(?<=[a-z])[ _-](?=[a-z])")
_FENCED = re.compile(r"```\w*+(.*)```", re.DOTALL)
_AFTER = re.compile(r"(?:[\s}]|<\|\w+\|>|</tool_call>)*+")
_TYPES = {"integer": int, "number": int | float, "boolean": bool, "array": list, "object": dict}


def schemas(tools: list[dict[str, Any]]) -> dict[str, Schema]:
    return {tool["function"]["name"]: tool["function"].get("parameters") or {} for tool in tools}


def repair(name: str, text: str, offered: dict[str, Schema]) -> tuple[str, dict[str, Any] | None]:
    """Returns the intended tool and arguments. These are None unless `text` is one whole object."""
    arguments = _decoded(text.strip() or "{}")
    tool, command = resolve(name, offered)
    if not isinstance(arguments, dict):
        return tool or name, None
    if tool is None:
        return name, arguments
    schema = offered[tool]
    repaired = _fit(_listed(_unwrapped(arguments, tool, schema), schema), schema)
    if command is None:
        return tool, repaired
    # An argument that the tool lacks, such as `append`, may be what the call was about.
    if repaired.get("command", command) == command and repaired.keys() <= _fields(schema).keys():
        return tool, {"command": command} | repaired
    return name, arguments


def resolve(name: str, offered: dict[str, Schema]) -> tuple[str | None, str | None]:
    """The tool that a name stands for, and its command if the name is that of a command."""
    if name in offered:
        return name, None
    name = _NAMESPACE.sub("", name.partition("<|")[0].strip(" \t\r\n\"'`"))
    aliases = {_plain(other): tool for other, tool in ALIASES.items() if tool in offered}
    if tool := (
        _one_of(name, list(offered), {}) or _prefixed(name, offered) or aliases.get(_plain(name))
    ):
        return tool, None
    owners = [
        (tool, command)
        for tool, schema in offered.items()
        if "command" in schema.get("required", [])
        and (command := _one_of(name, _field(schema, "command").get("enum", []), _VALUE_SYNONYMS))
    ]
    return owners[0] if len(owners) == 1 else (None, None)


def _prefixed(name: str, offered: dict[str, Schema]) -> str | None:
    """Finds the only added tool that matches `name`, ignoring its prefix and any separators."""

    def squeezed(text: str) -> str:
        return re.sub(r"[\W_]", "", text.lower())

    found = [
        tool
        for tool in filter(tool_names.is_prefixed, offered)
        if squeezed(name)
        in map(squeezed, (tool, tool.partition("__")[2], tool_names.without_prefix(tool)))
    ]
    return found[0] if len(found) == 1 else None


def accepts_argument(schema: Schema, key: str) -> bool:
    return _one_of(key, list(_fields(schema)), _ARGUMENT_SYNONYMS) is not None


def _decoded(value: Any) -> Any:
    """Parses a string's value, even if it is in a code fence or was encoded more than once."""
    with suppress(ValueError):
        for _ in range(3):
            if not isinstance(value, str):
                break
            fenced = _FENCED.fullmatch(value.strip())
            value = _sole_value(fenced[1] if fenced else value)
    return value


def _sole_value(text: str) -> Any:
    value, at = read_literal(text)
    if value == {} and text[at:].lstrip().startswith("{"):  # how some streams open a call
        value, at = read_literal(text, at)
    while not _AFTER.fullmatch(text, at):
        again, at = read_literal(text, at)
        if not isinstance(value, dict) or again not in (value, {}):
            raise ValueError("more than one value")
    return value


def _unwrapped(arguments: dict[str, Any], tool: str, schema: Schema) -> dict[str, Any]:
    keys = [key for key, value in arguments.items() if (key, value) != ("name", tool)]
    if len(keys) != 1 or keys[0] not in WRAPPERS or not _fields(schema):
        return arguments
    inner = _decoded(arguments[keys[0]])
    return inner if isinstance(inner, dict) and keys[0] not in _fields(schema) else arguments


def _listed(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Wraps a lone item in a list, for a tool whose only parameter is a list of such items."""
    if len(_fields(schema)) != 1 or any(accepts_argument(schema, key) for key in arguments):
        return arguments
    (name,) = _fields(schema)
    item = _schema(_field(schema, name).get("items"))
    return (
        {name: [arguments]} if any(accepts_argument(item, key) for key in arguments) else arguments
    )


def _fit(value: Any, schema: Schema) -> Any:
    kind = schema.get("type")
    if isinstance(value, str) and isinstance(kind, str) and kind in _TYPES:
        read = _decoded(value)
        if isinstance(read, _TYPES[kind]) and isinstance(read, bool) == (kind == "boolean"):
            value = read
    match kind, value:
        case "string", str():
            return _one_of(value, schema.get("enum", []), _VALUE_SYNONYMS) or value
        case "string", int() if not isinstance(value, bool):
            return str(value)
        case "array", list():
            return [_fit(item, _schema(schema.get("items"))) for item in value]
        case "array", dict() if _fields(item := _schema(schema.get("items"))):
            return [_fit(value, item)]
        case "object", str() if len(required := schema.get("required", [])) == 1:
            is_text = _field(schema, required[0]).get("type") == "string"
            return {required[0]: value} if is_text and "{" not in value else value
        case _, dict():
            renamed = _renamed(value, schema)
            return {key: _fit(item, _field(schema, key)) for key, item in renamed.items()}
    return value


def _renamed(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    if schema.get("additionalProperties"):
        return arguments  # any name may be meant as it stands
    names = list(_fields(schema))
    claims: dict[str | None, list[str]] = {}
    for key in arguments:
        claims.setdefault(_one_of(key, names, _ARGUMENT_SYNONYMS), []).append(key)
    meant = {keys[0]: name for name, keys in claims.items() if name and len(keys) == 1}
    return {meant.get(key, key): value for key, value in arguments.items()}


def _one_of(word: str, choices: list[Any], others: Synonyms) -> str | None:
    """Returns the only choice that matches `word`, by spelling or else by a synonym in `others`."""
    if word in choices:
        return word
    words = [choice for choice in choices if isinstance(choice, str)]
    plain = _plain(word) if words else ""
    found = [choice for choice in words if _plain(choice) == plain] or [
        choice for choice in words if plain in map(_plain, others.get(choice, ()))
    ]
    return found[0] if plain and len(found) == 1 else None


def _plain(word: str) -> str:
    """Drops case and the separators between words. A leading sign, as in -name, stays."""
    return _JOINT.sub("", word.strip().lower())


def _fields(schema: Schema) -> dict[str, Any]:
    return _schema(schema.get("properties"))


def _field(schema: Schema, name: str) -> Schema:
    return _schema(_fields(schema).get(name))


def _schema(value: Any) -> Schema:
    """JSON Schema also allows `true` wherever a schema goes."""
    return value if isinstance(value, dict) else {}
