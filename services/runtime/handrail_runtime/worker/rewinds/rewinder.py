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

from handrail_bus.worker.session import WorkerConversationSession
from handrail_common.retry import retry_while_unavailable
from handrail_core.conversations import ConversationStore
from handrail_core.history import inherited_history
from handrail_core.history.subagent_logs import descendants, shared_intervals
from handrail_runtime.worker.provisioner import SandboxProvisioner
from handrail_runtime.worker.storage.host_storage import HostWorkspaceStorage
from handrail_runtime.worker.storage.workspace_sync import WorkspaceCheckpointSynchronizer
from handrail_runtime.worker.supervisor_client import HostSandboxSupervisorClient
from handrail_schemas.errors import StateConflictError
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import RewindCompletedPayload, RewindRequestPayload
from handrail_schemas.fold import timeline
from handrail_schemas.fold.state import RewindInProgress
from handrail_schemas.rpc.rewinds import RewindFileChangesPreview
from handrail_workspace.changesets.atomic.transaction import (
    FileConflictError,
    FolderTransactionCommitMarker,
    transaction,
)
from handrail_workspace.changesets.authorship.intervals import (
    SpanBetweenCheckpoints,
    after_point,
    intervals,
    unrecorded_interval,
)
from handrail_workspace.changesets.authorship.path_history import FileAuthorshipTimeline, histories
from handrail_workspace.changesets.path_state import PathChange, same_state
from handrail_workspace.changesets.planner import (
    ChangesetTargetFolderReader,
    DiskFolderReader,
    SnapshotOrDiskPathStateReader,
)
from handrail_workspace.changesets.rewind_plan import OwnFileChangesRewindPlan, plan_undo
from handrail_workspace.changesets.snapshot_reader import SnapshotPathStates, SnapshotReader
from handrail_workspace.checkpoints import transfer
from handrail_workspace.checkpoints.store import CheckpointError, CheckpointGitTreeStore
from handrail_workspace.checkpoints.tracker import MAX_NAMED_PATHS
from handrail_workspace.checkpoints.transfer import in_thread


@dataclass(frozen=True)
class RewindOutcome:
    """What a rewind has done to the files."""

    summary: RewindFileChangesPreview
    changes: list[PathChange]


def undo_files(
    data: Path,
    store: CheckpointGitTreeStore,
    folder: Path,
    file_timeline: FileAuthorshipTimeline,
    span: tuple[str, str],
    request: RewindRequestPayload,
    marker: Path,
) -> RewindOutcome:
    """Undo the changes between two snapshots, unless the receipt exists already.

    It does blocking I/O.
    """
    with transaction(data, folder, "rewind") as current, SnapshotReader(store) as reader:
        if not marker.exists():
            plan = _plan(reader, file_timeline, span, lambda _: DiskFolderReader(folder), request)
            summary = plan.preview()
            if refusal := summary.refusal(request):
                raise FileConflictError(refusal)
            text = json.dumps([summary.model_dump(), [astuple(each) for each in plan.changes]])
            current.commit(plan.changes, reader.read, FolderTransactionCommitMarker(marker, text))
    listed, changes = json.loads(marker.read_text())
    return RewindOutcome(
        RewindFileChangesPreview(**listed), [PathChange.from_fields(*each) for each in changes]
    )


def changes_blob(store: CheckpointGitTreeStore, tree: str, changes: Sequence[PathChange]) -> bytes:
    """Build the content of `RewindCompletedPayload.changes` from the latest checkpoint's tree.

    It does blocking I/O.
    """
    with SnapshotReader(store) as reader:
        latest = reader.listing(tree)
    listed: dict[str, list[str]] = {"exact": [], "edited_since": []}
    for change in changes:
        exact = same_state(latest.get(change.path), change.after)
        listed["exact" if exact else "edited_since"].append(change.path)
    return json.dumps(listed).encode()


def preview_undo(
    store: CheckpointGitTreeStore,
    folder: Path | None,
    file_timeline: FileAuthorshipTimeline,
    span: tuple[str, str],
    request: RewindRequestPayload,
) -> RewindFileChangesPreview:
    """Preview an undo from the second snapshot, as a job may still be writing.

    It does blocking I/O.
    """

    def present(saved: SnapshotPathStates) -> ChangesetTargetFolderReader:
        return SnapshotOrDiskPathStateReader(saved, folder) if folder else saved

    with SnapshotReader(store) as reader:
        return _plan(reader, file_timeline, span, present, request).preview()


def _plan(
    reader: SnapshotReader,
    file_timeline: FileAuthorshipTimeline,
    span: tuple[str, str],
    present: Callable[[SnapshotPathStates], ChangesetTargetFolderReader],
    request: RewindRequestPayload,
) -> OwnFileChangesRewindPlan:
    """Plan an undo. `present` turns the latest snapshot's listing into the files to change."""
    then, now = (file_timeline.trees[snapshot] for snapshot in span)
    target, saved = reader.listing(then), reader.listing(now)
    found = histories(reader, file_timeline, target, saved)
    plan = plan_undo(reader, found, target, saved, present(saved), request)
    # A rewind never writes git's data, so it cannot bring back a repository that has gone.
    plan.unprotected |= reader.repositories(then) - reader.repositories(now)
    return plan


@dataclass
class ConversationRewinder:
    """Carries out or previews a rewind of one conversation."""

    session: WorkerConversationSession
    data: Path
    supervisor: HostSandboxSupervisorClient
    storage: HostWorkspaceStorage
    workspace_sync: WorkspaceCheckpointSynchronizer
    provisioner: SandboxProvisioner

    async def rewind(self, request: RewindInProgress) -> None:
        session = self.session
        point = timeline.find_point(await self._events(), request.rewind.to)
        rewound = RewindCompletedPayload(rewind=request.event_id, **point.snapshot_fields)
        marker = self.data / "applied" / f"{session.tenant}.{session.state.id}.{request.event_id}"
        if request.rewind.files:
            await self._end_sandboxes()
            undoing = self.storage.begin(self._undo(point, request.rewind, marker))
            summary, blob = await asyncio.shield(undoing)
            rewound = rewound.model_copy(
                update={
                    "files": summary.restored.paths[:MAX_NAMED_PATHS],
                    "file_count": summary.restored.count,
                    "kept": summary.kept.paths[:MAX_NAMED_PATHS],
                    "kept_count": summary.kept.count,
                    "unprotected": summary.unprotected.paths[:MAX_NAMED_PATHS],
                    "unprotected_count": summary.unprotected.count,
                    "changes": blob,
                }
            )
        blobs = [rewound.changes] if rewound.changes else []
        try:
            await session.append(rewound, f"rewound:{request.event_id}", blobs=blobs)
        finally:
            if session.state.rewinding != request:
                marker.unlink(missing_ok=True)

    async def preview(self, request: RewindRequestPayload) -> RewindFileChangesPreview:
        """Say what a rewind would do, without changing a file or appending an event."""
        state, folder = self.session.state, self.workspace_sync.locator.existing_folder
        point = timeline.find_point(events := await self._events(), request.to)
        if not (request.files and (latest := state.files.snapshot)):
            return RewindFileChangesPreview()
        found = intervals(events)
        if folder:
            now = await self.workspace_sync.pending(await self.provisioner.checkpoint_filter())
            if now.snapshot is None:
                raise CheckpointError(f"The present files cannot be saved: {now.problem}.")
            found.append(unrecorded_interval(found, state, latest, now))
            latest = now.snapshot
        with closing(self.storage.store(folder or Path(self.session.settings.workspace))) as store:
            file_timeline = await self._record(store, found, point, latest)
            span = point.snapshot, latest
            return await in_thread(preview_undo, store, folder, file_timeline, span, request)

    async def _undo(
        self, point: timeline.ConversationStateAtEvent, request: RewindRequestPayload, marker: Path
    ) -> tuple[RewindFileChangesPreview, str]:
        """Undo the changes.

        Returns a summary, and the blob for `RewindCompletedPayload.changes`.
        """
        files, blobs = self.session.state.files, self.session.log.blobs
        folder, checkpoint_filter = (
            await self.workspace_sync.locator.ensure_folder(),
            await self.provisioner.checkpoint_filter(),
        )
        await self.workspace_sync.save(checkpoint_filter, last=True)
        if why := self.session.state.why_files_cannot_be_recorded:
            raise CheckpointError(f"Nothing was rewound, because {why}.")
        if not files.snapshot or (files.problem and not marker.exists()):
            raise CheckpointError(
                f"Nothing was rewound, as the present files cannot be saved: {files.problem}."
            )
        with closing(self.storage.store(folder)) as store:
            span = point.snapshot, files.snapshot
            file_timeline = await self._record(
                store, intervals(await self._events()), point, files.snapshot
            )
            done = await in_thread(
                undo_files, self.data, store, folder, file_timeline, span, request, marker
            )
            await self.workspace_sync.save(await self.provisioner.checkpoint_filter(), last=True)
            tree = transfer.tree_of(
                await retry_while_unavailable(transfer.fetch_snapshot, store, blobs, files.snapshot)
            )
            blob = await in_thread(changes_blob, store, tree, done.changes)
        return done.summary, await retry_while_unavailable(blobs.put, blob)

    async def _record(
        self,
        store: CheckpointGitTreeStore,
        found: Sequence[SpanBetweenCheckpoints],
        point: timeline.ConversationStateAtEvent,
        latest: str,
    ) -> FileAuthorshipTimeline:
        log, seq = self.session.log, point.events[-1].seq
        family = await descendants(ConversationStore(log), self.session.state)
        own = after_point(found, point)
        file_timeline = FileAuthorshipTimeline(own, shared_intervals(family, seq))
        await retry_while_unavailable(file_timeline.fetch, store, log.blobs, point.snapshot, latest)
        return file_timeline

    async def _end_sandboxes(self) -> None:
        family = await descendants(ConversationStore(self.session.log), self.session.state)
        for child, _events in family:
            if child.claimed:
                raise StateConflictError(
                    f"Nothing was rewound, as the sub-agent {child.id} is at work."
                )
        await self.provisioner.end_sandbox()
        for child, _events in family:
            await self.supervisor.discard(f"{self.session.tenant}.{child.id}")

    async def _events(self) -> list[Event]:
        return await inherited_history.counted_events(
            ConversationStore(self.session.log), self.session.state.id
        )
