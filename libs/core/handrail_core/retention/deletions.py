"""Tells readers that a conversation is deleted, while its events are still on the bus.

A `user.delete` event may be void, so only the fold can confirm a deletion.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

from handrail_bus.log import cursor
from handrail_bus.log.event_log import EventLog
from handrail_common.tasks import background, first_completed
from handrail_schemas import subjects
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState

KIND = "user.delete"


async def is_deleted(log: EventLog, conversation: str) -> bool:
    if not await log.last_seq(conversation, KIND):
        return False
    state = ConversationState(conversation)
    async with aclosing(log.read(conversation)) as events:
        async for event in events:
            fold(state, event)
    return state.deleted is not None


def is_record_of_deletion(event: Event) -> bool:
    """Whether a folded event is a valid deletion, the only event that readers may still get."""
    return event.kind == "delete" and not event.void


async def read_visible(log: EventLog, state: ConversationState) -> AsyncGenerator[Event]:
    """Fold the new events into `state`, and yield those that a reader may still get."""
    was_deleted = not state.seq and await is_deleted(log, state.id)
    async with aclosing(log.read(state.id, state.seq)) as events:
        async for event in events:
            event = fold(state, event)
            if not was_deleted or is_record_of_deletion(event):
                yield event


async def follow_candidates(log: EventLog, after: int) -> AsyncGenerator[tuple[int, str]]:
    """Yield the sequence and conversation of each `user.delete` event after `after`, for ever."""
    subject = subjects.of_kind(log.tenant, KIND)
    async with aclosing(cursor.follow(log.connection, subject, after)) as messages:
        async for message in messages:
            yield message.metadata.sequence.stream, subjects.parse(message.subject)[0]


class DeletedConversationIdCache:
    """Tracks deletions for a reader of the whole log, which then needs no request per event."""

    def __init__(self, log: EventLog, task: asyncio.Task[None], unconfirmed: set[str]) -> None:
        self._log, self._task, self._unconfirmed = log, task, unconfirmed
        self._deleted: set[str] = set()

    async def is_deleted(self, conversation: str) -> bool:
        if self._task.done():
            self._task.result()
        if conversation in self._unconfirmed:
            self._unconfirmed.remove(conversation)
            if await is_deleted(self._log, conversation):
                self._deleted.add(conversation)
        return conversation in self._deleted


@asynccontextmanager
async def watching_deletions(
    log: EventLog, after: int
) -> AsyncIterator[DeletedConversationIdCache]:
    """Yield a watcher once it has seen every deletion from `after` until now."""
    newest, unconfirmed, current = await log.last_seq(None, KIND), set[str](), asyncio.Event()

    async def follow() -> None:
        async with aclosing(follow_candidates(log, after)) as candidates:
            async for seq, conversation in candidates:
                unconfirmed.add(conversation)
                if seq >= newest:
                    current.set()

    async with background(follow()) as task:
        if newest > after:
            await first_completed(current.wait(), asyncio.wait([task]))
        yield DeletedConversationIdCache(log, task, unconfirmed)
