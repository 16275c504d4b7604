"""Puts a reply together from Chat Completions chunks. Both drivers feed this. Pure."""

import json
from typing import Any

from handrail_agent.drivers.interface import Reply, ToolCall
from handrail_schemas.costs import Cost

# What some providers must be sent again, exactly as they gave it.
_CARRIED = ("reasoning_content", "reasoning_details", "reasoning_items", "thinking_blocks")


class Assembly:
    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self.usage: dict[str, Any] = {}
        self._text: list[str] = []
        self._calls: list[ToolCall] = []
        self._by_index: dict[object, ToolCall] = {}
        self._fields: dict[str, Any] = {}

    def add(self, chunk: dict[str, Any]) -> str:
        """Take in a chunk, or a whole completion. Gives the text that it added.

        Raises ValueError if it is neither.
        """
        try:
            if error := chunk.get("error"):
                raise ValueError(error_text({"error": error}))
            self.usage = chunk.get("usage") or self.usage
            choice = (chunk.get("choices") or [{}])[0]
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            delta = choice.get("delta") or choice.get("message") or {}
            for piece in delta.get("tool_calls") or ():
                self._add_call(piece)
            for name in _CARRIED:
                if value := delta.get(name):
                    self._carry(name, value)
            if extra := delta.get("provider_specific_fields"):
                self._fields.setdefault("provider_specific_fields", {}).update(extra)
            said = delta.get("content") or delta.get("refusal") or ""
            text = said if isinstance(said, str) else "".join(p.get("text", "") for p in said)
        except (AttributeError, KeyError, TypeError):
            raise ValueError("it is not in the Chat Completions format") from None
        self._text.append(text)
        return text

    def _carry(self, name: str, value: Any) -> None:
        if name != "reasoning_details":
            self._fields[name] = self._fields.get(name, type(value)()) + value
            return
        # These come a token at a time, and are to go back as whole blocks.
        blocks = self._fields.setdefault(name, [])
        for piece in value:
            words = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
                piece.get("type")
            )
            last = blocks[-1] if blocks else {}
            if words and all(last.get(key) == piece.get(key) for key in ("type", "index")):
                joined = (last.get(words) or "") + (piece.get(words) or "")
                last |= {key: item for key, item in piece.items() if item} | {words: joined}
            else:
                blocks.append(piece)

    def _add_call(self, piece: dict[str, Any]) -> None:
        index, call_id = piece.get("index"), piece.get("id") or ""
        function = piece.get("function") or {}
        call = self._by_index.get(index)
        # Some servers number every call 0, or none at all, and tell them apart only by id or name.
        another = call and (call_id or call.id) != call.id and bool(function.get("name"))
        if call is None or another or (index is None and not call_id and function.get("name")):
            call = self._by_index[index] = ToolCall()
            self._calls.append(call)
        call.id = call.id or "" + call_id
        if (name := function.get("name") or "") != call.name:
            call.name += name
        arguments = function.get("arguments") or ""
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
        known = ("index", "id", "type", "function")
        call.provider_fields |= {k: v for k, v in piece.items() if v and k not in known}

    def reply(self) -> Reply:
        usage = self.usage if isinstance(self.usage, dict) else {}
        details = usage.get("prompt_tokens_details")
        price = usage.get("cost")  # from LiteLLM's price list, or from a server that states it
        cost = Cost(
            input_tokens=_count(usage.get("prompt_tokens")),
            output_tokens=_count(usage.get("completion_tokens")),
            cached_tokens=_count(details.get("cached_tokens") if isinstance(details, dict) else 0),
            usd=price if isinstance(price, int | float) and 0 <= price < 1e9 else None,
        )
        return Reply("".join(self._text), self._calls, self._fields, cost, self.finish_reason)


def error_text(body: Any) -> str:
    """The message in an error body, wherever this server puts it."""
    while isinstance(body, dict | list) and body:
        if isinstance(body, list):
            body = body[0]
        elif not (key := next((k for k in ("error", "message", "detail") if body.get(k)), None)):
            break
        else:
            body = body[key]
    return str(body)


def _count(value: object) -> int:
    return value if isinstance(value, int) and 0 <= value < 10**12 else 0
