"""Converts any JSON Schema into one that every model provider accepts.

The result has no references, unions or bounds. It may allow more than the original did, because the
tool checks its own arguments. Constraints that are useful to the model move into descriptions.
"""

import json
from typing import Any
from urllib.parse import unquote

from handrail_schemas import limits
from handrail_schemas.errors import one_line
from handrail_schemas.formats.text import truncate
from handrail_schemas.tools import tool_names

Schema = dict[str, Any]

_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_SIGNS = {"properties": "object", "items": "array", "prefixItems": "array"}
_WORTH_TELLING = ["default", "format", "pattern", "maxLength", "minItems", "maxItems"]
_WORTH_TELLING += ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]


def parameters(schema: object) -> tuple[Schema, dict[str, str]]:
    """Return the portable schema, and the original name of each parameter that was renamed."""
    plain = _JsonSchemaFlattener(schema).plain(schema, 0, frozenset())
    fields = plain.get("properties", {})
    names = tool_names.all_named(fields)
    top: Schema = {
        "type": "object",
        "properties": {names[name]: field for name, field in fields.items()},
        "required": [names[name] for name in plain.get("required", [])],
    }
    if plain.get("additionalProperties"):
        top["additionalProperties"] = True
    return top, {ours: theirs for theirs, ours in names.items() if ours != theirs}


def clipped_description(text: object) -> str:
    return truncate(text.strip(), limits.TOOL_DESCRIPTION_CHARS) if isinstance(text, str) else ""


class _JsonSchemaFlattener:
    """Resolves the references and unions of one schema, within limits on depth and size."""

    def __init__(self, root: object) -> None:
        self._root, self._parts = root, 0

    def plain(self, given: object, depth: int, within: frozenset[str]) -> Schema:
        schema, within = self._merged(given, within)
        choices = [schema["const"]] if "const" in schema else _listed(schema.get("enum"))
        choices = [choice for choice in choices if choice is not None]
        kinds = _kinds(schema)
        if not kinds and any(isinstance(each, str) for each in choices):
            kinds = ["string"]
        plain: Schema = {"type": kinds[0]} if kinds else {}
        facts = [f"may also be: {', '.join(kinds[1:])}"] if len(kinds) > 1 else []
        if choices and kinds == ["string"] and all(isinstance(c, str) and c for c in choices):
            plain["enum"] = list(dict.fromkeys(choices))
        elif choices:
            facts.append(f"one of: {_shown(choices)}")
        facts += [f"{k}: {_shown(schema[k])}" for k in _WORTH_TELLING if schema.get(k) is not None]
        deeper = depth < limits.TOOL_SCHEMA_DEPTH
        if plain.get("type") == "array":
            item = schema.get("items") or schema.get("prefixItems")
            item = {"anyOf": item} if isinstance(item, list) else item
            plain["items"] = self.plain(item, depth + 1, within) if deeper else {}
        elif plain.get("type") == "object" and deeper and (fields := _fields(schema)):
            plain["properties"] = {n: self.plain(f, depth + 1, within) for n, f in fields.items()}
            plain["required"] = [name for name in fields if name in _listed(schema.get("required"))]
        if not depth and (schema.get("additionalProperties") or schema.get("patternProperties")):
            plain["additionalProperties"] = True
        description = clipped_description(schema.get("description"))
        if facts:
            description += f" ({'; '.join(facts)})"
        return plain | ({"description": description.strip()} if description.strip() else {})

    def _merged(
        self, given: object, within: frozenset[str], depth: int = 0
    ) -> tuple[Schema, frozenset[str]]:
        """Inline a schema's references and subschemas. `within` holds those seen, to end cycles."""
        self._parts += 1
        too_far = self._parts > limits.TOOL_SCHEMA_PARTS or depth > limits.TOOL_SCHEMA_DEPTH
        if too_far or not isinstance(given, dict):
            return {}, within
        parts = [*_listed(given.get("allOf"))]
        if isinstance(pointer := given.get("$ref"), str):
            target = self._found(pointer)
            if pointer in within:
                target = {"type": _kinds(target)}
            parts, within = [target, *parts], within | {pointer}
        every = [self._merged(part, within, depth + 1) for part in parts]
        union = [*_listed(given.get("anyOf")), *_listed(given.get("oneOf"))]
        variants = [self._merged(part, within, depth + 1) for part in union]
        either = _either([schema for schema, _ in variants if schema.get("type") != "null"])
        merged = _all([*(schema for schema, _ in every), either, given])
        return merged, within.union(*(pointers for _, pointers in every + variants))

    def _found(self, pointer: str) -> Schema:
        """Resolve a JSON pointer within the schema itself. Nothing is fetched."""
        found = self._root if pointer.startswith("#/") or pointer == "#" else None
        for step in pointer.split("/")[1:]:
            step = unquote(step).replace("~1", "/").replace("~0", "~")
            if isinstance(found, list):
                found = {str(at): item for at, item in enumerate(found)}
            found = found.get(step) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}


def _all(parts: list[Schema]) -> Schema:
    merged = {key: value for part in parts for key, value in part.items()}
    if fields := {name: field for part in parts for name, field in _fields(part).items()}:
        merged["properties"] = fields
    return merged | {"required": [name for part in parts for name in _listed(part.get("required"))]}


def _either(parts: list[Schema]) -> Schema:
    if len(parts) < 2:
        return parts[0] if parts else {}
    merged: Schema = {"type": [kind for part in parts for kind in _kinds(part)]}
    choices = [[part["const"]] if "const" in part else _listed(part.get("enum")) for part in parts]
    if all(choices):
        merged["enum"] = [choice for each in choices for choice in each]
    if description := next(
        (part["description"] for part in parts if part.get("description")), None
    ):
        merged["description"] = description
    if items := [part["items"] for part in parts if "items" in part]:
        merged["items"] = {"anyOf": items}
    fields: dict[str, list[object]] = {}
    for part in parts:
        for name, field in _fields(part).items():
            if field not in fields.setdefault(name, []):
                fields[name].append(field)
    if fields:
        merged["properties"] = {name: {"anyOf": forms} for name, forms in fields.items()}
        needs = [_listed(part.get("required")) for part in parts]
        merged["required"] = [name for name in fields if all(name in each for each in needs)]
    return merged if merged["type"] or len(merged) > 1 else {}


def _kinds(schema: Schema) -> list[str]:
    declared_type = schema.get("type")
    kinds = [
        str(kind).lower()
        for kind in (declared_type if isinstance(declared_type, list) else [declared_type])
    ]
    known = [kind for kind in kinds if kind in _TYPES]
    return list(dict.fromkeys(known or [kind for key, kind in _SIGNS.items() if key in schema]))


def _fields(schema: Schema) -> Schema:
    fields = schema.get("properties")
    return fields if isinstance(fields, dict) else {}


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _shown(value: object) -> str:
    return one_line(json.dumps(value, ensure_ascii=False), 200)
