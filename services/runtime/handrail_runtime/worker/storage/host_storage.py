"""The workspace data on a runtime's own disk: copies, checkpoint stores and their trackers."""

import asyncio
import math
import os
import shutil
import subprocess
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import Self

from handrail_common.blob_protocols import BlobStoreProtocol
from handrail_common.logger import logger
from handrail_common.retry import retry_while_unavailable
from handrail_common.tasks import ShieldedAsyncioTaskGroup
from handrail_runtime.protocol import sandbox_folder, supervisor_folder
from handrail_runtime.worker.attribution.processes import SandboxProcessActivityProbe
from handrail_schemas.errors import HandrailError
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import COPY_KEEP_SECONDS
from handrail_workspace.checkpoints import changes, transfer
from handrail_workspace.checkpoints.checkout import checkout
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from handrail_workspace.checkpoints.left_out_paths import note_absent, restore_local_copies
from handrail_workspace.checkpoints.record.ignores import INHERITED
from handrail_workspace.checkpoints.record.recorder import FolderSnapshotRecorder
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore
from handrail_workspace.checkpoints.tracker import WorkspaceCheckpointUploader
from handrail_workspace.checkpoints.transfer import in_thread
from handrail_workspace.host_checks import store_folder
from handrail_workspace.watcher import InotifyWatcher, WorkspaceWatch

LOCAL_COPIES = "local-copies"
SWEEP_SECONDS = 60
TRACK_SECONDS = 600
STORE_KEEP_SECONDS = 30 * 86_400


class HostWorkspaceStorage:
    """Owns this host's workspace copies and checkpoint stores, and deletes the unused ones."""

    def __init__(
        self,
        data: Path,
        tenant: str,
        blobs: BlobStoreProtocol,
        find_git: Callable[[Path], str],
        idle_seconds: float,
    ) -> None:
        self.id = _identity(supervisor_folder(data) / "host")
        self._data, self._tenant, self._blobs, self._find_git = data, tenant, blobs, find_git
        self._copies = supervisor_folder(data) / "copies"
        self._keep_seconds = COPY_KEEP_SECONDS + idle_seconds  # a copy must outlast its sandbox
        self._watcher = InotifyWatcher()
        self._trackers: dict[tuple[Path, object], tuple[WorkspaceCheckpointUploader, float]] = {}
        self._background_tasks = ShieldedAsyncioTaskGroup()
        self.begin = self._background_tasks.begin
        self.watch_jobs: Callable[[str], None] = lambda _: None
        """Is called with each conversation that has jobs, so that their changes get recorded."""
        self.save_copy: Callable[[str], Awaitable[str]] | None = None
        """Records a conversation's copy before it is deleted. Returns why it could not."""

    async def __aenter__(self) -> Self:
        self.begin(self._keep_sweeping())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._background_tasks.__aexit__()
        for tracker, _used in self._trackers.values():
            await tracker.close()
        self._watcher.close()

    def copy(self, conversation: str, copy_id: str) -> Path:
        return self._copies / f"{self._tenant}.{conversation}.{copy_id}" / "files"

    def conversations_with_jobs(self) -> list[str]:
        folders = sandbox_folder(self._data, "").glob(f"{self._tenant}.*")
        found = (
            (folder.name.split(".")[1], SandboxProcessActivityProbe(folder)) for folder in folders
        )
        return [id for id, processes in found if processes.hidden or processes.jobs()]

    def tracker(
        self, folder: Path, checkpoint_filter: CheckpointPathFilter | None = None
    ) -> WorkspaceCheckpointUploader:
        key = folder, (checkpoint_filter or CheckpointPathFilter()).key
        if key in self._trackers:
            tracker = self._trackers[key][0]
        else:
            recorder = FolderSnapshotRecorder(
                folder,
                self.store(folder),
                self._data,
                WorkspaceWatch(self._watcher),
                checkpoint_filter,
            )
            tracker = WorkspaceCheckpointUploader(recorder, self._blobs)
        self._trackers[key] = tracker, time.monotonic()
        return tracker

    def store(self, folder: Path) -> CheckpointGitTreeStore:
        find_git = cache(partial(self._find_git, folder))
        if folder.is_relative_to(self._copies):
            store = CheckpointGitTreeStore(
                folder.with_name("store"), find_git, within=folder.parent
            )
        else:
            store = CheckpointGitTreeStore(store_folder(self._data, self._tenant, folder), find_git)
        _touch(store)
        return store

    async def restore(
        self, conversation: str, snapshot: str, first: str | None = None
    ) -> tuple[str, dict[str, str]]:
        """Restore a snapshot into a new copy. Returns the copy's id and the paths that it lacks.

        `first` is the snapshot from which the conversation's patch begins.
        """
        folder = self.copy(conversation, copy_id := new_id())
        store = self.store(folder)
        try:
            folder.parent.mkdir(parents=True)
            chain = await retry_while_unavailable(
                transfer.fetch_snapshot, store, self._blobs, snapshot
            )
            store.write_file(INHERITED, chain[-1].manifest.ignore.encode())
            tree = transfer.tree_of(chain)
            left_out = await in_thread(checkout, store, tree, folder)
            if (kept := self._local_copies_of(conversation)).is_dir():
                await in_thread(shutil.copytree, kept, store.local.folder, symlinks=True)
                whole = await in_thread(restore_local_copies, store, tree, folder)
                left_out = {path: why for path, why in left_out.items() if path not in whole}
            if left_out and first and first != snapshot:
                began = await retry_while_unavailable(
                    transfer.fetch_snapshot, store, self._blobs, first
                )
                await in_thread(note_absent, store, transfer.tree_of(began), left_out)
            return copy_id, left_out
        except (HandrailError, OSError):
            await self._remove_copy(folder.parent)  # half a copy may be what filled the disk
            raise
        finally:
            store.close()

    async def patch(self, folder: Path, old: str, new: str) -> bytes:
        """Return the diff between two snapshots. The store of `folder` probably has the older."""
        with closing(self.store(folder)) as store:
            return await in_thread(changes.patch, store, *await self._trees(store, old, new))

    async def _trees(self, store: CheckpointGitTreeStore, old: str, new: str) -> tuple[str, str]:
        chains = [
            await retry_while_unavailable(transfer.fetch_snapshot, store, self._blobs, each)
            for each in (old, new)
        ]
        return transfer.tree_of(chains[0]), transfer.tree_of(chains[1])

    async def sweep(self) -> None:
        for key, (tracker, used) in list(self._trackers.items()):
            _touch(tracker.store)
            unused = (
                self._trackers.get(key) == (tracker, used)
                and time.monotonic() - used > TRACK_SECONDS
            )
            if unused and not tracker.busy:
                del self._trackers[key]
                await tracker.close()
        await self._sweep_copies()
        plugins = self._copies.with_name("plugins") / self._tenant
        for kept in (self._data / "checkpoints", plugins, self._copies.with_name(LOCAL_COPIES)):
            await in_thread(_prune, kept, "", STORE_KEEP_SECONDS)

    async def _sweep_copies(self) -> None:
        """Record each unused copy, then delete it.

        A copy may hold an edit that was made in a portal while no runtime was watching.
        """
        for copy in list(self._copies.glob(f"{self._tenant}.*.*")):
            if not _is_unused(copy, "store", self._keep_seconds):
                continue
            conversation = copy.name.split(".")[1]
            if problem := await self.save_copy(conversation) if self.save_copy else "":
                logger.warning("kept a copy that could not be recorded", problem=problem)
                _touch(self.store(copy / "files"))
            else:
                await self._keep_local_copies(conversation, copy)
                await self._remove_copy(copy)
        await in_thread(_prune, self._copies, "", -math.inf, "*.gone")

    def _local_copies_of(self, conversation: str) -> Path:
        return self._copies.with_name(LOCAL_COPIES) / f"{self._tenant}.{conversation}.local"

    async def _keep_local_copies(self, conversation: str, copy: Path) -> None:
        """Keep the local copies, which are all that remains of ignored and secret-holding files."""
        own_copies, kept = (
            self.store(copy / "files").local.folder,
            self._local_copies_of(conversation),
        )
        if own_copies.is_dir():
            await in_thread(_prune, kept.parent, "", -math.inf, kept.name)
            with suppress(OSError):  # another worker of this host is sweeping too
                kept.parent.mkdir(mode=0o700, exist_ok=True)
                os.utime(own_copies.rename(kept))

    async def _remove_copy(self, copy: Path) -> None:
        for key in [key for key in self._trackers if key[0] == copy / "files"]:
            await self._trackers.pop(key)[0].close()
        await in_thread(_prune, self._copies, "", -math.inf, copy.name)

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            await self.sweep()


async def discard_copies(data: Path, tenant: str, conversations: Sequence[str]) -> None:
    for id in conversations:
        for name in ("copies", LOCAL_COPIES):
            parent = supervisor_folder(data) / name
            await in_thread(_prune, parent, "", -math.inf, f"{tenant}.{id}.*")


def _identity(path: Path) -> str:
    """Return this host's id, which the first process to ask creates."""
    with suppress(FileExistsError):
        path.symlink_to(new_id())
    return os.readlink(path)


def _touch(store: CheckpointGitTreeStore) -> None:
    with suppress(OSError):
        os.utime(store.folder)


def _is_unused(folder: Path, witness: str, seconds: float) -> bool:
    with suppress(OSError):
        used = folder / witness if (folder / witness).exists() else folder
        return used.stat().st_mtime < time.time() - seconds
    return False


def _prune(parent: Path, witness: str, seconds: float, pattern: str = "*") -> None:
    for folder in parent.glob(pattern):
        with suppress(OSError):
            if folder.suffix == ".gone" or _is_unused(folder, witness, seconds):
                # Rename first, so that a half-deleted copy is not taken for a whole one. The agent
                # may have made parts of it read-only.
                gone = folder.rename(parent / f"{new_id()}.gone")
                for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
                    subprocess.run([*command, gone], capture_output=True, env={"PATH": os.defpath})
