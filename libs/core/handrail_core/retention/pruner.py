"""Permanently removes deleted and expired conversations. This needs the operator's right to purge.

1. One `delete` event of a deleted conversation stays. It is always the conversation's newest event,
   so no reader waits for an event that is gone.
2. A blob stays if a live conversation or another remaining blob refers to it, so forks stay whole.
3. A blob also stays if somebody may be about to refer to it: it was stored or wanted within a day,
   and is not simply a deleted conversation's own.
4. A blob is removed before the blobs that it refers to, so whoever finds it can rely on those.
5. Pruning may be interrupted anywhere, or run twice at once. The next run does what is left.
6. Pruning works on a full bus, which accepts no writes but can be purged.
"""

import asyncio
from collections import defaultdict
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from graphlib import TopologicalSorter

from handrail_bus.log.blobs import BlobObjectStoreEntry, BlobStore
from handrail_bus.log.event_log import EventLog
from handrail_bus.nats import queries
from handrail_bus.nats.connection import BusStorageFullError
from handrail_bus.nats.management import api, subjects_in
from handrail_bus.nats.streams import raise_if_restoring
from handrail_common.logger import logger
from handrail_core import user_events
from handrail_core.api import ConversationPruneResult
from handrail_core.retention import deletions
from handrail_core.retention.blob_graph import BlobReferenceGraph, BlobReferences
from handrail_schemas import subjects
from handrail_schemas.errors import HandrailError
from handrail_schemas.events.artifacts import blobs_of_event
from handrail_schemas.events.envelope import SCHEMA_VERSION, PublishedEventBody, content
from handrail_schemas.events.payloads import (
    RULES,
    WORKERS,
    ConversationCreatedPayload,
    ConversationDeletedPayload,
)
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import KIB, SPARED_BLOBS, UNNAMED_BLOB_SECONDS

DAY = timedelta(days=1)
ROOM_TO_STOP_BYTES = 4 * KIB
"""About what an interrupt and the result of the stopped action take on the bus."""
POLL_SECONDS = 5
ROUND_SECONDS = 6 * 3600
PURGE_SECONDS = 600


@dataclass(slots=True)
class _PruneCandidateConversation:
    """What a scan of the log has learned about one conversation, without folding it."""

    root: str
    latest: datetime
    events: int = 0
    ended: bool = False
    doubtful: bool = False
    """The conversation may be deleted, or belong to a newer release. Only the fold can say."""
    blobs: BlobReferences = field(default_factory=set)

    @property
    def is_pruned(self) -> bool:
        return self.ended and self.events == 1


async def prune(
    log: EventLog, retention: timedelta | None = None, spare: bool = True
) -> ConversationPruneResult:
    """Prune the tenant once. Without `spare`, rule 3 does not protect deleted conversations' blobs.

    That is safe only while nothing else can write, as when the embedded server's disk is full.
    """
    if log.connection.has_limited_permissions:
        raise HandrailError("Only the operator's NATS user may prune. Run it as that user.")
    began = datetime.now(UTC)
    stream, seen = await _stream_identity(log), await _scan_log(log, {}, 0)
    if retention:
        await _expire(log, seen, began - retention, retention)
    await _delete_orphans(log, seen)
    seen = await _scan_log(log, seen.by_id, seen.seq)
    done, spared = await _remove_blobs(log, stream, seen, began, spare=spare)
    for id in done.conversations:
        await _purge(log, id, spared[id])
    return done


async def is_running(log: EventLog, state: ConversationState) -> bool:
    """Return whether the conversation must be interrupted before it can be deleted.

    The answer is also False for a run that cannot be interrupted, because the disk or bus is full.
    """
    if state.is_idle and not state.claimed:
        return False
    if log.connection.has_limited_permissions:
        return True
    if await queries.missing_services(log.connection, settings_of(state).pool, WORKERS) == list(
        WORKERS
    ):
        return False
    try:
        async with log.connection.jetstream() as jetstream:
            await jetstream.publish(subjects.filler(log.tenant, "user"), bytes(ROOM_TO_STOP_BYTES))
    except BusStorageFullError:
        return False
    return True


async def post_deletion(log: EventLog, id: str, deletion: ConversationDeletedPayload) -> None:
    """Append a deletion. If the bus is full, first remove the conversation's data to make room."""
    with suppress(BusStorageFullError):
        await user_events.post(log, id, deletion)
        return
    if log.connection.has_limited_permissions:
        raise BusStorageFullError(
            "The bus is full, and only the operator can make room. Run `handrail delete` as the "
            "operator, or raise nats-server's max_file_store."
        )
    began, stream = datetime.now(UTC), await _stream_identity(log)
    await _remove_blobs(log, stream, await _scan_log(log, {}, 0), began, condemned=id)
    with suppress(BusStorageFullError):
        await user_events.post(log, id, deletion)
        return
    # The first event stays, so that the conversation can be deleted again if this is cut off.
    own_subject = subjects.events(log.tenant, id)
    for subject in await subjects_in(log.connection, subjects.STREAM, own_subject):
        if subjects.parse(subject)[2] != "created":
            await _purge_subject(log, subject)
    await user_events.post(log, id, deletion)


async def _remove_blobs(
    log: EventLog,
    stream: str,
    seen: "_ConversationsScannedForPruning",
    began: datetime,
    condemned: str = "",
    spare: bool = True,
) -> tuple[ConversationPruneResult, dict[str, set[str]]]:
    """Remove unused blobs. Also return the blobs that were spared for each deleted conversation."""
    done, referenced, unreferenced = ConversationPruneResult(), BlobReferences(), BlobReferences()
    for id, each in seen.by_id.items():
        state = await _folded(log, id, seen.seq) if each.doubtful else ConversationState(id)
        if state.too_new:
            settings_of(state)  # This raises, as this release cannot tell which blobs it needs.
        if state.deleted or id == condemned:
            done.conversations.append(id)
            unreferenced |= each.blobs
        elif not each.is_pruned:
            referenced |= each.blobs
        elif not spare:
            unreferenced |= each.blobs  # An earlier run spared these.
    labels, old = await log.blobs.labels(), began - timedelta(seconds=UNNAMED_BLOB_SECONDS)
    if await _stream_identity(log) != stream:
        raise HandrailError("The bus was restored meanwhile. Prune again.")
    graph = BlobReferenceGraph(log.blobs, labels)
    spared = await _sweep(log.blobs, graph, labels, referenced, unreferenced, old, done, spare)
    return done, {
        id: spared & graph.known_reachable(name for name, _ in seen.by_id[id].blobs)
        for id in done.conversations
    }


async def keep_pruning(log: EventLog, retention: timedelta | None) -> None:
    """Prune soon after each deletion, and a few times a day."""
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
        await asyncio.sleep(POLL_SECONDS)


async def _stream_identity(log: EventLog) -> str:
    """Identify the stream, so that a log from before a restore never decides which blobs stay."""
    async with log.connection.jetstream() as jetstream:
        await raise_if_restoring(jetstream)
    return str((await api(log.connection, f"STREAM.INFO.{subjects.STREAM}"))["created"])


@dataclass
class _ConversationsScannedForPruning:
    """The conversations that were found in the log up to `seq`."""

    by_id: dict[str, _PruneCandidateConversation]
    seq: int


async def _scan_log(
    log: EventLog, seen: dict[str, _PruneCandidateConversation], after: int
) -> _ConversationsScannedForPruning:
    async with aclosing(log.read(None, after)) as events:
        async for event in events:
            id, after = event.conversation_id, event.seq
            if not subjects.is_name(id):
                continue
            each = seen.setdefault(id, _PruneCandidateConversation(id, event.timestamp))
            each.latest, each.events = event.timestamp, each.events + 1
            each.blobs |= blobs_of_event(event).items()
            each.ended |= event.kind == "delete" and isinstance(
                content(event), ConversationDeletedPayload
            )
            if event.kind == "created" and each.events == 1:
                created = content(event)
                if not isinstance(created, ConversationCreatedPayload) or created.rules > RULES:
                    each.doubtful = True
                elif created.lineage:
                    each.root = created.lineage.ancestors[0]
                elif created.heritage and created.heritage.parent:
                    each.root = seen.get(created.heritage.parent, each).root
            each.doubtful |= each.ended and each.events > 1
    return _ConversationsScannedForPruning(seen, after)


async def _expire(
    log: EventLog, seen: _ConversationsScannedForPruning, before: datetime, retention: timedelta
) -> None:
    """Delete the expired conversations. A conversation and its sub-agents expire together."""
    families = defaultdict[str, list[str]](list)
    for id, each in seen.by_id.items():
        if not each.is_pruned:
            families[each.root].append(id)
    deletion = ConversationDeletedPayload(
        by="retention", reason=f"nothing happened for {retention / DAY:g} days"
    )
    for family in families.values():
        if all(seen.by_id[id].latest < before for id in family) and not any(
            [await log.last_seq(id) > seen.seq for id in family]
        ):
            for id in family:
                await post_deletion(log, id, deletion)


async def _folded(log: EventLog, id: str, upto: int) -> ConversationState:
    """Fold only up to `upto`, as a fork may have been made between there and a later deletion."""
    state = ConversationState(id)
    async with aclosing(log.read(id)) as events:
        async for event in events:
            if event.seq <= upto:
                fold(state, event)
    return state


async def _delete_orphans(log: EventLog, seen: _ConversationsScannedForPruning) -> None:
    """Delete the sub-agents that their parent's log did not name when the parent was deleted."""
    for id, each in seen.by_id.items():
        root = seen.by_id.get(each.root)
        if root and root.ended and not each.ended:
            state = await _folded(log, each.root, seen.seq)
            if state.deleted:
                await post_deletion(log, id, state.deleted[0])


async def _purge(log: EventLog, id: str, spared: set[str]) -> None:
    """Purge all but a deletion record, which lists the spared blobs for the gateway to refuse."""
    state = ConversationState(id)
    counted = [event.seq async for event in deletions.read_visible(log, state) if not event.void]
    assert state.deleted
    subject, is_last = subjects.events(log.tenant, id), counted[-1] == state.seq
    if not is_last or spared:
        body = PublishedEventBody(
            schema_version=SCHEMA_VERSION,
            idempotency_key=new_id(),
            payload=state.deleted[0].model_dump(exclude_unset=True),
            artifact_refs=sorted(spared)[:SPARED_BLOBS],
        )
        with suppress(
            BusStorageFullError
        ):  # The first record then stays, and a later run does the rest.
            counted.append(await log.append(id, "user", "delete", body))
    await _purge_subject(log, subject, seq=counted[-1])


async def _purge_subject(log: EventLog, subject: str, **filters: int) -> None:
    call = f"STREAM.PURGE.{subjects.STREAM}"
    await api(log.connection, call, PURGE_SECONDS, filter=subject, **filters)


async def _sweep(
    blobs: BlobStore,
    graph: BlobReferenceGraph,
    labels: dict[str, BlobObjectStoreEntry],
    referenced: BlobReferences,
    unreferenced: BlobReferences,
    old: datetime,
    done: ConversationPruneResult,
    spare: bool,
) -> set[str]:
    """Remove the blobs that nothing needs. Return the deleted conversations' spared blobs."""
    needed, theirs = (
        await graph.load_reachable(referenced),
        await graph.load_reachable(unreferenced),
    )
    rest = {name: label for name, label in labels.items() if name not in needed}
    # The sort of these blobs is unknown. Only snapshots are stored long before an event names them.
    await graph.load_reachable((name, "snapshot") for name in rest.keys() - theirs)
    fresh = (name for name, label in rest.items() if label.at > old)
    kept = graph.known_reachable(
        name for name in fresh if (spare and rest[name].is_protected) or name not in theirs
    )
    order = TopologicalSorter({name: graph.names[name] & rest.keys() for name in rest})
    for name in reversed(list(order.static_order())):
        if name not in kept and await blobs.remove(rest[name]):
            done.blobs += 1
        else:
            kept |= {name} | graph.names[name]
    await blobs.remove_loose_chunks(labels.values(), old)
    spared = kept & theirs & rest.keys()
    done.spared = len(spared)
    return spared
