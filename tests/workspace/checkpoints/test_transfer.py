"""Tests of storing snapshots in the object store and fetching them again."""

import shutil
from random import Random

import pytest

from handrail_runtime.worker.storage.host_storage import HostWorkspaceStorage
from handrail_schemas.events.snapshots import EMPTY_TREE
from handrail_schemas.limits import MIB
from handrail_workspace.checkpoints import transfer
from handrail_workspace.checkpoints.checkout import checkout
from handrail_workspace.checkpoints.record.recorder import FolderSnapshotRecorder
from handrail_workspace.checkpoints.store import (
    CheckpointError,
    CheckpointGitBlobToWrite,
    CheckpointGitTreeStore,
)
from handrail_workspace.checkpoints.tracker import WorkspaceCheckpointUploader
from tests.support.folders import contents, git, write


class CountingBlobStore:
    def __init__(self, blobs):
        self.get, self.protect, self._put, self.stored = blobs.get, blobs.protect, blobs.put, 0

    async def put(self, data):
        self.stored += len(data)
        return await self._put(data)


async def restore_on_another_host(blobs, snapshot, folder):
    store = CheckpointGitTreeStore(folder.with_suffix(".git"), lambda: shutil.which("git"))
    checkout(store, transfer.tree_of(await transfer.fetch_snapshot(store, blobs, snapshot)), folder)
    return contents(folder)


async def test_only_changes_are_stored_and_the_chain_stays_short(
    log, workspace, recorder, tmp_path
):
    write(workspace, {"large": Random(0).randbytes(5 * MIB), "text": Random(1).randbytes(99_999)})
    tracker = WorkspaceCheckpointUploader(recorder, blobs := CountingBlobStore(log.blobs))
    snapshot, blobs.stored = await tracker.snapshot(None), 0
    (workspace / "large").rename(workspace / "moved")
    for n in range(35):
        with open(workspace / "text", "a") as file:
            file.write(f"{n}\n")
        snapshot = await tracker.snapshot(snapshot.chain)
    assert (blobs.stored < 35 * 2000, snapshot.files) == (True, ["text"])
    assert [link.manifest.number for link in snapshot.chain] == [0, 16, 32, 33, 34, 35]
    assert await restore_on_another_host(blobs, snapshot.digest, tmp_path / "other") == contents(
        workspace
    )


async def test_a_later_conversation_in_the_folder_stores_nothing_again(log, workspace, store, home):
    write(workspace, {"a": "1"})
    first = WorkspaceCheckpointUploader(FolderSnapshotRecorder(workspace, store, home), log.blobs)
    snapshot = await first.snapshot(None)
    await first.close()
    again = FolderSnapshotRecorder(
        workspace, CheckpointGitTreeStore(store.folder, store.find_git), home
    )
    later = await WorkspaceCheckpointUploader(
        again, blobs := CountingBlobStore(log.blobs)
    ).snapshot(None)
    assert (later.digest, blobs.stored) == (snapshot.digest, 0)


async def test_a_damaged_store_is_rebuilt(log, workspace, recorder, tmp_path):
    write(workspace, {"d/a": "1"})
    snapshot = await (tracker := WorkspaceCheckpointUploader(recorder, log.blobs)).snapshot(None)
    for path in recorder.store.folder.glob("objects/??/*"):
        path.unlink(), path.touch()
    write(workspace, {"d/b": "2"})
    snapshot = await tracker.snapshot(snapshot.chain)
    assert await restore_on_another_host(
        log.blobs, snapshot.digest, tmp_path / "other"
    ) == contents(workspace)


@pytest.mark.parametrize("blob", [b"junk", b'{"format":2}', b'{"tree":"%s"}' % (b"1" * 40)])
async def test_an_invalid_snapshot_gives_a_clear_error(log, tmp_path, blob):
    with pytest.raises(CheckpointError):
        await restore_on_another_host(log.blobs, await log.blobs.put(blob), tmp_path / "other")


@pytest.mark.parametrize(
    "places",
    [
        {"meta/_../fescaped": "100644"},
        {"files/link": "120000", "meta/_link/fescaped": "100644"},
        {"files/link": "120000", "meta/_link/fescaped": "120000"},
    ],
)
def test_no_snapshot_writes_outside_its_folder(store, tmp_path, places):
    puts = [CheckpointGitBlobToWrite(place, mode, 2, [b".."]) for place, mode in places.items()]
    with pytest.raises((CheckpointError, FileExistsError)):
        checkout(store, store.write(EMPTY_TREE, puts), tmp_path / "target")
    assert "escaped" not in [path.name for path in tmp_path.iterdir()]


async def test_a_copy_keeps_the_ignore_rules_that_enclosed_its_folder(
    log, workspace, recorder, tmp_path
):
    git(workspace.parent, "init", "-q")
    write(workspace.parent, {".gitignore": "node_modules/\r\n/anchored\r\n"})
    snapshot = await WorkspaceCheckpointUploader(recorder, log.blobs).snapshot(None)
    async with HostWorkspaceStorage(
        tmp_path / "host", "t", log.blobs, lambda _: shutil.which("git"), 0
    ) as disk:
        copy = disk.copy("c", (await disk.restore("c", snapshot.digest))[0])
        write(copy, {"node_modules/x": "", "anchored": "", "env/.gitignore": "*", "env/lib": ""})
        assert list((await disk.tracker(copy).snapshot(None)).left_out) == ["env", "node_modules"]
