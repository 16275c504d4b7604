import shutil
from itertools import count

import pytest

from handrail_runtime.checkpoints.checkout import checkout
from handrail_runtime.checkpoints.recorder import Recorder
from handrail_runtime.checkpoints.store import Store
from handrail_runtime.checkpoints.watcher import Watch, Watcher


@pytest.fixture
def store(home):
    return Store(home / "store", lambda: shutil.which("git"))


@pytest.fixture
def recorder(workspace, store, home):
    watcher = Watcher()
    yield Recorder(workspace, store, home, Watch(watcher))
    watcher.close()


@pytest.fixture
def copy(recorder, tmp_path):
    """Records the workspace, and gives a new folder made from that."""
    numbers = count()

    def make():
        checkout(recorder.store, recorder.record(), target := tmp_path / f"copy{next(numbers)}")
        return target

    return make
