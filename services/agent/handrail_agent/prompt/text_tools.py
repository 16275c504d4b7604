"""Writes tools, calls and results as plain text, for models without native tool calls."""

import json
import re
from typing import Any

_OWN_WRAPPER = re.compile(r"<(?=\s*+/?\s*+tool_result)", re.IGNORECASE)


def describe(tools: list[dict[str, Any]]) -> str:
    lines = []
    for tool in (tool["function"] for tool in tools):
        lines.append(f"- {tool['name']}: {' '.join(tool.get('description', '').split())}".rstrip())
        lines += _described(tool.get("parameters") or {}, "  ")
    return "\n".join(lines)


def _described(schema: dict[str, Any], indent: str) -> list[str]:
    lines = []
    for name, given in schema.get("properties", {}).items():
        field = given if isinstance(given, dict) else {}
        inner = field["items"] if isinstance(field.get("items"), dict) else field
        kind = " | ".join(map(json.dumps, inner.get("enum", []))) or inner.get("type", "any")
        kind = f"list of {kind}" if inner is not field else str(kind)
        if name not in schema.get("required", []):
            kind += ", optional"
        description = " ".join(field.get("description", "").removeprefix("Optional.").split())
        line = f"{indent}{name} ({kind})"
        lines.append(f"{line}: {description}" if description else line)
        lines += _described(inner, indent + "  ")
    return lines


def write_calls(calls: list[tuple[str, dict[str, Any]]]) -> str:
    written = [{"name": name, "arguments": arguments} for name, arguments in calls]
    return f"<tool_call>{json.dumps(written, ensure_ascii=False)}</tool_call>" if calls else ""


def write_result(tool: str, text: str) -> str:
    name = re.sub(r"[^\w.-]", "_", tool)
    return f'<tool_result name="{name}">\n{_OWN_WRAPPER.sub("&lt;", text)}\n</tool_result>'
