"""One conversation's files on this host: finding them, recording them, and bringing them back.

The folder itself is used for as long as the runtime that has the work can see it. Otherwise the
work goes on in a copy, for good. Only a rewind puts anything back in a user's folder.
"""

import asyncio
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from handrail_bus.session import Session
from handrail_runtime.checkpoints.screen import Screen
from handrail_runtime.checkpoints.shipping import Chain
from handrail_runtime.checkpoints.store import CheckpointError
from handrail_runtime.checkpoints.tracker import collapsed, most_telling
from handrail_runtime.disk import Disk
from handrail_runtime.sandboxes import where_seen
from handrail_runtime.workspace import BadWorkspace, check_workspace, folder_id
from handrail_schemas.errors import one_line
from handrail_schemas.events import Event
from handrail_schemas.payloads import Call, Checkpoint, Place, Restored
from handrail_schemas.snapshots import describe
from handrail_schemas.values import new_id

NAMED_CALLS = 10
_UNSETTLING = ("message", "resume", "restored", "takeover", "release", "rewind")


class Custody:
    def __init__(
        self, session: Session, disk: Disk, data: Path, roots: Sequence[Path] | None, may_move: bool
    ) -> None:
        """Unless `may_move`, a folder that has gone is an error, and no reason to use a copy."""
        self._session, self._files = session, session.state.files
        self._disk, self._data, self._roots, self._may_move = disk, data, roots, may_move
        self._folder: Path | None = None
        self._chain: Chain = []
        self._surveyed = False
        self._restoring: tuple[str, asyncio.Task[tuple[str, dict[str, str]]]] | None = None

    def see(self, event: Event) -> None:
        if event.kind in _UNSETTLING and event.actor != "agent":
            self._folder, self._surveyed = None, False  # a person may have been at the files
        if event.kind == "restored":
            self._restoring = None

    @property
    def located(self) -> bool:
        return self._folder is not None

    @property
    def reachable(self) -> bool:
        """Whether the files are on this host, with no need to restore them."""
        return self.here is not None

    @property
    def here(self) -> Path | None:
        with suppress(BadWorkspace):
            return self._find()
        return None

    @property
    def in_a_copy(self) -> bool:
        shares = self._session.state.shares
        return bool(self._files.copy_id or (shares and shares.copy_id))

    async def patch(self, old: str, new: str) -> bytes:
        folder = self._folder or Path(self._session.settings.workspace)
        return await self._disk.patch(folder, old, new)

    async def revert(self, present: str, wanted: str) -> list[str]:
        """Gives the paths that changed."""
        reverting = self._disk.revert(await self.folder(), present, wanted)
        return await asyncio.shield(self._disk.begin(reverting))

    async def folder(self) -> Path:
        """Where the files are on this host, once they are."""
        if self._folder and Path(os.path.realpath(self._folder)) != self._folder:
            self._folder = None  # a link has taken its place, and may lead out of the roots
        while self._folder is None:
            self._folder = self._find()
            if self._folder is None:
                await self._restore()
        return self._folder

    def changed(self, screen: Screen) -> bool:
        """Whether a checkpoint is called for. It costs microseconds."""
        if not self._enabled:
            return False
        if self._folder is None or not self._has_latest:
            return True
        return self._disk.tracker(self._folder, screen).differs_from(self._chain)

    async def survey(self, screen: Screen) -> None:
        """Before the first action of a turn, record whatever changed while the agent was away."""
        if self._enabled and not self._surveyed:
            await self.save(screen)

    async def take_last_look(self, screen: Screen) -> None:
        """Before finishing, record what a job in the background has written."""
        if self._folder and self._surveyed and self.changed(screen):
            await self.save(screen, last=True)

    async def save(self, screen: Screen, last: bool = False) -> None:
        folder, state, files = await self.folder(), self._session.state, self._files
        checkpoint = Checkpoint(
            action_id=state.last_started, snapshot=None, host=self._disk.id, copy_id=files.copy_id
        )
        after = self._chain if self._has_latest else files.snapshot
        thorough = not self._surveyed or (last and bool(files.problem))
        recording = self._disk.tracker(folder, screen).snapshot(after, thorough)
        try:
            snapshot = await asyncio.shield(self._disk.begin(recording))
        except CheckpointError as error:
            checkpoint = checkpoint.model_copy(update={"problem": one_line(str(error))})
        else:
            self._chain = snapshot.chain
            checkpoint = checkpoint.model_copy(
                update={
                    "snapshot": snapshot.digest,
                    "folder_id": "" if files.copy_id else folder_id(folder),
                    "files": snapshot.files,
                    "left_out": snapshot.left_out,
                    "left_out_count": snapshot.left_out_count,
                }
            )
        news = checkpoint.problem != files.problem or checkpoint.snapshot not in (
            None,
            files.snapshot,
        )
        if news or files.saving:
            blobs = [checkpoint.snapshot] if checkpoint.snapshot else []
            await self._session.append(checkpoint, f"checkpoint:{new_id()}", blobs=blobs)
        self._surveyed = folder == self._folder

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
        except BadWorkspace:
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
        with suppress(BadWorkspace):
            folder = check_workspace(self._session.settings.workspace, self._data, self._roots)
            return folder if place.folder_id in ("", folder_id(folder)) else None
        return None

    async def _restore(self) -> None:
        session, files = self._session, self._files
        if (snapshot := files.snapshot) is None:
            raise BadWorkspace("The workspace is on another host, and it has no checkpoint.")
        if self._restoring is None or self._restoring[0] != snapshot:
            self._restoring = (
                snapshot,
                self._disk.begin(self._disk.restore(session.state.id, snapshot)),
            )
        try:
            copy_id, left_out = await asyncio.shield(self._restoring[1])
        except (CheckpointError, OSError) as error:
            self._restoring = None
            cause = one_line(getattr(error, "strerror", None) or str(error)).rstrip(".")
            raise CheckpointError(f"The workspace cannot be restored: {cause}.") from None
        copy, settings = self._disk.copy(session.state.id, copy_id), session.settings
        path = str(where_seen(settings.sandbox, settings.workspace, copy))
        restored = Restored(
            copy_id=copy_id,
            snapshot=snapshot,
            path=path,
            lost=[call.action_id for call in files.unsaved],
            note=self._note(path, left_out),
            host=self._disk.id,
        )
        if not await session.append(restored, f"restored:{copy_id}", blobs=[snapshot]):
            await asyncio.sleep(0.05)  # a rival is at work, or a checkpoint came late

    def _note(self, path: str, left_out: dict[str, str]) -> str:
        files, said = self._files, []
        if self._session.state.last_started:
            said.append(
                "The workspace was restored from its last checkpoint, as it was out of reach."
            )
        if files.unsaved:
            calls = "; ".join(map(_brief, files.unsaved[-NAMED_CALLS:]))
            earlier = ", and by earlier ones" * (len(files.unsaved) > NAMED_CALLS)
            said.append(f"Any changes to files by these calls are gone{earlier}: {calls}.")
            said.append(
                "What they did outside the workspace stands. Check, and redo what is needed."
            )
        if left_out := collapsed(left_out):
            lacking = describe(most_telling(left_out), len(left_out))
            said.append(f"This copy of the workspace lacks {lacking}.")
        if path != self._session.settings.workspace:
            said.append(f"The workspace is now at {path}.")
        return " ".join(said)


def _brief(call: Call) -> str:
    return f"{call.tool} {one_line(json.dumps(call.arguments, ensure_ascii=False), 200)}"
