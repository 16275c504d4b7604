"""Helps to read a workspace's git objects without letting git open its repository."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from handrail_schemas.limits import MIB
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore

_OBJECTS = r"(?P<repository>(?:.*/)?\.git(?:/.*)?)/objects"
LOOSE_OBJECT = re.compile(
    rf"{_OBJECTS}/(?P<id>[0-9a-f]{{2}}/[0-9a-f]{{38}}(?:[0-9a-f]{{24}})?)", re.S
)
PACK = re.compile(rf"{_OBJECTS}/pack/[^/]*?(?P<id>[0-9a-f]*)\.pack", re.S)
SHA256_DIGITS = 64
LARGEST_RECORD_BYTES = 16 * MIB
"""The largest commit, tag or tree that is read into memory whole."""

_SHA256 = b"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"


@contextmanager
def scratch_repository(
    store: CheckpointGitTreeStore, sha256: bool
) -> Iterator[CheckpointGitTreeStore]:
    """An empty repository with Handrail's own settings, which is deleted afterwards."""
    store.temporary_file().close()  # This creates the store's folder.
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=store.folder) as folder:
        scratch = store.nested(Path(folder))
        scratch.temporary_file().close()
        if sha256:
            scratch.write_file("config", (scratch.folder / "config").read_bytes() + _SHA256)
        yield scratch


def pieces_of(batch: IO[bytes], size: int) -> Iterator[bytes]:
    """Yields one object's content from `git cat-file --batch`. The caller must read all of it."""
    for at in range(0, size, MIB):
        yield batch.read(min(MIB, size - at))
    batch.read(1)
