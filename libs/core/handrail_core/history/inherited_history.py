"""Stores the history that a fork inherits as blobs, and reads it back. This is a stored format."""

import asyncio
import gzip
import zlib
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any, Protocol

from handrail_common.blob_protocols import (
    BlobReaderProtocol,
    BlobReaderWriterProtocol,
    BlobWriterProtocol,
)
from handrail_schemas.errors import HandrailError, InvalidInputError
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.events.payloads import ConversationCreatedPayload, InheritedForkHistory
from handrail_schemas.fold import timeline
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import EVENT_BYTES, HISTORY_BYTES, HISTORY_PIECES, MIB
from handrail_schemas.subjects import SHARED_POOL

PIECE_BYTES = 4 * MIB


class EventAndBlobSource(Protocol):
    """Gives access to conversations' events and blobs, through the bus or through a gateway."""

    @property
    def blobs(self) -> BlobReaderWriterProtocol: ...

    def read(self, state: ConversationState) -> AsyncGenerator[Event]: ...


async def counted_events(source: EventAndBlobSource, conversation: str) -> list[Event]:
    """Return the conversation's own events, without the void ones."""
    state = ConversationState(conversation)
    events = [event async for event in source.read(state) if not event.void]
    settings_of(state)
    return events


async def state_between(
    source: EventAndBlobSource, conversation: str, since: str | None, to: str | None
) -> ConversationState:
    """Return a copy of the state, with its first and latest snapshots taken from two points."""
    state = (await find_point(source, conversation, None)).state
    first = (await find_point(source, conversation, since)).snapshot if since else None
    latest = (await find_point(source, conversation, to)).snapshot if to else None
    return timeline.between_snapshots(state, first, latest)


async def find_point(
    source: EventAndBlobSource, conversation: str, at: str | None
) -> timeline.ConversationStateAtEvent:
    """Find the point `at` in the conversation's own log, or else in its inherited history."""
    own_events = await counted_events(source, conversation)
    try:
        return timeline.find_point(own_events, at)
    except InvalidInputError:
        fork_state = timeline.find_point(own_events[:1], None).state
        earlier = await read_inherited_logs(source.blobs, settings_of(fork_state).heritage)
        while earlier:
            with suppress(InvalidInputError):
                return replace(
                    timeline.find_point(earlier.pop(), at), earlier=earlier, fork_state=fork_state
                )
        raise


async def up_to(
    source: EventAndBlobSource, conversation: str, at: str | None
) -> list[timeline.Generation]:
    """Return the inherited logs and the conversation's own, up to the point `at`."""
    found = await find_point(source, conversation, at)
    if found.fork_state:
        return [*found.earlier, found.events]
    return [
        *await read_inherited_logs(source.blobs, settings_of(found.state).heritage),
        found.events,
    ]


async def inherited_and_own_logs(
    source: EventAndBlobSource, conversation: str
) -> list[list[Event]]:
    """Return the logs that the conversation has inherited, and then its own."""
    own_events = await counted_events(source, conversation)
    created = content(own_events[0])
    assert isinstance(created, ConversationCreatedPayload)
    return [*await read_inherited_logs(source.blobs, created.heritage), own_events]


async def read_inherited_logs(
    blobs: BlobReaderProtocol, heritage: InheritedForkHistory | None
) -> list[list[Event]]:
    events, room = list[Event](), HISTORY_BYTES
    for name in heritage.history if heritage else ():
        try:
            data = await blobs.get(name) or b""
            events += await asyncio.to_thread(events_in, data)
            if (room := room - int.from_bytes(data[-4:], "little")) < 0:  # gzip ends with its size
                raise ValueError
        except ValueError:
            raise HandrailError(
                f"The inherited history is missing, damaged or too large, at the blob {name}."
            ) from None
    return [list(own) for _, own in groupby(events, lambda event: event.conversation_id)]


def events_in(piece: bytes) -> list[Event]:
    """Decode one piece of stored history. Raise ValueError if it is damaged."""
    try:
        lines = (reader := zlib.decompressobj(31)).decompress(piece, 4 * EVENT_BYTES)
    except zlib.error as error:
        raise ValueError(error) from None
    if not reader.eof or reader.unused_data:
        raise ValueError("not one whole piece")
    return [Event.model_validate_json(line) for line in lines.split(b"\n")]


async def store_fork_history(
    blobs: BlobWriterProtocol, point: timeline.ConversationStateAtEvent, history: Sequence[str] = ()
) -> InheritedForkHistory:
    """Store the history up to a point. `history` is the part of it that is stored already."""
    state = point.state
    pieces = await asyncio.to_thread(
        list, (piece for each in (*point.earlier, point.events) for piece in _pieces(each))
    )
    if len(history) + len(pieces) > HISTORY_PIECES:
        raise InvalidInputError(
            f"The history would have over {HISTORY_PIECES:,} parts. Fork an ancestor."
        )
    return InheritedForkHistory(
        conversation=state.id,
        event_id=point.events[-1].event_id,
        history=[*history, *[await blobs.put(piece) for piece in pieces]],
        steps=state.steps,
        title=state.title,
        had_sandbox=bool(state.sandbox.id or state.sandbox.is_new),
        **point.snapshot_fields,
    )


async def fork_of(
    blobs: BlobReaderWriterProtocol,
    point: timeline.ConversationStateAtEvent,
    changes: dict[str, Any],
) -> ConversationCreatedPayload:
    """Store the history up to a point, and return the settings of a fork from that point."""
    state, snapshot = point.settings_state, point.snapshot
    settings, created = settings_of(state), state.created
    assert created
    older = None if point.fork_state else settings.heritage
    # A private pool trusts a conversation's first settings as its user's own choice.
    own = created.pool != SHARED_POOL and created.base_url == settings.base_url
    overrides = {
        "heritage": await store_fork_history(blobs, point, older.history if older else ()),
        "upload": snapshot,
        "lineage": None,
        "pool": new_id() if own and not created.lineage else SHARED_POOL,
    }
    if not state.cloning:
        overrides |= {"repo": None, "branch": None}
    return ConversationCreatedPayload.model_validate(dict(settings) | overrides | changes)


def _pieces(events: timeline.Generation) -> Iterator[bytes]:
    """Compress events into pieces. The same events give the same bytes, so forks share blobs."""
    lines, size = list[bytes](), 0
    for event in events:
        lines.append(event.model_dump_json(exclude_defaults=True).encode())
        if (size := size + len(lines[-1])) >= PIECE_BYTES or event is events[-1]:
            yield gzip.compress(b"\n".join(lines), compresslevel=1, mtime=0)
            lines, size = [], 0
