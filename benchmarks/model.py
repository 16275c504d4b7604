"""The scripted model server, which also takes the timings.

A request's arrival is timestamped when its last byte has been read, before any of it is parsed. A
reply is a single write, timestamped just before it is made. If the timestamp came after the write,
the contender could be scheduled first and do part of its step unmeasured. All the server's other
work lies between those two timestamps.
"""

import json
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from benchmarks import BenchmarkError, chat_responses

MODEL = "openai/scripted"
API_KEY = "scripted"
ECHO = "echo step-{0}"
WRITE = "echo step-{0} | tee file-{0}.txt"
SILENCE_SECONDS = 300  # a warm-up may have programs to fetch


def task(job: int) -> str:
    return f"Job {job}: run the commands, one at a time."


@dataclass(frozen=True)
class ShellToolProfile:
    """How the scripted model runs a command, and ends the run, with a particular contender."""

    tool: str = "terminal"
    """The name of the contender's shell tool."""
    last_command: str | None = None
    """The command that ends the run, for a contender that does not stop at a plain text reply."""


@dataclass
class ConversationTimings:
    """When each request of one conversation arrived, and when each reply was sent."""

    arrivals: list[float] = field(default_factory=list)
    replies: list[float] = field(default_factory=list)
    ended: bool = False

    @property
    def steps(self) -> list[float]:
        """Seconds from each reply to the next request."""
        return [end - start for start, end in zip(self.replies, self.arrivals[1:], strict=False)]


class ModelServer(ThreadingHTTPServer):
    """Tells each conversation to run `command` `steps` times, and takes `seconds` per reply."""

    request_queue_size = 2048

    def __init__(
        self, script: ShellToolProfile, steps: int, command: str = ECHO, seconds: float = 0
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.jobs = defaultdict[int, ConversationTimings](ConversationTimings)
        self.steps = steps
        self.before_ending: Callable[[], object] = lambda: None
        self.problem: str | None = None
        self._script, self._command, self._seconds = script, command, seconds
        self._last_request_at = time.perf_counter()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def wait(self, condition: Callable[[], object]) -> None:
        began = time.perf_counter()
        while not self.problem and not condition():
            if time.perf_counter() - max(began, self._last_request_at) > SILENCE_SECONDS:
                self.problem = f"it did nothing for {SILENCE_SECONDS} seconds"
            time.sleep(0.05)
        if self.problem:
            raise BenchmarkError(self.problem)

    def jobs_have_ended(self, jobs: int) -> bool:
        return sum(job.ended for job in list(self.jobs.values())) >= jobs

    def answer(self, body: bytes, arrived: float) -> tuple[ConversationTimings, bytes]:
        request, self._last_request_at = json.loads(body), arrived
        if not request.get("tools"):  # the time of a summary is part of the step that needed it
            return ConversationTimings(), chat_responses.text(
                request, "The commands so far have worked."
            )
        named = re.search(rb"Job (\d+):", body)
        job = self.jobs[int(named[1]) if named else -1]
        if job.ended or not named:
            raise BenchmarkError("it sent a request that belongs to no task")
        job.arrivals.append(arrived)
        _check_last_result(request["messages"], done := len(job.replies))
        time.sleep(self._seconds)
        command: str | None = self._command.format(done + 1)
        if done >= self.steps:
            self.before_ending()
            command, job.ended = self._script.last_command, True
        if command is None:
            return job, chat_responses.text(request, "Done.")
        return job, chat_responses.call(
            request, f"call_{done + 1}", self._script.tool, {"command": command}
        )


class _Handler(BaseHTTPRequestHandler):
    server: ModelServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            job, reply = self.server.answer(body, time.perf_counter())
        except Exception as error:
            message = str(error) if isinstance(error, BenchmarkError) else repr(error)
            self.server.problem = self.server.problem or message
            self.send_error(400)
            return
        job.replies.append(time.perf_counter())
        self.wfile.write(reply)


def _check_last_result(messages: list[dict[str, Any]], step: int) -> None:
    """Check that the last tool result holds the output of this step's command."""
    if not step:
        return
    content = next((each["content"] for each in reversed(messages) if each["role"] == "tool"), "")
    text = content if isinstance(content, str) else "\n".join(part["text"] for part in content)
    # A terminal's echo of the command, or a refusal that quotes it, is not its output.
    if not re.search(rf"(?<!echo )step-{step}\b", text):
        raise BenchmarkError(f"the result of step {step} lacks its output: {text[:300]!r}")
