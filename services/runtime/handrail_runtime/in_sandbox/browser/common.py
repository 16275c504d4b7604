"""The limits that the supervisor sets, the errors of an action, and helpers for waiting."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")
Json = dict[str, Any]


@dataclass(frozen=True)
class BrowserLimits:
    """The time-outs and size limits that the supervisor sends when it starts the browser."""

    action_seconds: float
    load_seconds: float
    tabs: int
    events: int
    nodes: int
    depth: int
    options: int
    line_chars: int
    image_bytes: int
    tree_chars: int
    text_chars: int
    local_hosts: str


class BrowserActionError(Exception):
    """An action could not be taken. The message is for the model."""


class PageTimeoutError(BrowserActionError):
    """The page did not answer or load in time."""


async def with_timeout(
    seconds: float, work: Awaitable[T], why: str = "the page did not answer"
) -> T:
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task], timeout=seconds)
        if not task.done():
            raise PageTimeoutError(f"{why} within {seconds:g} seconds")
        return task.result()
    finally:
        task.cancel()


async def until(seconds: float, condition: Callable[[], object]) -> bool:
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    while not condition() and clock() < deadline:
        await asyncio.sleep(0.02)
    return bool(condition())
