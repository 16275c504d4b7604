"""Builds complete HTTP responses in the Chat Completions format, streamed if the request asks."""

import json
from typing import Any

Json = dict[str, Any]

_USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}


def text(request: Json, content: str) -> bytes:
    return _respond(request, {"content": content}, [{"content": content}], "stop")


def call(request: Json, id: str, tool: str, arguments: Json) -> bytes:
    head, encoded = {"id": id, "type": "function"}, json.dumps(arguments)
    whole = head | {"function": {"name": tool, "arguments": encoded}}
    pieces: list[Json] = [
        head | {"function": {"name": tool, "arguments": ""}},
        {"function": {"arguments": encoded}},
    ]
    deltas = [{"tool_calls": [{"index": 0} | piece]} for piece in pieces]
    return _respond(request, {"content": None, "tool_calls": [whole]}, deltas, "tool_calls")


def _respond(request: Json, message: Json, deltas: list[Json], reason: str) -> bytes:
    head = {"id": f"reply-{len(request['messages'])}", "created": 1, "model": request["model"]}
    role, end = {"role": "assistant"}, {"index": 0, "finish_reason": reason}
    if not request.get("stream"):
        whole = {"choices": [end | {"message": role | message}], "usage": _USAGE}
        return _http("application/json", json.dumps(head | {"object": "chat.completion"} | whole))
    chunks: list[Json] = [{"choices": [{"index": 0, "delta": delta}]} for delta in [role, *deltas]]
    chunks += [{"choices": [end | {"delta": {}}]}, {"choices": [], "usage": _USAGE}]
    events = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    return _http("text/event-stream", "".join(f"data: {data}\n\n" for data in [*events, "[DONE]"]))


def _http(kind: str, body: str) -> bytes:
    headers = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
    return (headers + body).encode("ascii")
