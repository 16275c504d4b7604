import shutil
from itertools import count

import pytest

from handrail_workspace.checkpoints.checkout import checkout
from handrail_workspace.checkpoints.record.recorder import FolderRecorder
from handrail_workspace.checkpoints.store import CheckpointStore
from handrail_workspace.watcher import InotifyWatcher, WorkspaceWatch


@pytest.fixture
def store(home):
    return CheckpointStore(home / "store", lambda: shutil.which("git"))


@pytest.fixture
def recorder(workspace, store, home):
    watcher = InotifyWatcher()
    yield FolderRecorder(workspace, store, home, WorkspaceWatch(watcher))
    watcher.close()


@pytest.fixture
def copy(recorder, tmp_path):
    """Records the workspace, and gives a new folder made from that."""
    numbers = count()

    def make():
        checkout(recorder.store, recorder.record(), target := tmp_path / f"copy{next(numbers)}")
        return target

    return make
