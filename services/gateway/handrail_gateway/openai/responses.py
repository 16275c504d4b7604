"""Formats a turn for the Responses API."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import count

from handrail_gateway.openai.bodies import IncomingOpenAIResponsesRequest
from handrail_gateway.openai.chat import Json
from handrail_gateway.openai.turns import OpenAIConversationTurn
from handrail_schemas.errors import HandrailError

PREFIX = "resp_"


def response(turn: OpenAIConversationTurn, status: str = "completed") -> Json:
    request, used, done = turn.request, turn.usage, status == "completed"
    assert isinstance(request, IncomingOpenAIResponsesRequest)
    usage = {
        "input_tokens": used.input_tokens,
        "input_tokens_details": {"cached_tokens": used.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": used.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": used.tokens,
    }
    return request.model_dump(
        include={"model", "instructions", "previous_response_id", "metadata"}
    ) | {
        "id": PREFIX + turn.point,
        "object": "response",
        "created_at": int(time.time()),
        "status": status,
        "error": None,
        "output": [_message(turn, "completed", _part(turn.result))] if done else [],
        "usage": usage if done else None,
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
    }


async def events(turn: OpenAIConversationTurn) -> AsyncGenerator[Json | str]:
    numbers = count()

    def event(kind: str, **fields: object) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}

    for kind in ("created", "in_progress"):
        yield event(kind, response=response(turn, "in_progress"))
    try:
        async with aclosing(turn.progress()) as lines:
            async for _ in lines:
                pass
    except HandrailError as error:
        failure = {"error": {"code": "server_error", "message": str(error)}}
        yield event("failed", response=response(turn, "failed") | failure)
        return
    whole, text = response(turn), turn.result
    at = {"item_id": whole["output"][0]["id"], "output_index": 0, "content_index": 0}
    yield event("output_item.added", output_index=0, item=_message(turn, "in_progress"))
    yield event("content_part.added", **at, part=_part(""))
    yield event("output_text.delta", **at, delta=text, logprobs=[])
    yield event("output_text.done", **at, text=text, logprobs=[])
    yield event("content_part.done", **at, part=_part(text))
    yield event("output_item.done", output_index=0, item=whole["output"][0])
    yield event("completed", response=whole)


def _message(turn: OpenAIConversationTurn, status: str, *parts: Json) -> Json:
    id = f"msg_{turn.point}"
    return {"id": id, "type": "message", "role": "assistant", "status": status, "content": parts}


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
