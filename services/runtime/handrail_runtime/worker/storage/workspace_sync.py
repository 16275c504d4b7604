"""Finds, records and restores one conversation's files on this host.

The user's own folder is used for as long as the runtime that has the work can see it. Otherwise the
conversation moves permanently to a copy, which is restored from its last checkpoint. Only a rewind
restores files into a user's folder.
"""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from handrail_bus.worker.session import ConversationSession
from handrail_runtime.backends import path_in_sandbox
from handrail_runtime.worker.attribution.attributor import ChangeAttributor
from handrail_runtime.worker.attribution.evidence import attribute, summarize
from handrail_runtime.worker.storage.host_storage import HostStorage
from handrail_schemas import tools
from handrail_schemas.errors import one_line
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import Call, Checkpoint, Place, Restored
from handrail_schemas.events.payloads.runtime import ChangedBy
from handrail_schemas.events.snapshots import describe
from handrail_schemas.fold.due_work import PrepareSandbox, due
from handrail_schemas.fold.state import Action
from handrail_schemas.formats.json_values import new_id
from handrail_workspace.changesets.atomic.transaction import recover_all
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointFilter
from handrail_workspace.checkpoints.store import CheckpointError
from handrail_workspace.checkpoints.tracker import collapse_ignored_folders, left_out_sample
from handrail_workspace.checkpoints.transfer import SnapshotChain, in_thread
from handrail_workspace.host_checks import (
    InvalidWorkspaceError,
    check_workspace,
    folder_id,
    is_same_inode,
)

NAMED_CALLS = 10
_INTERVENTIONS = ("message", "resume", "restored", "takeover", "release", "rewind")


class WorkspaceChanged(InvalidWorkspaceError):
    """The workspace's path stopped leading to the same folder in the middle of a run."""


class WorkspaceSync:
    """Keeps one conversation's files on this host in step with the checkpoints on its log."""

    def __init__(
        self,
        session: ConversationSession,
        disk: HostStorage,
        data: Path,
        roots: Sequence[Path] | None,
        may_move: bool,
    ) -> None:
        """If the folder is gone, the work moves to a copy with `may_move`, and fails without."""
        self._session, self._files = session, session.state.files
        self._disk, self._data, self._roots, self._may_move = disk, data, roots, may_move
        self._folder: Path | None = None
        self._chain: SnapshotChain = []
        self._surveyed = False
        self._checkpoint_filter: CheckpointFilter | None = None
        """The filter that the last checkpoint was made with."""
        self._identity = ""
        """The id of the user's folder, kept from when it was found until a person steps in."""
        self._had_portal = False
        self._known_attributor: ChangeAttributor | None = None
        self._restoring: tuple[str, asyncio.Task[tuple[str, dict[str, str]]]] | None = None

    def see(self, event: Event) -> None:
        if event.kind in _INTERVENTIONS and event.actor != "agent":
            self._folder, self._surveyed = None, False  # a person may have changed the files
            if event.kind != "message":
                self._identity = ""
        if self._is_between_turns:
            self._identity = ""
        if event.kind == "restored":
            self._restoring = None
        elif event.kind == "opened":
            self._had_portal = True
        elif event.kind in ("checkpoint", "started"):
            self._recall_identity()

    @property
    def sandbox_name(self) -> str:
        """Each copy of the workspace has a sandbox of its own."""
        parts = self._session.tenant, self._session.state.id, self._files.copy_id
        return ".".join(filter(None, parts))

    @property
    def located(self) -> bool:
        return self._folder is not None

    @property
    def reachable(self) -> bool:
        """Whether the files are on this host, with no need to restore them."""
        return self.here is not None

    @property
    def here(self) -> Path | None:
        with suppress(InvalidWorkspaceError):
            return self._find()
        return None

    @property
    def is_where_last_recorded(self) -> bool:
        last, folder = self._files.checkpoint, self.here
        return bool(last and folder and (self.in_a_copy or last.folder_id == folder_id(folder)))

    @property
    def in_a_copy(self) -> bool:
        shares = self._session.state.shares
        return bool(self._files.copy_id or (shares and shares.copy_id))

    async def patch(self, old: str, new: str) -> bytes:
        folder = self._folder or Path(self._session.settings.workspace)
        return await self._disk.patch(folder, old, new)

    async def folder(self) -> Path:
        """Return the workspace's folder on this host, restoring it first if necessary."""
        if self._folder and Path(os.path.realpath(self._folder)) != self._folder:
            self._folder = None  # a link has taken its place, and may lead out of the roots
        if self._folder and not self._folder.is_dir():
            self._folder = None
        self._check_identity()
        while self._folder is None:
            self._folder = self._find()
            if self._folder is None:
                await self._restore()
        if not (self._identity or self.in_a_copy or self._is_between_turns):
            self._identity = folder_id(self._folder)
        return self._folder

    def changed(self, checkpoint_filter: CheckpointFilter) -> bool:
        """Whether a new checkpoint is needed. The check costs microseconds."""
        if not self._enabled:
            return False
        if self._folder is None or not self._has_latest:
            return True
        return self._disk.tracker(self._folder, checkpoint_filter).differs_from(self._chain)

    async def record_outside_changes(self, checkpoint_filter: CheckpointFilter) -> None:
        """Record others' changes before an action, so that they are not attributed to it."""
        if not self._enabled:
            return
        folder = await self.folder()
        if listener := self._disk.tracker(folder, checkpoint_filter).listen():
            self._attributor(folder).expect_action(listener)
        if not self._surveyed or (not self._files.problem and self.changed(checkpoint_filter)):
            await self.save(checkpoint_filter)

    @contextmanager
    def watching(self, action: Action, tool: tools.Tool) -> Iterator[None]:
        """Gathers the evidence of who changes which file while the action runs."""
        may_write = tool.sandboxed or isinstance(tool, tools.Delegate | tools.UserFunctionTool)
        if not (self._enabled and may_write and (folder := self._folder or self.here)):
            yield
            return
        with (attributor := self._attributor(folder)).watching(action, tool):
            yield
        jobs = attributor.jobs()
        if self._checkpoint_filter and not self.changed(self._checkpoint_filter):
            attributor.account_for(jobs)
        if jobs or attributor.has_hidden_jobs():
            self._disk.watch_jobs(self._session.state.id)

    def note_job(self) -> None:
        """Note that a process, such as a portal's editor, was left running in the sandbox."""
        if self._enabled and (folder := self._folder or self.here):
            self._attributor(folder).note_job()
            self._disk.watch_jobs(self._session.state.id)

    async def save_before_finish(self, checkpoint_filter: CheckpointFilter) -> None:
        """Before finishing, record what a job in the background has written."""
        self._check_identity()
        if self._folder and self._surveyed and self.changed(checkpoint_filter):
            await self.save(checkpoint_filter, last=True)

    async def save(
        self,
        checkpoint_filter: CheckpointFilter,
        last: bool = False,
        changed_by: ChangedBy | None = None,
    ) -> None:
        """Record a checkpoint. With `changed_by`, the caller vouches for who made the changes."""
        folder, files = await self.folder(), self._files
        if not self._surveyed:
            await in_thread(recover_all, self._data)
        attributor = self._attributor(folder)
        jobs = attributor.jobs()
        checkpoint = await self.pending(checkpoint_filter, thorough=last and bool(files.problem))
        if changed_by:
            checkpoint = checkpoint.model_copy(
                update={"changed_by": changed_by, "changed_by_path": {}}
            )
        news = checkpoint.problem != files.problem
        if checkpoint.snapshot:
            elsewhere = files.checkpoint and files.checkpoint.folder_id != checkpoint.folder_id
            replaced = bool(elsewhere and checkpoint.folder_id)
            news = news or replaced or checkpoint.snapshot != files.snapshot
        if news or files.saving:
            blobs = [checkpoint.snapshot] if checkpoint.snapshot else []
            await self._session.append(checkpoint, f"checkpoint:{new_id()}", blobs=blobs)
        if checkpoint.snapshot and self._has_latest:
            attributor.account_for(jobs)
        self._surveyed, self._checkpoint_filter = folder == self._folder, checkpoint_filter

    async def pending(
        self, checkpoint_filter: CheckpointFilter, thorough: bool = False
    ) -> Checkpoint:
        """Store a snapshot of the files as they are now. Returns its event, without appending."""
        folder, state, files = await self.folder(), self._session.state, self._files
        checkpoint = Checkpoint(
            action_id=state.sandbox.last_started,
            snapshot=None,
            host=self._disk.id,
            copy_id=files.copy_id,
        )
        before, unsaved = files.snapshot, list(files.unsaved)
        recording = self._disk.tracker(folder, checkpoint_filter).snapshot(
            self._chain if self._has_latest else before, thorough or not self._surveyed
        )
        try:
            snapshot = await asyncio.shield(self._disk.begin(recording))
        except CheckpointError as error:
            return checkpoint.model_copy(update={"problem": one_line(str(error))})
        finally:
            self._check_identity()  # a folder that was going away must not be recorded as empty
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
        self, checkpoint_filter: Callable[[], Awaitable[CheckpointFilter]]
    ) -> str:
        """Record late changes, unless a worker is about to. Returns why that failed, if it did."""
        work = due(self._session.state, "runtime")
        if (work and not isinstance(work, PrepareSandbox)) or not self.has_late_changes():
            return ""
        await self.save(await checkpoint_filter(), last=True)
        return self._files.problem

    def _own_folder(self) -> Path | None:
        """Return the folder, if this host has it and has been recording it."""
        state = self._session.state
        if state.deleted or state.sandbox.host != self._disk.id or not self._files.snapshot:
            return None
        return self.here

    def _attributor(self, folder: Path) -> ChangeAttributor:
        if self._known_attributor is None or self._known_attributor.folder != folder:
            state, store = self._session.state, self._disk.store(folder)
            self._known_attributor = ChangeAttributor(
                state, folder, store, self._data, self.sandbox_name
            )
        return self._known_attributor

    async def _attribute(
        self, folder: Path, paths: set[str] | None, unsaved: list[Call]
    ) -> tuple[ChangedBy, dict[str, ChangedBy]]:
        if paths is None:
            return "unknown", {}
        if not paths:
            return "action" if unsaved else "outside", {}
        private = bool(self._files.copy_id) and not self._had_portal
        evidence = partial(self._attributor(folder).evidence, paths, unsaved, private)
        return await in_thread(lambda: summarize(attribute(paths, evidence())))

    def _recall_identity(self) -> None:
        """Take the folder's id from the last checkpoint, for a worker that joins in mid-run.

        A runtime that may move the work to a copy skips this, as its disk may have changed since.
        """
        last = None if self._files.problem else self._files.checkpoint
        if last and last.host == self._disk.id and not (self._may_move or self._is_between_turns):
            self._identity = last.folder_id

    def _check_identity(self) -> None:
        """In mid-run, the workspace's path must lead to the folder that the run began in."""
        if not self._identity or self.in_a_copy:
            return
        path = self._session.settings.workspace
        if is_same_inode(folder_id(Path(path)), self._identity):
            return
        if not os.path.isdir(path):
            raise WorkspaceChanged(
                f"The workspace {path} does not exist any more: it was deleted or moved while the "
                "agent was at work. Put it back, and resume."
            )
        try:
            check_workspace(path, self._data, self._roots)
        except InvalidWorkspaceError as error:  # resuming would not help
            raise WorkspaceChanged(str(error)) from None
        raise WorkspaceChanged(
            f"The workspace {path} was replaced by another folder while the agent was at work. "
            "Resume to go on in the folder that is there now."
        )

    @property
    def _is_between_turns(self) -> bool:
        return self._session.state.phase != "running" and not self._files.saving

    @property
    def _enabled(self) -> bool:
        return self._session.settings.checkpoints or bool(self._session.settings.upload)

    @property
    def _has_latest(self) -> bool:
        return bool(self._chain) and self._chain[-1].snapshot == self._files.snapshot

    def _find(self) -> Path | None:
        settings, files = self._session.settings, self._files
        if files.copy_id:
            copy = self._disk.copy(self._session.state.id, files.copy_id)
            return copy if copy.is_dir() else None
        if place := self._session.state.shares:
            return self._shared(place)
        if settings.upload:
            return None
        last = files.checkpoint if self._may_move else None
        try:
            folder = check_workspace(settings.workspace, self._data, self._roots)
        except InvalidWorkspaceError:
            if last is None:
                raise
            return None
        if last is None or last.folder_id == folder_id(folder):
            return folder
        # Another folder at the same path. On the same host, somebody has put it there on purpose.
        return folder if last.host == self._disk.id and os.listdir(folder) else None

    def _shared(self, place: Place) -> Path | None:
        if place.copy_id:
            copy = self._disk.copy(place.conversation, place.copy_id)
            return copy if copy.is_dir() else None
        with suppress(InvalidWorkspaceError):
            folder = check_workspace(self._session.settings.workspace, self._data, self._roots)
            return folder if place.folder_id in ("", folder_id(folder)) else None
        return None

    async def _restore(self) -> None:
        session, files = self._session, self._files
        if (snapshot := files.snapshot) is None:
            raise InvalidWorkspaceError(
                "The workspace is on another host, and it has no checkpoint."
            )
        if self._restoring is None or self._restoring[0] != snapshot:
            self._restoring = (
                snapshot,
                self._disk.begin(self._disk.restore(session.state.id, snapshot, files.first)),
            )
        try:
            copy_id, left_out = await asyncio.shield(self._restoring[1])
        except (CheckpointError, OSError) as error:
            self._restoring = None
            cause = one_line(getattr(error, "strerror", None) or str(error)).rstrip(".")
            raise CheckpointError(f"The workspace cannot be restored: {cause}.") from None
        copy, settings = self._disk.copy(session.state.id, copy_id), session.settings
        path = str(path_in_sandbox(settings.sandbox, settings.workspace, copy))
        restored = Restored(
            copy_id=copy_id,
            snapshot=snapshot,
            path=path,
            lost=[call.action_id for call in files.unsaved],
            note=self._note(path, left_out),
            host=self._disk.id,
        )
        if not await session.append(restored, f"restored:{copy_id}", blobs=[snapshot]):
            await asyncio.sleep(0.05)  # another runtime is at work, or a checkpoint came late

    def _note(self, path: str, left_out: dict[str, str]) -> str:
        files, said = self._files, []
        if self._session.state.sandbox.last_started:
            said.append(
                "The workspace was restored from its last checkpoint, as it was out of reach."
            )
        if files.unsaved:
            calls = "; ".join(map(_brief, files.unsaved[-NAMED_CALLS:]))
            earlier = ", and by earlier ones" if len(files.unsaved) > NAMED_CALLS else ""
            said.append(f"Any changes to files by these calls are gone{earlier}: {calls}.")
            said.append(
                "What they did outside the workspace stands. Check, and redo what is needed."
            )
        if (
            self._session.state.sandbox.last_started
            and self._session.state.sandbox.host != self._disk.id
        ):
            said.append("If a background job was running, what it wrote last may be gone.")
        if left_out := collapse_ignored_folders(left_out):
            lacking = describe(left_out_sample(left_out), len(left_out))
            said.append(f"This copy of the workspace lacks {lacking}.")
        if path != self._session.settings.workspace:
            said.append(f"The workspace is now at {path}.")
        return " ".join(said)


def _brief(call: Call) -> str:
    return f"{call.tool} {one_line(json.dumps(call.arguments, ensure_ascii=False), 200)}"
