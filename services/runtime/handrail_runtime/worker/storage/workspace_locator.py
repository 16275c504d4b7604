"""Finds the folder that holds one conversation's files on this host.

The user's own folder is used for as long as the runtime that has the work can see it. Otherwise the
conversation moves permanently to a copy, which is restored from its last checkpoint. Only a rewind
restores files into a user's folder.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from handrail_bus.worker.session import WorkerConversationSession
from handrail_runtime.worker.storage.host_storage import HostWorkspaceStorage
from handrail_runtime.worker.storage.workspace_restorer import WorkspaceRestorer
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import SubagentSharedWorkspaceLocation
from handrail_workspace.host_checks import (
    InvalidWorkspaceError,
    check_workspace,
    folder_id,
    is_same_inode,
)

_INTERVENTIONS = ("message", "resume", "restored", "takeover", "release", "rewind")


class WorkspaceReplacedError(InvalidWorkspaceError):
    """The workspace's path stopped leading to the same folder in the middle of a run."""


def may_change_files(event: Event) -> bool:
    """Whether a person may have changed the files, or the folder itself, before this event."""
    return event.kind in _INTERVENTIONS and event.actor != "agent"


class WorkspaceLocator:
    """Finds a conversation's folder, and checks that it stays the same one during a run."""

    def __init__(
        self,
        session: WorkerConversationSession,
        storage: HostWorkspaceStorage,
        data: Path,
        roots: Sequence[Path] | None,
        may_move: bool,
    ) -> None:
        """If the folder is gone, the work moves to a copy with `may_move`, and fails without."""
        self._session, self._files = session, session.state.files
        self._storage, self._data, self._roots, self._may_move = storage, data, roots, may_move
        self._restorer = WorkspaceRestorer(session, storage)
        self.cached: Path | None = None
        """What `folder` last returned, unless a person has stepped in since."""
        self._identity = ""
        """The id of the user's folder, kept from when it was found until a person steps in."""

    def on_event(self, event: Event) -> None:
        self._restorer.on_event(event)
        if may_change_files(event):
            self.cached = None
            if event.kind != "message":
                self._identity = ""
        if self._is_between_turns:
            self._identity = ""
        if event.kind in ("checkpoint", "started"):
            self._recall_identity()

    @property
    def sandbox_name(self) -> str:
        """Each copy of the workspace has a sandbox of its own."""
        parts = self._session.tenant, self._session.state.id, self._files.copy_id
        return ".".join(filter(None, parts))

    @property
    def located(self) -> bool:
        return self.cached is not None

    @property
    def reachable(self) -> bool:
        """Whether the files are on this host, with no need to restore them."""
        return self.existing_folder is not None

    @property
    def existing_folder(self) -> Path | None:
        with suppress(InvalidWorkspaceError):
            return self._find()
        return None

    @property
    def is_where_last_recorded(self) -> bool:
        last, folder = self._files.checkpoint, self.existing_folder
        return bool(last and folder and (self.in_a_copy or last.folder_id == folder_id(folder)))

    @property
    def in_a_copy(self) -> bool:
        shares = self._session.state.shares
        return bool(self._files.copy_id or (shares and shares.copy_id))

    async def ensure_folder(self) -> Path:
        """Return the workspace's folder on this host, restoring it first if necessary."""
        if self.cached and Path(os.path.realpath(self.cached)) != self.cached:
            self.cached = None  # a link has taken its place, and may lead out of the roots
        if self.cached and not self.cached.is_dir():
            self.cached = None
        self.check_identity()
        while self.cached is None:
            self.cached = self._find()
            if self.cached is None:
                await self._restorer.restore()
        if not (self._identity or self.in_a_copy or self._is_between_turns):
            self._identity = folder_id(self.cached)
        return self.cached

    def _recall_identity(self) -> None:
        """Take the folder's id from the last checkpoint, for a worker that joins in mid-run.

        A runtime that may move the work to a copy skips this, as its disk may have changed since.
        """
        last = None if self._files.problem else self._files.checkpoint
        if (
            last
            and last.host == self._storage.id
            and not (self._may_move or self._is_between_turns)
        ):
            self._identity = last.folder_id

    def check_identity(self) -> None:
        """In mid-run, the workspace's path must lead to the folder that the run began in."""
        if not self._identity or self.in_a_copy:
            return
        path = self._session.settings.workspace
        if is_same_inode(folder_id(Path(path)), self._identity):
            return
        if not os.path.isdir(path):
            raise WorkspaceReplacedError(
                f"The workspace {path} does not exist any more: it was deleted or moved while the "
                "agent was at work. Put it back, and resume."
            )
        try:
            check_workspace(path, self._data, self._roots)
        except InvalidWorkspaceError as error:  # resuming would not help
            raise WorkspaceReplacedError(str(error)) from None
        raise WorkspaceReplacedError(
            f"The workspace {path} was replaced by another folder while the agent was at work. "
            "Resume to go on in the folder that is there now."
        )

    @property
    def _is_between_turns(self) -> bool:
        return self._session.state.phase != "running" and not self._files.saving

    def _find(self) -> Path | None:
        settings, files = self._session.settings, self._files
        if files.copy_id:
            copy = self._storage.copy(self._session.state.id, files.copy_id)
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
        return folder if last.host == self._storage.id and os.listdir(folder) else None

    def _shared(self, place: SubagentSharedWorkspaceLocation) -> Path | None:
        if place.copy_id:
            copy = self._storage.copy(place.conversation, place.copy_id)
            return copy if copy.is_dir() else None
        with suppress(InvalidWorkspaceError):
            folder = check_workspace(self._session.settings.workspace, self._data, self._roots)
            return folder if place.folder_id in ("", folder_id(folder)) else None
        return None
