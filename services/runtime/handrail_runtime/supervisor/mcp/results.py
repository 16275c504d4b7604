"""Converts an MCP server's answer into the result of an action. These functions are pure."""

import json
from base64 import b64decode
from itertools import islice
from typing import Any

from handrail_runtime.supervisor.context import ExecutorResult
from handrail_schemas.formats.json_values import leaves

COMPARED = 200


def read(answer: dict[str, Any]) -> ExecutorResult:
    result, texts = ExecutorResult("failed" if answer.get("isError") else "done"), []
    for block in answer["content"]:
        part = block.get("resource", block)
        kind, data = part.get("mimeType", ""), part.get("data") or part.get("blob")
        if "text" in part:
            texts.append(f"{part['uri']}:\n{part['text']}" if "uri" in part else part["text"])
        elif block["type"] == "resource_link":
            texts.append(f"{part['name']}: {part['uri']} {part.get('description', '')}".strip())
        elif block["type"] == "image" or kind.startswith("image/"):
            result.images.append(_decoded(data or ""))
        else:
            texts.append(f"[Left out, as it is neither text nor an image: {kind or 'a file'}]")
    result.output = "\n".join(texts)
    if "structuredContent" in answer and not _is_in_text(
        answer["structuredContent"], result.output
    ):
        structured = json.dumps(answer["structuredContent"], ensure_ascii=False)
        result.output = "\n".join([*texts, structured])
    return result


def _decoded(data: str) -> bytes:
    try:
        return b64decode(data.rpartition(",")[2])
    except ValueError:
        return b""  # the later check reports that this is not an image


def _is_in_text(structured: object, text: str) -> bool:
    """Whether the text already has the structured content. Most servers send both forms."""
    return bool(text) and all(
        any(form in text for form in (str(value), json.dumps(value).strip('"')))
        for value in islice(leaves(structured), COMPARED)
    )
