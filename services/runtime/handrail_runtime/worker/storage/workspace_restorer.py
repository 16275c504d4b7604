"""Restores a conversation's last checkpoint into a new copy, and tells the model what is lost."""

import asyncio
import json

from handrail_bus.worker.session import WorkerConversationSession
from handrail_runtime.backends import path_in_sandbox
from handrail_runtime.worker.storage.host_storage import HostWorkspaceStorage
from handrail_schemas.errors import one_line
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import ModelReplyToolCallRecord, WorkspaceRestoredPayload
from handrail_schemas.events.snapshots import describe
from handrail_workspace.checkpoints.store import CheckpointError
from handrail_workspace.checkpoints.tracker import collapse_ignored_folders, left_out_sample
from handrail_workspace.host_checks import (
    InvalidWorkspaceError,
)

NAMED_CALLS = 10


class RestoreBlockedError(InvalidWorkspaceError):
    """The workspace needs restoring at a time when the fold would void `runtime.restored`."""


class WorkspaceRestorer:
    """Moves one conversation to a copy of its workspace on this host."""

    def __init__(self, session: WorkerConversationSession, storage: HostWorkspaceStorage) -> None:
        self._session, self._files, self._storage = session, session.state.files, storage
        self._restoring: tuple[str, asyncio.Task[tuple[str, dict[str, str]]]] | None = None

    def on_event(self, event: Event) -> None:
        if event.kind == "restored":
            self._restoring = None

    async def restore(self) -> None:
        """Make the copy and append `runtime.restored`. If that is void, the caller tries again."""
        session, files = self._session, self._files
        if why := session.state.why_files_cannot_be_recorded:
            raise RestoreBlockedError(
                f"The workspace is on another host, and cannot be restored here, because {why}."
            )
        if (snapshot := files.snapshot) is None:
            raise InvalidWorkspaceError(
                "The workspace is on another host, and it has no checkpoint."
            )
        if self._restoring is None or self._restoring[0] != snapshot:
            self._restoring = (
                snapshot,
                self._storage.begin(self._storage.restore(session.state.id, snapshot, files.first)),
            )
        try:
            copy_id, left_out = await asyncio.shield(self._restoring[1])
        except (CheckpointError, OSError) as error:
            self._restoring = None
            cause = one_line(getattr(error, "strerror", None) or str(error)).rstrip(".")
            raise CheckpointError(f"The workspace cannot be restored: {cause}.") from None
        copy, settings = self._storage.copy(session.state.id, copy_id), session.settings
        path = str(path_in_sandbox(settings.sandbox, settings.workspace, copy))
        restored = WorkspaceRestoredPayload(
            copy_id=copy_id,
            snapshot=snapshot,
            path=path,
            lost=[call.action_id for call in files.unsaved],
            note=self._note(path, left_out),
            host=self._storage.id,
        )
        if not await session.append(restored, f"restored:{copy_id}", blobs=[snapshot]):
            await asyncio.sleep(0.05)  # another runtime is at work, or a checkpoint came late

    def _note(self, path: str, left_out: dict[str, str]) -> str:
        files, warnings = self._files, []
        if self._session.state.sandbox.last_started:
            warnings.append(
                "The workspace was restored from its last checkpoint, as it was out of reach."
            )
        if files.unsaved:
            calls = "; ".join(map(_brief, files.unsaved[-NAMED_CALLS:]))
            earlier = ", and by earlier ones" if len(files.unsaved) > NAMED_CALLS else ""
            warnings.append(f"Any changes to files by these calls are gone{earlier}: {calls}.")
            warnings.append(
                "What they did outside the workspace stands. Check, and redo what is needed."
            )
        if (
            self._session.state.sandbox.last_started
            and self._session.state.sandbox.host != self._storage.id
        ):
            warnings.append("If a background job was running, what it wrote last may be gone.")
        if left_out := collapse_ignored_folders(left_out):
            lacking = describe(left_out_sample(left_out), len(left_out))
            warnings.append(f"This copy of the workspace lacks {lacking}.")
        if path != self._session.settings.workspace:
            warnings.append(f"The workspace is now at {path}.")
        return " ".join(warnings)


def _brief(call: ModelReplyToolCallRecord) -> str:
    return f"{call.tool} {one_line(json.dumps(call.arguments, ensure_ascii=False), 200)}"
