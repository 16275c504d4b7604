"""Builds tool definitions in the Chat Completions format, in JSON Schema that all models accept."""

from collections.abc import Iterable
from copy import deepcopy
from functools import cache
from inspect import cleandoc
from typing import Any

from pydantic_core import from_json, to_json

from handrail_schemas import limits
from handrail_schemas.events.payloads import McpOrUserToolSpec
from handrail_schemas.tools import TOOLS

_OWN_LABEL = {
    "type": "string",
    "enum": ["LOW", "MEDIUM", "HIGH"],
    "description": "Optional. HIGH if this destroys work, reaches credentials, publishes, or "
    "changes an outside system, in a way that its text may not show. The user is then asked.",
}


def specs(names: Iterable[str] = TOOLS) -> list[dict[str, Any]]:
    return [{"type": "function", "function": from_json(_spec(name))} for name in names]


def registered_specs(registered: Iterable[McpOrUserToolSpec]) -> list[dict[str, Any]]:
    """Describe registered tools. Some providers refuse an empty description, so none is empty."""
    return [
        {
            "type": "function",
            "function": {
                "name": spec.name,
                "description": spec.description or spec.name,
                "parameters": deepcopy(spec.parameters),
            },
        }
        for spec in registered
    ]


@cache
def _spec(name: str) -> bytes:
    tool = TOOLS[name]
    schema = tool.model_json_schema()
    parameters = _plain(schema | {"description": None}, schema.get("$defs", {}))
    if tool.takes_risk_label:
        parameters["properties"]["security_risk"] = _OWN_LABEL
    description = cleandoc(tool.__doc__ or "").format_map(vars(limits))
    return to_json({"name": tool.name, "description": description, "parameters": parameters})


def _plain(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Drop references, unions and bounds, each of which some provider refuses."""
    merged = schema | schema.get("anyOf", [{}])[0]
    merged |= definitions.get(merged.get("$ref", "").rpartition("/")[2], {})
    plain = {key: merged[key] for key in ("type", "enum", "description") if merged.get(key)}
    if "items" in merged:
        plain["items"] = _plain(merged["items"], definitions)
    if "properties" in merged:
        fields = merged["properties"].items()
        plain["properties"] = {name: _plain(field, definitions) for name, field in fields}
        plain["required"] = merged.get("required", [])
    return plain
