"""Puts a reply together from Chat Completions chunks. Both drivers feed this. It does no I/O.

The work is linear in the size of the stream, and all that is kept counts against one limit.
"""

from typing import Any

from handrail_agent.models.drivers.interface import ModelReply
from handrail_agent.models.drivers.tool_call_assembler import ToolCallAssembler, size_of
from handrail_agent.models.drivers.usage import StreamedReplyUsageMerger
from handrail_schemas import limits
from handrail_schemas.config.profiles import ModelTraits

# Some providers require these fields in later requests, exactly as they sent them.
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


class ModelProviderStreamError(ValueError):
    """The server sent an error in place of a chunk."""

    def __init__(self, body: dict[str, Any]) -> None:
        super().__init__(error_text(body))
        self.body = body


class ModelReplyTooLongError(Exception):
    """The reply, or the stream that carries it, is over its limit."""


class _StringBuilder(list[str]):
    """A string that arrives in pieces, which are joined once at the end."""


class ReplyAssembler:
    """Collects the text, tool calls, reasoning and usage of one streamed reply."""

    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self.usage = StreamedReplyUsageMerger()
        self._text: list[str] = []
        self._calls = ToolCallAssembler()
        self._fields: dict[str, Any] = {}
        self._begun = False
        self._size = 0
        self._provider_sizes: dict[str, int] = {}

    @property
    def size(self) -> int:
        """About how many bytes of the reply are held so far."""
        return self._size + self._calls.size

    def add(self, chunk: dict[str, Any]) -> str:
        """Adds a chunk or a whole completion, and returns the new text.

        Raises ValueError if `chunk` is neither, and ModelReplyTooLongError if the reply is over its
        limit.
        """
        try:
            choice = (chunk.get("choices") or [{}])[0]
            for part in (chunk, choice):
                if part.get("error") or part.get("object") == "error":
                    raise ModelProviderStreamError(part)
            self.usage.add(chunk, choice)
            if reason := choice.get("finish_reason"):
                self.finish_reason = _REASONS.get(reason.lower(), reason.lower())
            if self.finish_reason == "error":
                raise ValueError("the server failed part of the way through")
            # A whole message that follows deltas only repeats them.
            whole = None if self._begun else choice.get("message")
            text = self._add_delta(choice.get("delta") or whole or {})
        except (AttributeError, KeyError, TypeError):
            raise ValueError("it is not in the Chat Completions format") from None
        if self.size > limits.MODEL_REPLY_BYTES:
            raise ModelReplyTooLongError
        return text

    def reply(self, prices: ModelTraits | None = None) -> ModelReply:
        fields = _joined(self._fields)
        if fields.keys() & {"reasoning_content", "reasoning_details"}:
            fields.pop("reasoning", None)  # It duplicates the other field.
        for block in fields.get("thinking_blocks", ()):
            block.pop("index", None)
        cost = self.usage.cost(prices or ModelTraits())
        return ModelReply(
            "".join(self._text), self._calls.calls(), fields, cost, self.finish_reason
        )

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
                size = size_of(name) + size_of(value)
                self._size += size - self._provider_sizes.get(name, 0)
                self._provider_sizes[name] = size
        content = delta.get("content") or delta.get("refusal") or ""
        text = content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
        if text:
            self._text.append(text)
            self._size += size_of(text)
        self._begun = self._begun or bool(text or pieces)
        return text

    def _carry(self, name: str, value: Any) -> None:
        # These two fields arrive a token at a time, but must be sent back as whole blocks.
        join = {"reasoning_details": _join_detail, "thinking_blocks": _join_thinking}.get(name)
        if join:
            for piece in value:
                self._size += join(self._fields.setdefault(name, []), piece)
        elif isinstance(value, str | list):
            kind = _StringBuilder if isinstance(value, str) else list
            if type(kept := self._fields.setdefault(name, kind())) is not kind:
                raise TypeError(name)
            kept += [value] if isinstance(value, str) else value
            self._size += size_of(value)


def _join_detail(blocks: list[dict[str, Any]], piece: dict[str, Any]) -> int:
    """Returns the bytes that the piece adds."""
    words = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    last = blocks[-1] if blocks else {}
    if words and all(last.get(key) == piece.get(key) for key in ("type", "index")):
        return _extend(last, {key: item for key, item in piece.items() if item}, words)
    blocks.append(dict(piece))
    return size_of(piece)


def _join_thinking(blocks: list[dict[str, Any]], piece: dict[str, Any]) -> int:
    """Returns the bytes that the piece adds."""
    last = blocks[-1] if blocks else {}
    same = last.get("type") == piece.get("type") == "thinking"
    if not same or last.get("index") != piece.get("index") or last.get("signature"):
        blocks.append(dict(piece))  # a signature ends a block
        return size_of(piece)
    if piece.get("signature") and piece.get("thinking") == _joined(last.get("thinking")):
        piece = piece | {"thinking": ""}  # the closing piece repeats the whole block
    return _extend(last, piece, "thinking")


def _extend(block: dict[str, Any], piece: dict[str, Any], field: str) -> int:
    """Appends the piece's text in `field` to the block's, and takes over its other fields."""
    if not isinstance(text := block.get(field), _StringBuilder):
        text = block[field] = _StringBuilder(["" + (text or "")])
    words = "" + (piece.get(field) or "")
    if words:
        text.append(words)
    changed = {k: v for k, v in piece.items() if k != field and (k not in block or block[k] != v)}
    block |= changed
    return size_of(words) + (size_of(changed) if changed else 0)


def _joined(value: Any) -> Any:
    if isinstance(value, _StringBuilder):
        return "".join(value)
    if isinstance(value, list):
        return [_joined(each) for each in value]
    if isinstance(value, dict):
        return {key: _joined(each) for key, each in value.items()}
    return value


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
