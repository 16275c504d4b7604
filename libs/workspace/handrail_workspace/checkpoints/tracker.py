"""Records and uploads one folder's snapshots, for all the conversations that work there."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from handrail_common.blob_protocols import BlobStoreProtocol
from handrail_common.retry import retry_while_unavailable
from handrail_schemas.errors import HandrailError, ServiceUnavailableError
from handrail_schemas.events.snapshots import IGNORED
from handrail_schemas.formats.json_values import well_formed
from handrail_workspace.checkpoints import transfer
from handrail_workspace.checkpoints.errors import (
    CheckpointDiskFullError,
    CheckpointError,
    GitCommandFailedError,
)
from handrail_workspace.checkpoints.layout import FILES
from handrail_workspace.checkpoints.record.recorder import FolderSnapshotRecorder
from handrail_workspace.checkpoints.transfer import (
    SnapshotChain,
    SnapshotMissingError,
    in_thread,
    tree_of,
)
from handrail_workspace.checkpoints.versions import SnapshotFileVersionReader

LATEST = "latest"
MAX_NAMED_PATHS = 20
UPLOAD_TIMEOUT_SECONDS = 30
BACKOFF_FACTOR = 20  # After a failure, wait this many times as long as the attempt took.


@dataclass(frozen=True)
class StoredSnapshot:
    """A snapshot that has been uploaded, with a summary of what changed and was left out."""

    chain: SnapshotChain
    files: list[str]
    left_out: dict[str, str]
    left_out_count: int
    changed: set[str] | None
    """All paths that differ from the snapshot before. None if that one cannot be read."""

    @property
    def digest(self) -> str:
        return self.chain[-1].snapshot


class WorkspaceCheckpointUploader:
    """Takes the snapshots of one folder, one at a time, and backs off after a failure."""

    def __init__(self, recorder: FolderSnapshotRecorder, blobs: BlobStoreProtocol) -> None:
        self.store = recorder.store
        self.listen = recorder.listen
        self._recorder = recorder
        self._blobs = blobs
        self._lock = asyncio.Lock()
        self._latest: str | None = None
        self._failure: tuple[float, str] = 0, ""

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    def differs_from(self, chain: SnapshotChain) -> bool:
        """Answers without scanning the folder. False is certain, as far as a watcher can see."""
        same = chain and not self.busy and self._recorder.tree == tree_of(chain)
        return not same or self._recorder.may_have_changed()

    async def snapshot(
        self, after: SnapshotChain | str | None, thorough: bool = False
    ) -> StoredSnapshot:
        """Records the folder and uploads it. Stop this with `close`, never by cancelling it."""
        async with self._lock:
            began, (until, problem) = time.monotonic(), self._failure
            if began < until and not thorough:
                raise CheckpointError(problem)
            packs = self.store.packs()
            try:
                try:
                    return await self._snapshot(after, thorough)
                except (
                    GitCommandFailedError
                ):  # a power cut can damage the store, which is only a cache
                    await in_thread(self.store.discard)
                    self._recorder.tree = None
                    last = after[-1].snapshot if after and isinstance(after, list) else after
                    return await self._snapshot(last, thorough)
            except (HandrailError, OSError) as error:
                if isinstance(error, CheckpointDiskFullError | GitCommandFailedError | OSError):
                    self._give_space_back(packs)
                problem = well_formed(getattr(error, "strerror", None) or str(error)).rstrip(".")
                rest = 0 if isinstance(error, ServiceUnavailableError) else time.monotonic() - began
                self._failure = time.monotonic() + rest * BACKOFF_FACTOR, problem
                raise CheckpointError(problem) from error

    async def record_tree(self) -> str:
        """Records the folder as a tree without uploading it. This must not be cancelled."""
        async with self._lock:
            return await in_thread(self._recorder.record)

    async def close(self) -> None:
        self.store.close()
        await in_thread(self._recorder.close)
        if self._latest:
            with suppress(OSError):
                self.store.write_file(LATEST, self._latest.encode())

    def _give_space_back(self, packs_before: set[Path]) -> None:
        """Delete what a failed attempt wrote, which may be what filled the disk."""
        self._recorder.tree = None
        for path in self.store.packs() - packs_before:
            with suppress(OSError):
                path.unlink()

    async def _snapshot(self, after: SnapshotChain | str | None, thorough: bool) -> StoredSnapshot:
        tree = await in_thread(self._recorder.record, thorough)

        async def upload() -> tuple[SnapshotChain, SnapshotChain]:
            before = after if after and isinstance(after, list) else await self._chain(after)
            return before, await transfer.upload_snapshot(
                self.store, self._blobs, before, tree, self._recorder.ignores.outer_rules
            )

        before, chain = await retry_while_unavailable(upload, timeout=UPLOAD_TIMEOUT_SECONDS)
        self._latest, files = chain[-1].snapshot, []
        changed = None if after and not before else set[str]()
        if after and before and tree_of(before) != tree:
            changes = await in_thread(self.store.differences, tree_of(before), tree)
            changed = await in_thread(SnapshotFileVersionReader(self.store).changed_paths, changes)
            inside = [each.place for each in changes if each.place.startswith(f"{FILES}/")]
            files = [
                well_formed(tree_path.partition("/")[2]) for tree_path in inside[:MAX_NAMED_PATHS]
            ]
        left_out = collapse_ignored_folders(self._recorder.left_out)
        return StoredSnapshot(chain, files, left_out_sample(left_out), len(left_out), changed)

    async def _chain(self, snapshot: SnapshotChain | str | None) -> SnapshotChain:
        """Fetches the chain to build on. A new conversation uses the folder's latest snapshot."""
        with suppress(SnapshotMissingError, FileNotFoundError):
            named = snapshot or self._latest or (self.store.folder / LATEST).read_text()
            if named and (snapshot or await self._blobs.protect(str(named))):
                return await transfer.fetch_snapshot(self.store, self._blobs, str(named))
        return []


def collapse_ignored_folders(left_out: dict[str, str]) -> dict[str, str]:
    """Lists a folder that ignores all its contents, as a virtual environment does, only once."""
    whole = {path.rpartition("/")[0] for path in left_out if path.endswith("/.gitignore")}
    ancestors = {path: path.rpartition("/")[0] for path in left_out}
    return {
        ancestors[path] if ancestors[path] in whole else path: why for path, why in left_out.items()
    }


def left_out_sample(left_out: dict[str, str]) -> dict[str, str]:
    paths = sorted(left_out, key=lambda path: (left_out[path] == IGNORED, path.count("/"), path))
    return {well_formed(path)[:300]: left_out[path] for path in paths[:MAX_NAMED_PATHS]}
