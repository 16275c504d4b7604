"""Finds the mistakes in a Chat Completions history that strict providers refuse."""

import json
import re
from typing import Any


def history_problem(messages: list[dict[str, Any]]) -> str | None:
    awaited: list[str] = []
    seen: set[str] = set()
    for at, message in enumerate(messages):
        role, calls = message.get("role"), message.get("tool_calls") or []
        if not message.get("content") and not calls:
            return f"message {at} is empty"
        if role == "tool":
            if message.get("tool_call_id") not in awaited:
                return f"message {at} answers no open tool call"
            awaited.remove(message["tool_call_id"])
        elif awaited:
            return f"message {at} comes before the result of tool call {awaited[0]}"
        for call in calls:
            if not call.get("id") or call["id"] in seen:
                return f"message {at} has a tool call without an id of its own"
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call["function"]["name"]):
                return f"message {at} calls a tool with an invalid name"
            if not _is_object(call["function"]["arguments"]):
                return f"message {at} has arguments that are not a JSON object"
            seen.add(call["id"])
            awaited.append(call["id"])
    if awaited:
        return f"tool call {awaited[0]} has no result"
    if not messages or messages[-1].get("role") not in ("user", "tool"):
        return "the last message must be the user's or a tool's"
    return None


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False
