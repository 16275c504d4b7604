"""Serves a script as an OpenAI-compatible endpoint."""

import json
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile
from typing import Any, Self

from handrail.testing._script import Fault, Reply, Step, as_reply
from handrail.testing._strict import history_problem


class ScriptedModel:
    """Answers a request that holds N replies of its own with step N of the script.

    So a request that is repeated, as after a crash, gets the same answer, and many conversations
    can share one script. A step is text, a `Call`, a list of calls, a `Reply`, a `Fault`, or a
    function from the request's body to one of those. A malformed history gets HTTP 400.

    With a mapping, a conversation follows the script of the first key that its opening
    messages hold. Requests for a summary or a title get `aside`, and are kept in `asides`.
    """

    name = "openai/scripted"

    def __init__(
        self,
        script: Sequence[Step] | Mapping[str, Sequence[Step]],
        *,
        api_key: str | None = None,
        aside: Step = "Scripted.",
    ) -> None:
        self.requests: list[dict[str, Any]] = []
        self.asides: list[dict[str, Any]] = []
        self._scripts = script if isinstance(script, Mapping) else {"": script}
        self._aside = aside
        self._api_key = api_key

    def __enter__(self) -> Self:
        self._server = _ScriptedModelHttpServer(("127.0.0.1", 0), _ScriptedModelRequestHandler)
        self._server.answer = self._answer
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def url(self) -> str:
        """The base URL."""
        return f"http://127.0.0.1:{self._server.server_port}/v1"

    def _answer(self, request: dict[str, Any], headers: Message) -> Reply | Fault:
        if self._api_key and headers.get("Authorization") != f"Bearer {self._api_key}":
            return Fault(401, "Incorrect API key provided.")
        if headers.get("X-Handrail-Purpose") in ("summary", "title"):
            self.asides.append(request)
            return as_reply(self._aside(request) if callable(self._aside) else self._aside)
        self.requests.append(request)
        if problem := history_problem(request["messages"]):
            return Fault(400, f"Invalid history: {problem}.")
        opening = takewhile(lambda message: message["role"] != "assistant", request["messages"])
        task = "\n".join(str(each["content"]) for each in opening if each["role"] == "user")
        script = next((script for key, script in self._scripts.items() if key in task), ())
        if (at := _replies(request)) >= len(script):
            return Fault(400, f"The script has only {len(script)} steps.")
        step = script[at]
        return as_reply(step(request) if callable(step) else step)


class _ScriptedModelHttpServer(ThreadingHTTPServer):
    """An HTTP server that holds the function which answers each request."""

    request_queue_size = 1024
    answer: Callable[[dict[str, Any], Message], Reply | Fault]


class _ScriptedModelRequestHandler(BaseHTTPRequestHandler):
    """Sends a scripted reply or fault in the Chat Completions format."""

    server: _ScriptedModelHttpServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 1 << 16

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def finish(self) -> None:
        with suppress(ConnectionError):
            super().finish()

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            request = json.loads(body)
            if self.path.endswith("/chat/completions"):
                answer = self.server.answer(request, self.headers)
            else:
                answer = Fault(404, "Only /v1/chat/completions is served.")
        except Exception as error:  # most often an assertion in a step, which its author must see
            answer = Fault(400, f"The script failed: {error!r}")
        if isinstance(answer, Fault):
            error_body = {"error": {"message": answer.message, "type": "scripted", "code": None}}
            self._send(
                answer.status, "application/json", json.dumps(error_body), answer.retry_after
            )
            return
        head = {"id": "scripted", "created": 0, "model": request["model"]}
        message = _message(answer, _replies(request))
        reason = "tool_calls" if answer.calls else "stop"
        tokens = len(body) // 4, len(json.dumps(message)) // 4
        usage = {
            "prompt_tokens": tokens[0],
            "completion_tokens": tokens[1],
            "total_tokens": sum(tokens),
        }
        if not request.get("stream"):
            choices = [{"index": 0, "message": message, "finish_reason": reason}]
            whole = head | {"object": "chat.completion", "choices": choices, "usage": usage}
            self._send(200, "application/json", json.dumps(whole))
            return
        chunks: list[dict[str, Any]] = [
            {"choices": [{"index": 0, "delta": delta}]} for delta in _deltas(message)
        ]
        if answer.cut:
            del chunks[len(chunks) // 2 + 1 :]
        else:
            chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
            chunks.append({"choices": [], "usage": usage})
        head["object"] = "chat.completion.chunk"
        events = [json.dumps(head | chunk) for chunk in chunks] + ([] if answer.cut else ["[DONE]"])
        self._send(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events))

    def _send(self, status: int, kind: str, text: str, retry_after: float | None = None) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))  # JSON from `dumps` is ASCII
        if retry_after is not None:
            self.send_header("Retry-After", f"{retry_after:g}")
        self.end_headers()
        self.wfile.write(text.encode())


def _replies(request: dict[str, Any]) -> int:
    """Count the replies so far, including summarized ones as far as later call ids reveal them."""
    replies = [message for message in request["messages"] if message.get("role") == "assistant"]
    for back, reply in enumerate(reversed(replies), 1):
        for call in reply.get("tool_calls") or ():
            if ours := re.fullmatch(r"call_(\d+)_\d+", call["id"]):
                return int(ours[1]) + back
    return len(replies)


def _message(reply: Reply, step: int) -> dict[str, Any]:
    calls = [
        {
            "id": f"call_{step}_{at}",
            "type": "function",
            "function": {
                "name": call.tool,
                "arguments": call.arguments
                if isinstance(call.arguments, str)
                else json.dumps(call.arguments),
            },
        }
        for at, call in enumerate(reply.calls)
    ]
    return {"role": "assistant", "content": reply.text or None} | (
        {"tool_calls": calls} if calls else {}
    )


def _deltas(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield {"role": "assistant"}
    for piece in _pieces(message["content"] or ""):
        yield {"content": piece}
    for index, call in enumerate(message.get("tool_calls", ())):
        function = call["function"]
        yield {"tool_calls": [call | {"index": index, "function": function | {"arguments": ""}}]}
        for piece in _pieces(function["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _pieces(text: str) -> list[str]:
    size = max(24, len(text) // 16)
    return [text[at : at + size] for at in range(0, len(text), size)]
