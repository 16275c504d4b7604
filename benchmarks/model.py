"""The instant model, which is also the clock.

A request has arrived when its last byte has been read, before any of it is parsed. A reply is one
write, stamped just before it: stamped after, the contender could get the processor first and do
part of its step off the clock. Whatever else the server does lies between those two stamps.
"""

import json
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from benchmarks import BenchmarkError, wire

MODEL = "openai/scripted"
API_KEY = "scripted"


@dataclass(frozen=True)
class Script:
    tool: str
    """What the contender calls its shell."""
    last_command: str | None = None
    """For a contender that does not stop at a reply in plain text."""


class Model(ThreadingHTTPServer):
    """Asks for `echo step-N`, `steps` times. Calls `at_last_step` before it ends the task."""

    def __init__(self, script: Script, steps: int, at_last_step: Callable[[], None]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.arrivals: list[float] = []
        self.replies: list[float] = []
        self.problem: str | None = None
        self._script = script
        self._steps = steps
        self._at_last_step = at_last_step

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def answer(self, body: bytes) -> bytes:
        request, done = json.loads(body), len(self.replies)
        if done > self._steps:
            raise BenchmarkError("it sent a request after the task had ended")
        _check(request["messages"], done)
        command: str | None = f"echo step-{done + 1}"
        if done == self._steps:
            self._at_last_step()
            command = self._script.last_command
        if command is None:
            return wire.text(request, "Done.")
        return wire.call(request, f"call_{done + 1}", self._script.tool, {"command": command})


class _Handler(BaseHTTPRequestHandler):
    server: Model
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        model = self.server
        model.arrivals.append(time.perf_counter())
        try:
            reply = model.answer(body)
        except Exception as error:
            said = str(error) if isinstance(error, BenchmarkError) else repr(error)
            model.problem = model.problem or said
            self.send_error(400)
            return
        model.replies.append(time.perf_counter())
        self.wfile.write(reply)


def _check(messages: list[dict[str, Any]], step: int) -> None:
    """The request must hold each result so far, the last being what this step's command printed."""
    results = [message for message in messages if message["role"] == "tool"]
    if len(results) != step:
        raise BenchmarkError(f"request {step + 1} has {len(results)} tool results, not {step}")
    if not results:
        return
    content = results[-1]["content"]
    text = content if isinstance(content, str) else "\n".join(part["text"] for part in content)
    # A terminal's echo of the command, or a refusal that quotes it, is not its output.
    if not re.search(rf"(?<!echo )step-{step}\b", text):
        raise BenchmarkError(f"the result of step {step} lacks its output: {text[:300]!r}")
