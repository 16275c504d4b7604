"""Blocking calls on an asynchronous context manager, whose event loop runs in a thread."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from typing import Generic, Self, TypeVar

from handrail_schemas.errors import HandrailError

T = TypeVar("T")
Inner = TypeVar("Inner", bound=AbstractAsyncContextManager[object, None])


class BlockingWrapper(Generic[Inner]):
    """The base of the blocking classes. It runs each call on `_inner` in the loop's thread."""

    _inner: Inner
    _loop: asyncio.AbstractEventLoop | None = None

    def __enter__(self) -> Self:
        ready, self._closing = threading.Event(), asyncio.Event()

        async def live() -> None:
            self._loop = asyncio.get_running_loop()
            ready.set()
            await self._closing.wait()

        self._thread = threading.Thread(
            target=asyncio.run, args=[live()], name="handrail", daemon=True
        )
        self._thread.start()
        ready.wait()
        try:
            self._wait(self._inner.__aenter__)
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._wait(lambda: self._inner.__aexit__(None, None, None))
        finally:
            self._stop()

    def _each(self, items: AsyncIterator[T]) -> Iterator[T]:
        """Iterate blockingly. If the caller stops early, the event loop closes `items`."""
        while item := self._wait(lambda: anext(items, None)):
            yield item

    def _wait(self, call: Callable[[], Awaitable[T]]) -> T:
        async def work() -> T:
            return await call()

        if self._loop is None:
            raise HandrailError(
                f"The {type(self).__name__.lower()} is not open. Use it in a `with` block."
            )
        future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def _stop(self) -> None:
        loop, self._loop = self._loop, None
        if loop:
            loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()
