"""Answers each JSON line on stdin with one on stdout. An empty line cancels the open request."""

import asyncio
import json
import os
import sys
import traceback
from collections.abc import Callable, Coroutine
from importlib.util import find_spec
from typing import Any

from .common import Json

LINE_BYTES = 1 << 24


def send_reply(reply: Json) -> None:
    sys.stdout.buffer.write(json.dumps(reply, ensure_ascii=False).encode(errors="replace") + b"\n")
    sys.stdout.buffer.flush()


async def serve() -> None:
    from .session import BrowserSession

    session, lines = BrowserSession(), asyncio.StreamReader(LINE_BYTES)
    handlers: dict[str, Callable[..., Coroutine[Any, Any, Json]]] = {
        "start": session.start,
        "begin": session.begin,
        "act": session.act,
        "look": session.look,
    }

    def answered(task: asyncio.Task[Json]) -> None:
        error = None if task.cancelled() else task.exception()
        if error:
            traceback.print_exception(error)
        if error or session.crashed:
            os._exit(1)  # the supervisor tells the model, and starts another
        send_reply({"error": "interrupted"} if task.cancelled() else task.result())

    loop, task = asyncio.get_running_loop(), None
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    while line := await lines.readline():
        if line.strip():
            request = json.loads(line)
            task = asyncio.create_task(handlers[request.pop("do")](**request))
            task.add_done_callback(answered)
        elif task:
            task.cancel()
    os._exit(0)  # Playwright ends Chromium when its pipe closes


if __name__ == "__main__":
    if find_spec("playwright"):
        asyncio.run(serve())
    else:
        send_reply({"missing": "playwright"})
