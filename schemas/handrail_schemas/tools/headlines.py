"""Summarizes a tool call in one line, for compact displays."""

import json

from handrail_schemas.errors import one_line
from handrail_schemas.events.payloads import ModelReplyToolCallRecord


def headline(call: ModelReplyToolCallRecord) -> str:
    given = call.arguments if isinstance(call.arguments, dict) else {}
    match call.tool, given:
        case "terminal", {"command": str() as command}:
            text = command or "wait"
        case "file_editor", {"command": verb, "path": path}:
            text = f"{verb} {path}"
        case "network", {"host": host, "port": port}:
            text = f"connect to {host}:{port}"
        case tool, {"pattern": what} | {"code": what} | {"title": what}:
            text = f"{tool} {what}"
        case _:
            text = f"{call.tool} {json.dumps(call.arguments, ensure_ascii=False)}"
    return one_line(text, 200)
