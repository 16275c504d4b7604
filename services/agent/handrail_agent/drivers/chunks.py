"""Puts a reply together from Chat Completions chunks. Both drivers feed this. Pure."""

from typing import Any

from handrail_agent.drivers.fragments import Fragments
from handrail_agent.drivers.interface import Reply
from handrail_agent.drivers.usage import Usage
from handrail_agent.profiles import Traits

# What some providers must be sent again, exactly as they gave it.
_CARRIED = (
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "reasoning_items",
    "thinking_blocks",
)
_REASONS = {
    "function_call": "tool_calls",
    "max_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
}


class ServerError(ValueError):
    """An error in place of a chunk."""

    def __init__(self, body: dict[str, Any]) -> None:
        super().__init__(error_text(body))
        self.body = body


class Assembly:
    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self.usage = Usage()
        self._text: list[str] = []
        self._calls = Fragments()
        self._fields: dict[str, Any] = {}
        self._begun = False

    def add(self, chunk: dict[str, Any]) -> str:
        """Take in a chunk, or a whole completion. Gives the text that it added.

        Raises ValueError if it is neither.
        """
        try:
            choice = (chunk.get("choices") or [{}])[0]
            for place in (chunk, choice):
                if place.get("error") or place.get("object") == "error":
                    raise ServerError(place)
            self.usage.add(chunk, choice)
            if reason := choice.get("finish_reason"):
                self.finish_reason = _REASONS.get(reason.lower(), reason.lower())
            if self.finish_reason == "error":
                raise ValueError("the server failed part of the way through")
            # A whole message after pieces says it all again.
            whole = None if self._begun else choice.get("message")
            return self._add_delta(choice.get("delta") or whole or {})
        except (AttributeError, KeyError, TypeError):
            raise ValueError("it is not in the Chat Completions format") from None

    def reply(self, prices: Traits | None = None) -> Reply:
        fields = self._fields
        if fields.keys() & {"reasoning_content", "reasoning_details"}:
            fields.pop("reasoning", None)  # the same words again
        for block in fields.get("thinking_blocks", ()):
            block.pop("index", None)
        cost = self.usage.cost(prices or Traits())
        return Reply("".join(self._text), self._calls.calls(), fields, cost, self.finish_reason)

    def _add_delta(self, delta: dict[str, Any]) -> str:
        pieces = delta.get("tool_calls") or []
        if not pieces and (legacy := delta.get("function_call")):
            pieces = [{"index": 0, "function": legacy}]
        for piece in [pieces] if isinstance(pieces, dict) else pieces:
            self._calls.add(piece)
        for name in _CARRIED:
            if value := delta.get(name):
                self._carry(name, value)
        for name, value in (delta.get("provider_specific_fields") or {}).items():
            if value and name not in _CARRIED:
                self._fields.setdefault("provider_specific_fields", {})[name] = value
        said = delta.get("content") or delta.get("refusal") or ""
        text = said if isinstance(said, str) else "".join(p.get("text", "") for p in said)
        self._text.append(text)
        self._begun = self._begun or bool(text or pieces)
        return text

    def _carry(self, name: str, value: Any) -> None:
        # These two come a token at a time, and are to go back as whole blocks.
        join = {"reasoning_details": _join_detail, "thinking_blocks": _join_thinking}.get(name)
        if join:
            for piece in value:
                join(self._fields.setdefault(name, []), piece)
        elif isinstance(value, str | list):
            self._fields[name] = self._fields.get(name, type(value)()) + value


def _join_detail(blocks: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    words = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    last = blocks[-1] if blocks else {}
    if words and all(last.get(key) == piece.get(key) for key in ("type", "index")):
        joined = (last.get(words) or "") + (piece.get(words) or "")
        last |= {key: item for key, item in piece.items() if item} | {words: joined}
    else:
        blocks.append(piece)


def _join_thinking(blocks: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    last = blocks[-1] if blocks else {}
    same = last.get("type") == piece.get("type") == "thinking"
    if not same or last.get("index") != piece.get("index") or last.get("signature"):
        blocks.append(dict(piece))  # a signature ends a block
        return
    before, words = last.get("thinking") or "", piece.get("thinking") or ""
    repeated = piece.get("signature") and words == before
    last |= piece | {"thinking": before if repeated else before + words}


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
