import shutil
from itertools import count

import pytest

from handrail_workspace.checkpoints.checkout import checkout
from handrail_workspace.checkpoints.record.recorder import FolderSnapshotRecorder
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore
from handrail_workspace.watcher import InotifyWatcher, WorkspaceWatch


@pytest.fixture
def store(home):
    """An empty checkpoint store."""
    return CheckpointGitTreeStore(home / "store", lambda: shutil.which("git"))


@pytest.fixture
def recorder(workspace, store, home):
    """A recorder that takes snapshots of the workspace."""
    watcher = InotifyWatcher()
    yield FolderSnapshotRecorder(workspace, store, home, WorkspaceWatch(watcher))
    watcher.close()


@pytest.fixture
def copy(recorder, tmp_path):
    """A function that takes a snapshot of the workspace and checks it out into a new folder."""
    numbers = count()

    def make():
        checkout(recorder.store, recorder.record(), target := tmp_path / f"copy{next(numbers)}")
        return target

    return make
