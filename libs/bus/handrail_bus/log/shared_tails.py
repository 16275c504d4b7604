"""Lets all followers of a conversation in one process share one consumer, and decode events once.

A reader joins the shared tail only if the tail has not passed an event that the reader lacks. Until
then it reads alone. The tail goes at the pace of its fastest reader, and a reader that falls behind
is detached and reads alone again. Each reader sees every event once, in order, and delays nobody.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from handrail_common.tasks import stop
from handrail_schemas.events.envelope import Event

BUFFERED = 32

TracedEvent = tuple[Event, str | None]
"""An event, and the span that wrote it."""
EventReader = Callable[[str, int], AsyncGenerator[TracedEvent]]
_Queue = asyncio.Queue[TracedEvent | None]


class _SharedEventLogFollower:
    """Follows one conversation, and copies each event to the queue of every attached reader."""

    def __init__(self, entries: AsyncGenerator[TracedEvent], position: int) -> None:
        self.position = position
        self.readers: set[_Queue] = set()
        self.room = asyncio.Event()
        self.task = asyncio.create_task(self._distribute(entries))

    async def _distribute(self, entries: AsyncGenerator[TracedEvent]) -> None:
        try:
            async with aclosing(entries):
                async for entry in entries:
                    while all(each.qsize() >= BUFFERED for each in self.readers):
                        self.room.clear()
                        await self.room.wait()
                    self.position = entry[0].seq
                    for reader in list(self.readers):
                        if reader.qsize() < BUFFERED:
                            reader.put_nowait(entry)
                        else:
                            self._detach(reader)
        finally:
            for reader in list(self.readers):
                self._detach(reader)

    def _detach(self, reader: _Queue) -> None:
        self.readers.remove(reader)
        reader.put_nowait(None)


class SharedEventLogFollowers:
    """The shared tail of each conversation that is being followed in this process."""

    def __init__(self, source: EventReader) -> None:
        self._source = source
        self._tails: dict[str, _SharedEventLogFollower] = {}

    async def follow(self, conversation: str, after: int) -> AsyncGenerator[TracedEvent]:
        def may_join() -> bool:
            return conversation not in self._tails or self._tails[conversation].position <= after

        while True:
            alone = not may_join()
            read = self._source if alone else self._shared
            async with aclosing(read(conversation, after)) as entries:
                async for entry in entries:
                    if entry[0].seq > after:
                        after = entry[0].seq
                        yield entry
                    if alone and may_join():
                        break

    async def _shared(self, conversation: str, after: int) -> AsyncGenerator[TracedEvent]:
        if (tail := self._tails.get(conversation)) is None or tail.task.done():
            tail = self._tails[conversation] = _SharedEventLogFollower(
                self._source(conversation, after), after
            )
        tail.readers.add(queue := _Queue())
        try:
            tail.room.set()
            while entry := await queue.get():
                tail.room.set()
                yield entry
            if tail.task.done() and not tail.task.cancelled():
                tail.task.result()
        finally:
            tail.readers.discard(queue)
            if not tail.readers and self._tails.get(conversation) is tail:
                del self._tails[conversation]
                await stop(tail.task)
