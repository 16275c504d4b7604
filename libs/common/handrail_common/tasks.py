"""Helpers that run background tasks and threads, and make sure that cancelled tasks end."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypeVar

from handrail_common.logger import logger
from handrail_schemas.errors import HandrailError, one_line

T = TypeVar("T")


async def stop(*tasks: asyncio.Task[Any]) -> None:
    """Cancel tasks and wait for them.

    nats-py, and `asyncio.wait_for` before Python 3.12, can swallow a cancellation. The cancellation
    is therefore repeated, slowly enough that a task which received the first one can clean up.
    """
    while pending := [task for task in tasks if not task.done()]:
        for task in pending:
            task.cancel()
        await asyncio.wait(pending, timeout=1)
    for task in tasks:
        if not task.cancelled():
            task.exception()  # This stops asyncio from logging the error as never retrieved.


@asynccontextmanager
async def background(work: Coroutine[Any, Any, Any]) -> AsyncIterator[asyncio.Task[Any]]:
    """Run `work` for as long as the block does."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        await stop(task)


async def first_completed(*coroutines: Coroutine[Any, Any, Any]) -> Any:
    """Run coroutines until one ends, cancel the others, and return or raise its outcome."""
    tasks = [asyncio.create_task(work) for work in coroutines]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        await stop(*tasks)


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> bool:
    """Wait up to `seconds` for the event, and return whether it is set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def wait_until_readable(descriptor: int, seconds: float | None) -> bool:
    """Wait up to `seconds` for input on a file descriptor, and return whether any came."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, readable.set)
    try:
        return await wait_for_event(readable, seconds)
    finally:
        loop.remove_reader(descriptor)


class AsyncioTaskSet(set[asyncio.Task[Any]]):
    """The tasks that are still running. asyncio logs the error of one that nobody awaits."""

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self.add(task := asyncio.create_task(work))
        task.add_done_callback(self.discard)
        return task


class ShieldedAsyncioTaskGroup:
    """Owns tasks that survive the cancellation of their caller, and cancels them on exit.

    A task's error reaches only a caller who awaits the task, and is not logged.
    """

    def __init__(self) -> None:
        self._tasks = AsyncioTaskSet()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await stop(*self._tasks)

    def begin(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._tasks.start(work)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task


async def run_in_thread(function: Callable[..., T], *arguments: object) -> T:
    """Call a function in its own daemon thread, so that a hang blocks nothing, not even exit."""
    result: Future[T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(function(*arguments))
            except BaseException as error:
                result.set_exception(error if isinstance(error, Exception) else RuntimeError(error))

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)


async def call_plugin(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a user's function, which may be async or may block."""
    result = await run_in_thread(function, *arguments)
    return await result if inspect.isawaitable(result) else result


async def call_named_plugin(label: str, function: Callable[..., Any], *arguments: object) -> Any:
    """Like `call_plugin`, but turn a failure into a HandrailError that names the plug-in."""
    try:
        return await call_plugin(function, *arguments)
    except HandrailError:
        raise
    except Exception as error:
        logger.warning("a plug-in failed", exc_info=True)
        raise HandrailError(
            f"{label} failed: {one_line(repr(error))}. Fix it, and resume."
        ) from None
