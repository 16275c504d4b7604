"""Follows each watched conversation once, and sends its events to any number of watchers.

1. The follower never waits for a watcher. It serialises each event once and queues it for each.
2. A queue is bounded. Live frames are left out of one that is not nearly empty, and a watcher whose
   events overflow it is dropped. That watcher can reconnect with the last `seq` that it got.
3. A watcher joins atomically, starting from the recent events that are kept. If it needs older
   ones, it first reads those from the log by itself.
4. After a deletion, a watcher gets only the deletion event, whatever was queued, and is closed.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager

from pydantic_core import to_json

from handrail_common.logger import logger
from handrail_common.tasks import first_completed, stop
from handrail_core.conversations import ConversationStore
from handrail_core.retention.deletions import read_visible
from handrail_schemas.errors import HandrailError, ResourceNotFoundError, ServiceUnavailableError
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import summarize
from handrail_schemas.limits import SOCKET_QUEUE_BYTES, SOCKET_QUEUE_EVENTS

FRAMES_QUEUED = 256

Send = Callable[[str], Awaitable[None]]


class _SizedEventQueue:
    """A queue of `(seq, text)` pairs that tracks its size. A live frame has the `seq` 0."""

    def __init__(self) -> None:
        self.items, self._size = deque[tuple[int, str]](), 0

    @property
    def overflows(self) -> bool:
        too_big = self._size > SOCKET_QUEUE_BYTES and len(self.items) > 1
        return too_big or len(self.items) > SOCKET_QUEUE_EVENTS

    @property
    def has_room_for_frames(self) -> bool:
        return len(self.items) < FRAMES_QUEUED and self._size < SOCKET_QUEUE_BYTES // 4

    def put(self, seq: int, text: str) -> None:
        self.items.append((seq, text))
        self._size += len(text)

    def take(self) -> tuple[int, str]:
        seq, text = self.items.popleft()
        self._size -= len(text)
        return seq, text


class _StreamSubscriber:
    """One client's queue of unsent events and frames."""

    def __init__(self, after: int) -> None:
        self.after, self.queue = after, _SizedEventQueue()
        self.news, self.dropped = asyncio.Event(), asyncio.Event()

    def offer(self, seq: int, text: str) -> None:
        if self.dropped.is_set() or not (
            seq > self.after if seq else self.queue.has_room_for_frames
        ):
            return
        self.queue.put(seq, text)
        self.news.set()
        if self.queue.overflows:
            self.dropped.set()


class _ConversationFeed:
    """Follows one conversation, and offers each item to its watchers."""

    def __init__(self, source: ConversationStore, conversation: str) -> None:
        self.users = 0
        self.state = ConversationState(conversation)
        self.recent, self.forgotten = _SizedEventQueue(), 0
        """`recent` holds all of the conversation's events whose `seq` is above `forgotten`."""
        self.watchers: set[_StreamSubscriber] = set()
        self.current = asyncio.Event()
        """Set once the follower has read every event that existed when it started."""
        self.deletion = ""
        """The event that deleted the conversation. The follower ends with it."""
        self._summary = 0, ""
        self.task = asyncio.create_task(self._follow(source))
        self.task.add_done_callback(self._ended)

    def summary(self) -> tuple[int, str]:
        if self._summary[0] != self.state.seq:
            try:
                frame = {"type": "summary", "summary": summarize(self.state)}
                self._summary = self.state.seq, to_json(frame).decode()
            except HandrailError:
                pass
            except Exception:  # the events can be sent all the same
                logger.exception("could not summarize a conversation", conversation=self.state.id)
        return self._summary

    def _ended(self, task: asyncio.Task[None]) -> None:
        """Logs a follower's failure, because its watchers are only told to reconnect."""
        if not task.cancelled() and (error := task.exception()):
            trace = None if isinstance(error, HandrailError) else error
            logger.warning(
                "a follower failed", conversation=self.state.id, why=str(error), exc_info=trace
            )

    async def _follow(self, source: ConversationStore) -> None:
        newest = await source.last_seq(self.state.id)
        async with aclosing(source.watch(self.state)) as items:
            async for item in items:
                seq, text = item.seq if isinstance(item, Event) else 0, item.model_dump_json()
                if self.state.deleted:
                    self.deletion = text
                    return
                if seq:
                    self.recent.put(seq, text)
                    while self.recent.overflows:
                        self.forgotten = self.recent.take()[0]
                for watcher in self.watchers:
                    watcher.offer(seq, text)
                if self.state.seq >= newest:
                    self.current.set()
                    await asyncio.sleep(0)  # a burst must not overflow those who can keep up


class EventFanout:
    """Streams a tenant's conversations to clients, with one follower for each conversation."""

    def __init__(self, source: ConversationStore) -> None:
        self._source = source
        self._channels: dict[str, _ConversationFeed] = {}

    async def serve(self, conversation: str, after: int, send: Send, summaries: bool) -> None:
        """Sends every event whose `seq` is above `after`, and keeps following the conversation.

        Raises ServiceUnavailableError when the client must reconnect, and ResourceNotFoundError
        after a deletion.
        """
        async with self._channel(conversation) as channel:
            await first_completed(
                asyncio.wait([channel.task]), self._serve(channel, after, send, summaries)
            )
        if channel.deletion:
            await send(channel.deletion)
            raise ResourceNotFoundError("The conversation was deleted.")
        raise ServiceUnavailableError(
            "The client was too slow, or the bus is unavailable. Connect again."
        )

    @asynccontextmanager
    async def _channel(self, conversation: str) -> AsyncIterator[_ConversationFeed]:
        channel = self._channels.get(conversation)
        if channel is None or channel.task.done():
            channel = self._channels[conversation] = _ConversationFeed(self._source, conversation)
        channel.users += 1
        try:
            yield channel
        finally:
            channel.users -= 1
            if not channel.users:
                if self._channels.get(conversation) is channel:
                    del self._channels[conversation]
                await stop(channel.task)

    async def _serve(
        self, channel: _ConversationFeed, after: int, send: Send, summaries: bool
    ) -> None:
        await channel.current.wait()
        own_state = ConversationState(channel.state.id)
        while after < channel.forgotten:
            async with aclosing(read_visible(self._source.log, own_state)) as events:
                async for event in events:
                    if event.seq > after:
                        await send(event.model_dump_json())
            after = max(after, own_state.seq)
        watcher = _StreamSubscriber(after)
        for seq, text in channel.recent.items:
            watcher.offer(seq, text)
        channel.watchers.add(watcher)
        try:
            await first_completed(watcher.dropped.wait(), _drain(channel, watcher, send, summaries))
        finally:
            channel.watchers.discard(watcher)


async def _drain(
    channel: _ConversationFeed, watcher: _StreamSubscriber, send: Send, summaries: bool
) -> None:
    summarized = 0
    while True:
        watcher.news.clear()
        while watcher.queue.items:
            await send(watcher.queue.take()[1])
        if summaries and (summary := channel.summary())[0] > summarized:
            summarized = summary[0]
            await send(summary[1])
        await watcher.news.wait()
