"""A fork's history: how it is handed down as blobs, and read again. A stored format."""

import asyncio
import gzip
import zlib
from collections.abc import AsyncGenerator, Iterator
from itertools import groupby
from typing import Any, Protocol

from handrail_schemas import timeline
from handrail_schemas.errors import HandrailError, Invalid
from handrail_schemas.events import Event, content
from handrail_schemas.limits import EVENT_BYTES, HISTORY_BYTES, HISTORY_PIECES, MIB
from handrail_schemas.payloads import Created, Heritage
from handrail_schemas.state import State
from handrail_schemas.subjects import SHARED_POOL
from handrail_schemas.summary import settings_of
from handrail_schemas.values import new_id

PIECE_BYTES = 4 * MIB


class Blobs(Protocol):
    async def put(self, data: bytes) -> str: ...

    async def get(self, name: str) -> bytes | None: ...


class Source(Protocol):
    """The bus, or a gateway."""

    @property
    def blobs(self) -> Blobs: ...

    def read(self, state: State) -> AsyncGenerator[Event]: ...


async def counted(source: Source, conversation: str) -> list[Event]:
    state = State(conversation)
    events = [event async for event in source.read(state) if not event.void]
    settings_of(state)
    return events


async def between(source: Source, conversation: str, since: str | None, to: str | None) -> State:
    """The state, but with the files of two points as its first checkpoint and its latest."""
    events = await counted(source, conversation)
    state = timeline.point(events, None).state
    if since:
        state.files.first, state.files.first_is_late = timeline.point(events, since).snapshot, False
    if to:
        state.files.snapshot, state.files.problem = timeline.point(events, to).snapshot, ""
    return state


async def generations(source: Source, conversation: str) -> list[list[Event]]:
    """The logs that the conversation has inherited, and then its own."""
    own = await counted(source, conversation)
    created = content(own[0])
    assert isinstance(created, Created)
    return [*await inherited(source.blobs, created.heritage), own]


async def inherited(blobs: Blobs, heritage: Heritage | None) -> list[list[Event]]:
    events, room = list[Event](), HISTORY_BYTES
    for name in heritage.history if heritage else ():
        try:
            data = await blobs.get(name) or b""
            lines = (reader := zlib.decompressobj(31)).decompress(data, 4 * EVENT_BYTES)
            if not reader.eof or (room := room - len(lines)) < 0:
                raise ValueError
            events += await asyncio.to_thread(
                list, map(Event.model_validate_json, lines.split(b"\n"))
            )
        except (ValueError, zlib.error):
            raise HandrailError(
                f"The inherited history is missing, damaged or too large, at the blob {name}."
            ) from None
    return [list(own) for _, own in groupby(events, lambda event: event.conversation_id)]


async def fork_of(blobs: Blobs, point: timeline.Point, changes: dict[str, Any]) -> Created:
    """The settings of a conversation that goes on from there. Its history is stored."""
    state, snapshot = point.state, point.snapshot
    settings, created = settings_of(state), state.created
    assert created
    pieces = await asyncio.to_thread(list, _pieces(point.events))
    history = list(settings.heritage.history if settings.heritage else ())
    if len(history) + len(pieces) > HISTORY_PIECES:
        raise Invalid(f"The history would have over {HISTORY_PIECES:,} parts. Fork an ancestor.")
    heritage = Heritage(
        conversation=state.id,
        event_id=point.events[-1].event_id,
        history=history + [await blobs.put(piece) for piece in pieces],
        steps=state.steps,
        plan=state.plan,
        title=state.title,
        resumable=point.resumable,
        had_sandbox=bool(state.sandbox_id or state.sandbox_is_new),
    )
    # What a private pool's conversation begins with is taken for its user's own choice.
    own = created.pool != SHARED_POOL and created.base_url == settings.base_url
    anew = {
        "heritage": heritage,
        "upload": snapshot,
        "lineage": None,
        "pool": new_id() if own and not created.lineage else SHARED_POOL,
    }
    if not state.cloning:
        anew |= {"repo": None, "branch": None}
    return Created.model_validate(dict(settings) | anew | changes)


def _pieces(events: timeline.Generation) -> Iterator[bytes]:
    """The same for the same events, so that forks share them."""
    lines, size = list[bytes](), 0
    for event in events:
        lines.append(event.model_dump_json(exclude_defaults=True).encode())
        if (size := size + len(lines[-1])) >= PIECE_BYTES or event is events[-1]:
            yield gzip.compress(b"\n".join(lines), compresslevel=1, mtime=0)
            lines, size = [], 0
