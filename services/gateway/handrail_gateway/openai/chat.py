"""Formats a turn as a chat completion. A stream shows the agent's steps as reasoning."""

import time
from collections.abc import AsyncGenerator
from typing import Any

from handrail_gateway.http_errors import openai_error_body
from handrail_gateway.openai.turns import OpenAIConversationTurn
from handrail_schemas.errors import HandrailError

Json = dict[str, Any]


def completion(turn: OpenAIConversationTurn) -> Json:
    message = {"role": "assistant", "content": turn.result, "refusal": None}
    choice = {"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}
    return _head(turn, "chat.completion") | {"choices": [choice], "usage": _usage(turn)}


async def chunks(turn: OpenAIConversationTurn, with_usage: bool) -> AsyncGenerator[Json | str]:
    head = _head(turn, "chat.completion.chunk") | ({"usage": None} if with_usage else {})

    def chunk(finish_reason: str | None = None, **delta: str) -> Json:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield chunk(role="assistant", content="")
    try:
        async for line in turn.progress():
            yield chunk(reasoning_content=line)
    except HandrailError as error:
        yield openai_error_body(500, str(error), error.code)
        return
    yield chunk(content=turn.result)
    yield chunk("stop")
    if with_usage:
        yield head | {"choices": [], "usage": _usage(turn)}
    yield "[DONE]"


def _head(turn: OpenAIConversationTurn, kind: str) -> Json:
    id = f"chatcmpl-{turn.point}"
    return {"id": id, "object": kind, "created": int(time.time()), "model": turn.request.model}


def _usage(turn: OpenAIConversationTurn) -> Json:
    used = turn.usage
    return {
        "prompt_tokens": used.input_tokens,
        "completion_tokens": used.output_tokens,
        "total_tokens": used.tokens,
        "prompt_tokens_details": {"cached_tokens": used.cached_tokens},
    }
