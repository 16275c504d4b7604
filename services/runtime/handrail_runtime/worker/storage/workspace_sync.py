"""Records one conversation's files as checkpoints, with who made each change."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from handrail_bus.worker.session import WorkerConversationSession
from handrail_runtime.worker.attribution.attributor import FileChangeAttributor
from handrail_runtime.worker.attribution.evidence import attribute, summarize
from handrail_runtime.worker.storage.host_storage import HostWorkspaceStorage
from handrail_runtime.worker.storage.workspace_locator import WorkspaceLocator, may_change_files
from handrail_schemas import tools
from handrail_schemas.errors import one_line
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import CheckpointPayload, ModelReplyToolCallRecord
from handrail_schemas.events.payloads.runtime import ChangedBy
from handrail_schemas.fold.due_work import PrepareSandboxWork, due
from handrail_schemas.fold.state import ToolCallState
from handrail_schemas.formats.json_values import new_id
from handrail_workspace.changesets.atomic.transaction import recover_all
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from handrail_workspace.checkpoints.store import CheckpointError
from handrail_workspace.checkpoints.transfer import SnapshotChain, in_thread
from handrail_workspace.host_checks import (
    folder_id,
)


class WorkspaceCheckpointSynchronizer:
    """Keeps one conversation's files on this host in step with the checkpoints on its log."""

    def __init__(
        self,
        session: WorkerConversationSession,
        storage: HostWorkspaceStorage,
        data: Path,
        locator: WorkspaceLocator,
    ) -> None:
        self._session, self._files = session, session.state.files
        self._storage, self._data = storage, data
        self.locator = locator
        self._chain: SnapshotChain = []
        self._surveyed = False
        self._checkpoint_filter: CheckpointPathFilter | None = None
        """The filter that the last checkpoint was made with."""
        self._had_portal = False
        self._known_attributor: FileChangeAttributor | None = None

    def on_event(self, event: Event) -> None:
        self.locator.on_event(event)
        if may_change_files(event):
            self._surveyed = False
        elif event.kind == "opened":
            self._had_portal = True

    async def patch(self, old: str, new: str) -> bytes:
        folder = self.locator.cached or Path(self._session.settings.workspace)
        return await self._storage.patch(folder, old, new)

    def changed(self, checkpoint_filter: CheckpointPathFilter) -> bool:
        """Whether a new checkpoint is needed. The check costs microseconds."""
        if not self._enabled:
            return False
        if self.locator.cached is None or not self._has_latest:
            return True
        return self._storage.tracker(self.locator.cached, checkpoint_filter).differs_from(
            self._chain
        )

    async def record_outside_changes(self, checkpoint_filter: CheckpointPathFilter) -> None:
        """Record others' changes before an action, so that they are not attributed to it."""
        if not self._enabled:
            return
        folder = await self.locator.ensure_folder()
        if listener := self._storage.tracker(folder, checkpoint_filter).listen():
            self._attributor(folder).expect_action(listener)
        if not self._surveyed or (not self._files.problem and self.changed(checkpoint_filter)):
            await self.save(checkpoint_filter)

    @contextmanager
    def watching(self, action: ToolCallState, tool: tools.Tool) -> Iterator[None]:
        """Gathers the evidence of who changes which file while the action runs."""
        may_write = tool.sandboxed or isinstance(tool, tools.DelegateTool | tools.UserFunctionTool)
        if not (
            self._enabled
            and may_write
            and (folder := self.locator.cached or self.locator.existing_folder)
        ):
            yield
            return
        with (attributor := self._attributor(folder)).watching(action, tool):
            yield
        jobs = attributor.jobs()
        if self._checkpoint_filter and not self.changed(self._checkpoint_filter):
            attributor.account_for(jobs)
        if jobs or attributor.has_hidden_jobs():
            self._storage.watch_jobs(self._session.state.id)

    def note_job(self) -> None:
        """Note that a process, such as a portal's editor, was left running in the sandbox."""
        if self._enabled and (folder := self.locator.cached or self.locator.existing_folder):
            self._attributor(folder).note_job()
            self._storage.watch_jobs(self._session.state.id)

    async def save_before_finish(self, checkpoint_filter: CheckpointPathFilter) -> None:
        """Before finishing, record what a job in the background has written."""
        self.locator.check_identity()
        if self.locator.cached and self._surveyed and self.changed(checkpoint_filter):
            await self.save(checkpoint_filter, last=True)

    async def save(
        self,
        checkpoint_filter: CheckpointPathFilter,
        last: bool = False,
        changed_by: ChangedBy | None = None,
    ) -> None:
        """Record a checkpoint. With `changed_by`, the caller vouches for who made the changes."""
        folder, files = await self.locator.ensure_folder(), self._files
        if not self._surveyed:
            await in_thread(recover_all, self._data)
        attributor = self._attributor(folder)
        jobs = attributor.jobs()
        checkpoint = await self.pending(checkpoint_filter, thorough=last and bool(files.problem))
        if changed_by:
            checkpoint = checkpoint.model_copy(
                update={"changed_by": changed_by, "changed_by_path": {}}
            )
        has_changed = checkpoint.problem != files.problem
        if checkpoint.snapshot:
            elsewhere = files.checkpoint and files.checkpoint.folder_id != checkpoint.folder_id
            replaced = bool(elsewhere and checkpoint.folder_id)
            has_changed = has_changed or replaced or checkpoint.snapshot != files.snapshot
        if has_changed or files.saving:
            blobs = [checkpoint.snapshot] if checkpoint.snapshot else []
            await self._session.append(checkpoint, f"checkpoint:{new_id()}", blobs=blobs)
        if checkpoint.snapshot and self._has_latest:
            attributor.account_for(jobs)
        self._surveyed, self._checkpoint_filter = folder == self.locator.cached, checkpoint_filter

    async def pending(
        self, checkpoint_filter: CheckpointPathFilter, thorough: bool = False
    ) -> CheckpointPayload:
        """Store a snapshot of the files as they are now. Returns its event, without appending."""
        folder, state, files = await self.locator.ensure_folder(), self._session.state, self._files
        checkpoint = CheckpointPayload(
            action_id=state.sandbox.last_started,
            snapshot=None,
            host=self._storage.id,
            copy_id=files.copy_id,
        )
        before, unsaved = files.snapshot, list(files.unsaved)
        recording = self._storage.tracker(folder, checkpoint_filter).snapshot(
            self._chain if self._has_latest else before, thorough or not self._surveyed
        )
        try:
            snapshot = await asyncio.shield(self._storage.begin(recording))
        except CheckpointError as error:
            return checkpoint.model_copy(update={"problem": one_line(str(error))})
        finally:
            # A folder that was going away must not be recorded as empty.
            self.locator.check_identity()
        self._chain = snapshot.chain
        changed_by, exceptions = await self._attribute(folder, snapshot.changed, unsaved)
        return checkpoint.model_copy(
            update={
                "snapshot": snapshot.digest,
                "folder_id": "" if files.copy_id else folder_id(folder),
                "files": snapshot.files,
                "left_out": snapshot.left_out,
                "left_out_count": snapshot.left_out_count,
                "changed_by": changed_by,
                "changed_by_path": exceptions,
            }
        )

    def may_have_jobs(self) -> bool:
        folder = self._own_folder()
        return bool(folder and self._attributor(folder).may_have_jobs())

    def has_late_changes(self) -> bool:
        """Whether a job or a portal may have changed a file since the last checkpoint.

        What a user does in their own folder while the agent is idle is left for the next turn.
        """
        if (folder := self._own_folder()) is None:
            return False
        attributor = self._attributor(folder)
        jobs = attributor.jobs()
        if self._checkpoint_filter and self._surveyed and not self.changed(self._checkpoint_filter):
            attributor.account_for(jobs)
            return False
        return bool(self._files.copy_id) or attributor.jobs_ran()

    async def save_late_changes(
        self, checkpoint_filter: Callable[[], Awaitable[CheckpointPathFilter]]
    ) -> str:
        """Record late changes, unless a worker is about to or the checkpoint would be void.

        Returns why that failed, if it did.
        """
        if self._session.state.why_files_cannot_be_recorded:
            return ""
        work = due(self._session.state, "runtime")
        if (work and not isinstance(work, PrepareSandboxWork)) or not self.has_late_changes():
            return ""
        await self.save(await checkpoint_filter(), last=True)
        return self._files.problem

    def _own_folder(self) -> Path | None:
        """Return the folder, if this host has it and has been recording it."""
        state = self._session.state
        if state.deleted or state.sandbox.host != self._storage.id or not self._files.snapshot:
            return None
        return self.locator.existing_folder

    def _attributor(self, folder: Path) -> FileChangeAttributor:
        if self._known_attributor is None or self._known_attributor.folder != folder:
            state, store = self._session.state, self._storage.store(folder)
            self._known_attributor = FileChangeAttributor(
                state, folder, store, self._data, self.locator.sandbox_name
            )
        return self._known_attributor

    async def _attribute(
        self, folder: Path, paths: set[str] | None, unsaved: list[ModelReplyToolCallRecord]
    ) -> tuple[ChangedBy, dict[str, ChangedBy]]:
        if paths is None:
            return "unknown", {}
        if not paths:
            return "action" if unsaved else "outside", {}
        private = bool(self._files.copy_id) and not self._had_portal
        evidence = partial(self._attributor(folder).evidence, paths, unsaved, private)
        return await in_thread(lambda: summarize(attribute(paths, evidence())))

    @property
    def _enabled(self) -> bool:
        return self._session.settings.checkpoints or bool(self._session.settings.upload)

    @property
    def _has_latest(self) -> bool:
        return bool(self._chain) and self._chain[-1].snapshot == self._files.snapshot
