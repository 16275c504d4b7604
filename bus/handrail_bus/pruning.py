"""Removes for good what was deleted, or has expired. It needs the operator's right to purge.

1. Of a deleted conversation, one `delete` event stays. It is always the newest, so no reader waits
   for an event that is gone.
2. A blob stays if a living conversation names it, or a blob that stays does. So forks are whole.
3. So does one that somebody may be about to name: it was stored or asked for within a day, and is
   not simply a deleted conversation's own.
4. A blob goes before those that it names. Whoever finds one can count on the rest.
5. It may be cut off anywhere, or run twice at once. The next run does what is left.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from graphlib import TopologicalSorter

from handrail_bus import heritage
from handrail_bus.blobs import Blobs, Label
from handrail_bus.conversations import Conversations
from handrail_bus.log import Log
from handrail_bus.logs import logger
from handrail_bus.management import api
from handrail_bus.streams import refuse_restore
from handrail_schemas import subjects
from handrail_schemas.artifacts import Sort, named_by
from handrail_schemas.errors import HandrailError
from handrail_schemas.events import content
from handrail_schemas.fold import fold
from handrail_schemas.limits import KIB, UNNAMED_BLOB_SECONDS
from handrail_schemas.payloads import RULES, Created, Delete
from handrail_schemas.snapshots import Manifest
from handrail_schemas.state import State
from handrail_schemas.summary import settings_of

DAY = timedelta(days=1)
LOOK_SECONDS = 5
ROUND_SECONDS = 6 * 3600
PURGE_SECONDS = 600
MANIFEST_BYTES = 1024 * KIB

Names = set[tuple[str, Sort]]


@dataclass
class Pruned:
    conversations: list[str] = field(default_factory=list)
    blobs: int = 0
    spared: int = 0
    """Blobs of those conversations that were lately asked for again. A later run removes them."""


@dataclass(slots=True)
class _Seen:
    root: str
    latest: datetime
    events: int = 0
    ended: bool = False
    doubtful: bool = False
    """It may be deleted, or for a newer release. Only the fold can say."""
    blobs: Names = field(default_factory=set)


async def prune(log: Log, retention: timedelta | None = None) -> Pruned:
    if log.connection.limited:
        raise HandrailError("Only the operator's NATS user may prune. Run it as that user.")
    began, done, source = datetime.now(UTC), Pruned(), Conversations(log)
    stream, seen = await _identity(log), await _survey(log, {}, 0)
    if retention:
        await _expire(source, seen, began - retention, retention)
        seen = await _survey(log, seen.by_id, seen.seq)
    living, dead = Names(), Names()
    for id, each in seen.by_id.items():
        state = await _folded(source, id, seen.seq) if each.doubtful else State(id)
        if state.too_new:
            settings_of(state)  # raises: there is no telling which blobs it needs
        if state.deleted:
            done.conversations.append(id)
            dead |= each.blobs
        else:
            living |= each.blobs
    labels, old = await log.blobs.labels(), began - timedelta(seconds=UNNAMED_BLOB_SECONDS)
    if await _identity(log) != stream:
        raise HandrailError("The bus was restored meanwhile. Prune again.")
    await _sweep(log.blobs, labels, living, dead, old, done)
    for id in done.conversations:
        await _purge(source, id)
    return done


async def keep_pruning(log: Log, retention: timedelta | None) -> None:
    """Soon after each deletion, and a few times a day."""
    pruned, due = 0, 0.0
    while True:
        try:
            latest, now = await log.last_seq(None, "user.delete"), asyncio.get_running_loop().time()
            if latest != pruned or ((retention or latest) and now >= due):
                pruned, due = latest, now + ROUND_SECONDS
                if (done := await prune(log, retention)).conversations or done.blobs:
                    logger.info("pruned", conversations=len(done.conversations), blobs=done.blobs)
        except HandrailError as error:
            logger.warning("could not prune", error=str(error))
            due = min(due, asyncio.get_running_loop().time() + 60)
        await asyncio.sleep(LOOK_SECONDS)


async def _identity(log: Log) -> str:
    """One log must never be taken to say which of another's blobs are needed."""
    async with log.connection.jetstream() as jetstream:
        await refuse_restore(jetstream)
    return str((await api(log.connection, f"STREAM.INFO.{subjects.STREAM}"))["created"])


@dataclass
class _Survey:
    by_id: dict[str, _Seen]
    seq: int


async def _survey(log: Log, seen: dict[str, _Seen], after: int) -> _Survey:
    async with aclosing(log.read(None, after)) as events:
        async for event in events:
            id, after = event.conversation_id, event.seq
            if not subjects.is_name(id):
                continue
            each = seen.setdefault(id, _Seen(id, event.timestamp))
            each.latest, each.events = event.timestamp, each.events + 1
            each.blobs |= named_by(event).items()
            each.ended |= event.kind == "delete" and isinstance(content(event), Delete)
            if event.kind == "created" and each.events == 1:
                created = content(event)
                if not isinstance(created, Created) or created.rules > RULES:
                    each.doubtful = True
                elif created.lineage:
                    each.root = created.lineage.ancestors[0]
            each.doubtful |= each.ended and each.events > 1
    return _Survey(seen, after)


async def _expire(
    source: Conversations, seen: _Survey, before: datetime, retention: timedelta
) -> None:
    """A conversation and its sub-agents go together."""
    families = defaultdict[str, list[str]](list)
    for id, each in seen.by_id.items():
        if not (each.ended and each.events == 1):
            families[each.root].append(id)
    record = Delete(by="retention", reason=f"nothing happened for {retention / DAY:g} days")
    for family in families.values():
        if all(seen.by_id[id].latest < before for id in family) and not any(
            [await source.last_seq(id) > seen.seq for id in family]
        ):
            for id in family:
                await source.post(id, record)


async def _folded(source: Conversations, id: str, upto: int) -> State:
    """No further, for a fork may have come between there and a later deletion."""
    state = State(id)
    async with aclosing(source.log.read(id)) as events:
        async for event in events:
            if event.seq <= upto:
                fold(state, event)
    return state


async def _purge(source: Conversations, id: str) -> None:
    log, state = source.log, State(id)
    counted = [event.seq async for event in source.read(state) if not event.void]
    assert state.deleted
    record = counted[-1] if counted[-1] == state.seq else await source.post(id, state.deleted[0])
    stream, subject = f"STREAM.PURGE.{subjects.STREAM}", subjects.events(log.tenant, id)
    await api(log.connection, stream, PURGE_SECONDS, filter=subject, seq=record)


async def _sweep(
    blobs: Blobs, labels: dict[str, Label], living: Names, dead: Names, old: datetime, done: Pruned
) -> None:
    graph = _Graph(blobs, labels)
    needed, theirs = await graph.reach(living), await graph.reach(dead)
    rest = {name: label for name, label in labels.items() if name not in needed}
    # Nothing says what these are, and a snapshot is the only sort that is stored long ahead.
    await graph.reach((name, "snapshot") for name in rest.keys() - theirs)
    fresh = (name for name, label in rest.items() if label.at > old)
    kept = graph.below(name for name in fresh if rest[name].wanted or name not in theirs)
    order = TopologicalSorter({name: graph.names[name] & rest.keys() for name in rest})
    for name in reversed(list(order.static_order())):
        if name not in kept and await blobs.remove(rest[name]):
            done.blobs += 1
        else:
            kept |= {name} | graph.names[name]
            done.spared += name in theirs
    await blobs.remove_loose_chunks(labels.values(), old)


class _Graph:
    """Which blobs name which, as far as it has been looked into."""

    def __init__(self, blobs: Blobs, labels: dict[str, Label]) -> None:
        self._blobs, self._labels, self._opened = blobs, labels, Names()
        self.names = defaultdict[str, set[str]](set)

    async def reach(self, roots: Iterable[tuple[str, Sort]]) -> set[str]:
        todo = list(roots)
        tops = [name for name, _ in todo]
        while todo:
            if (blob := todo.pop()) not in self._opened and blob[0] in self._labels:
                self._opened.add(blob)
                todo += (inside := await self._open(*blob))
                self.names[blob[0]] |= {name for name, _ in inside}
        return self.below(tops)

    def below(self, tops: Iterable[str]) -> set[str]:
        found, todo = set[str](), list(tops)
        while todo:
            if (name := todo.pop()) not in found:
                found.add(name)
                todo += self.names.get(name, ())
        return found

    async def _open(self, name: str, sort: Sort) -> Names:
        if sort == "history":
            with suppress(ValueError):
                events = heritage.events_in(await self._blobs.get(name) or b"")
                named = (each for event in events for each in named_by(event).items())
                return {each for each in named if each[1] != "secret"}
        if sort == "snapshot" and self._labels[name].info.get("size", math.inf) <= MANIFEST_BYTES:
            with suppress(ValueError):
                manifest = Manifest.model_validate_json(await self._blobs.get(name) or b"")
                parent: Names = {(manifest.parent, "snapshot")} if manifest.parent else set()
                return parent | {(piece, "plain") for piece in manifest.pack}
        return set()
