"""Finds the blobs that belong only to deleted conversations, so the gateway can refuse them.

Pruning removes such blobs, but it runs later and spares some of them for a day. The tenant's whole
log is read only if somebody asks for a blob that a deleted conversation names.
"""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime

from handrail_bus.log.event_log import EventLog
from handrail_core.retention import deletions
from handrail_core.retention.blob_graph import BlobReferenceGraph, BlobReferences
from handrail_schemas import subjects
from handrail_schemas.events.artifacts import blobs_of_event
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState


@dataclass(frozen=True)
class _DeletedConversationBlobReferences:
    """When a conversation was deleted, and which blobs it referred to."""

    at: datetime
    blobs: set[str]
    is_pruned: bool


class _BlobsOfUndeletedConversations:
    """The blobs that conversations other than the deleted ones need, as of `seq`."""

    def __init__(self, log: EventLog) -> None:
        self.seq, self.blobs, self.graph = 0, set[str](), BlobReferenceGraph(log.blobs)


class DeletedConversationBlobDenylist:
    """An index of the blobs of deleted conversations, which is updated on demand."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._lock = asyncio.Lock()
        self._seq = 0
        self._deleted: dict[str, _DeletedConversationBlobReferences] = {}
        self._in_use = _BlobsOfUndeletedConversations(log)

    async def includes(self, name: str) -> bool:
        """Return whether the blob belongs to a deleted conversation and to no live one."""
        newest = await self._log.last_seq(None, deletions.KIND)
        async with self._lock:
            if newest != self._seq:
                await self._catch_up(newest)
            times = [each.at for each in self._deleted.values() if name in each.blobs]
            if not times:
                return False
            label = await self._log.blobs.label(name)
            if label is None or label.at > max(times):  # It is gone, or was stored again since.
                return False
            return not await self._is_in_use(name)

    async def _catch_up(self, newest: int) -> None:
        ids = {id for id, each in self._deleted.items() if not each.is_pruned}
        if newest > self._seq:
            async with aclosing(deletions.follow_candidates(self._log, self._seq)) as candidates:
                async for seq, id in candidates:
                    ids.add(id)
                    if seq >= newest:
                        break
        for id in filter(subjects.is_name, ids):
            self._deleted.pop(id, None)
            if (found := await self._read(id)) and found.blobs:
                self._deleted[id] = found
        self._seq, self._in_use = newest, _BlobsOfUndeletedConversations(self._log)

    async def _read(self, conversation: str) -> _DeletedConversationBlobReferences | None:
        """Read a deleted conversation. After pruning, its last event lists the spared blobs."""
        state, names, count = ConversationState(conversation), BlobReferences(), 0
        async with aclosing(self._log.read(conversation)) as events:
            async for event in events:
                fold(state, event)
                names |= blobs_of_event(event).items()
                count += 1
        if not state.deleted:
            return None
        blobs = await BlobReferenceGraph(self._log.blobs).load_reachable(names)
        return _DeletedConversationBlobReferences(state.deleted[1], blobs, is_pruned=count == 1)

    async def _is_in_use(self, name: str) -> bool:
        in_use = self._in_use
        if name not in in_use.blobs:
            names, seq = BlobReferences(), in_use.seq
            async with aclosing(self._log.read(None, seq)) as events:
                async for event in events:
                    seq = event.seq
                    if event.conversation_id not in self._deleted:
                        names |= blobs_of_event(event).items()
            in_use.blobs |= await in_use.graph.load_reachable(names)
            in_use.seq = seq
        return name in in_use.blobs
