"""Undoes a conversation's changes to its files, or previews doing so.

The present files get a checkpoint before any is touched, and either all of them change or none. The
sandboxes are ended first, so that no job keeps writing. The transaction leaves a receipt, so a
runtime that takes over after a crash reports the rewind without making it a second time.
"""

import asyncio
import json
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import astuple, dataclass
from pathlib import Path

from handrail_bus import heritage
from handrail_bus.conversations import Conversations
from handrail_bus.session import Session
from handrail_runtime.changesets.attribution import Record, histories
from handrail_runtime.changesets.family import descendants, shared_intervals
from handrail_runtime.changesets.intervals import Interval, after_point, intervals, unrecorded
from handrail_runtime.changesets.planner import LiveFolder, Present, RecordedFolder
from handrail_runtime.changesets.snapshots import Listing, SnapshotReader
from handrail_runtime.changesets.states import Change, same
from handrail_runtime.changesets.transaction import Conflict, Receipt, transaction
from handrail_runtime.changesets.undo import UndoPlan, plan_undo
from handrail_runtime.checkpoints import shipping
from handrail_runtime.checkpoints.shipping import in_thread
from handrail_runtime.checkpoints.store import CheckpointError, Store
from handrail_runtime.checkpoints.tracker import NAMED
from handrail_runtime.custody import Custody
from handrail_runtime.disk import Disk
from handrail_runtime.outages import patiently
from handrail_runtime.quarters import Quarters
from handrail_runtime.supervisor.client import Supervisor
from handrail_schemas import timeline
from handrail_schemas.errors import Refused
from handrail_schemas.events import Event
from handrail_schemas.payloads import Rewind, Rewound
from handrail_schemas.rewinds import RewindPreview
from handrail_schemas.state import Rewinding


@dataclass(frozen=True)
class Outcome:
    """What a rewind has done to the files."""

    summary: RewindPreview
    changes: list[Change]


def undo_files(
    data: Path,
    store: Store,
    folder: Path,
    record: Record,
    span: tuple[str, str],
    asked: Rewind,
    receipt: Path,
) -> Outcome:
    """Undo the changes between two snapshots, unless the receipt exists already. This blocks."""
    with transaction(data, folder, "rewind") as current, SnapshotReader(store) as reader:
        if not receipt.exists():
            plan = _plan(reader, record, span, lambda _: LiveFolder(folder), asked)
            summary = plan.preview()
            if refusal := summary.refusal(asked):
                raise Conflict(refusal)
            text = json.dumps([summary.model_dump(), [astuple(each) for each in plan.changes]])
            current.commit(plan.changes, reader.read, Receipt(receipt, text))
    listed, changes = json.loads(receipt.read_text())
    return Outcome(RewindPreview(**listed), [Change.from_fields(*each) for each in changes])


def changes_blob(store: Store, tree: str, changes: Sequence[Change]) -> bytes:
    """Build the content of `Rewound.changes` from the latest checkpoint's tree. This blocks."""
    with SnapshotReader(store) as reader:
        latest = reader.listing(tree)
    listed: dict[str, list[str]] = {"exact": [], "edited_since": []}
    for change in changes:
        exact = same(latest.get(change.path), change.after)
        listed["exact" if exact else "edited_since"].append(change.path)
    return json.dumps(listed).encode()


def preview_undo(
    store: Store, folder: Path | None, record: Record, span: tuple[str, str], asked: Rewind
) -> RewindPreview:
    """Preview an undo from the second snapshot, as a job may still be writing. This blocks."""

    def present(saved: Listing) -> Present:
        return RecordedFolder(saved, folder) if folder else saved

    with SnapshotReader(store) as reader:
        return _plan(reader, record, span, present, asked).preview()


def _plan(
    reader: SnapshotReader,
    record: Record,
    span: tuple[str, str],
    present: Callable[[Listing], Present],
    asked: Rewind,
) -> UndoPlan:
    """Plan an undo. `present` turns the latest snapshot's listing into the files to change."""
    then, now = (record.trees[snapshot] for snapshot in span)
    target, saved = reader.listing(then), reader.listing(now)
    found = histories(reader, record, target, saved)
    plan = plan_undo(reader, found, target, saved, present(saved), asked)
    # A rewind never writes git's data, so it cannot bring back a repository that has gone.
    plan.unprotected |= reader.repositories(then) - reader.repositories(now)
    return plan


@dataclass
class Rewinder:
    """Carries out or previews a rewind of one conversation."""

    session: Session
    data: Path
    supervisor: Supervisor
    disk: Disk
    custody: Custody
    quarters: Quarters

    async def rewind(self, asked: Rewinding) -> None:
        session = self.session
        point = timeline.point(await self._events(), asked.rewind.to)
        rewound = Rewound(rewind=asked.event_id, **point.past)
        receipt = self.data / "applied" / f"{session.tenant}.{session.state.id}.{asked.event_id}"
        if asked.rewind.files:
            await self._end_sandboxes()
            undoing = self.disk.begin(self._undo(point, asked.rewind, receipt))
            summary, blob = await asyncio.shield(undoing)
            rewound = rewound.model_copy(
                update={
                    "files": summary.restored.paths[:NAMED],
                    "file_count": summary.restored.count,
                    "kept": summary.kept.paths[:NAMED],
                    "kept_count": summary.kept.count,
                    "unprotected": summary.unprotected.paths[:NAMED],
                    "unprotected_count": summary.unprotected.count,
                    "changes": blob,
                }
            )
        blobs = [rewound.changes] if rewound.changes else []
        try:
            await session.append(rewound, f"rewound:{asked.event_id}", blobs=blobs)
        finally:
            if session.state.rewinding != asked:
                receipt.unlink(missing_ok=True)

    async def preview(self, asked: Rewind) -> RewindPreview:
        """Say what a rewind would do, without changing a file or appending an event."""
        state, folder = self.session.state, self.custody.here
        point = timeline.point(events := await self._events(), asked.to)
        if not (asked.files and (latest := state.files.snapshot)):
            return RewindPreview()
        found = intervals(events)
        if folder:
            now = await self.custody.pending(await self.quarters.screen())
            if now.snapshot is None:
                raise CheckpointError(f"The present files cannot be saved: {now.problem}.")
            found.append(unrecorded(found, state, latest, now))
            latest = now.snapshot
        with closing(self.disk.store(folder or Path(self.session.settings.workspace))) as store:
            record = await self._record(store, found, point, latest)
            span = point.snapshot, latest
            return await in_thread(preview_undo, store, folder, record, span, asked)

    async def _undo(
        self, point: timeline.Point, asked: Rewind, receipt: Path
    ) -> tuple[RewindPreview, str]:
        """Undo the changes. Returns a summary, and the blob for `Rewound.changes`."""
        files, blobs = self.session.state.files, self.session.log.blobs
        folder, screen = await self.custody.folder(), await self.quarters.screen()
        await self.custody.save(screen, last=True)
        if not files.snapshot or (files.problem and not receipt.exists()):
            raise CheckpointError(
                f"Nothing was rewound, as the present files cannot be saved: {files.problem}."
            )
        with closing(self.disk.store(folder)) as store:
            span = point.snapshot, files.snapshot
            record = await self._record(
                store, intervals(await self._events()), point, files.snapshot
            )
            done = await in_thread(
                undo_files, self.data, store, folder, record, span, asked, receipt
            )
            await self.custody.save(await self.quarters.screen(), last=True)
            tree = shipping.tree_of(await patiently(shipping.fetch, store, blobs, files.snapshot))
            blob = await in_thread(changes_blob, store, tree, done.changes)
        return done.summary, await patiently(blobs.put, blob)

    async def _record(
        self, store: Store, found: Sequence[Interval], point: timeline.Point, latest: str
    ) -> Record:
        log, seq = self.session.log, point.events[-1].seq
        family = await descendants(Conversations(log), self.session.state)
        own = after_point(found, point)
        record = Record(own, shared_intervals(family, seq))
        await patiently(record.fetch, store, log.blobs, point.snapshot, latest)
        return record

    async def _end_sandboxes(self) -> None:
        family = await descendants(Conversations(self.session.log), self.session.state)
        for child, _events in family:
            if child.claimed:
                raise Refused(f"Nothing was rewound, as the sub-agent {child.id} is at work.")
        await self.quarters.vacate()
        for child, _events in family:
            await self.supervisor.discard(f"{self.session.tenant}.{child.id}")

    async def _events(self) -> list[Event]:
        return await heritage.counted(Conversations(self.session.log), self.session.state.id)
