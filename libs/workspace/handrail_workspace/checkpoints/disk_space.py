"""Stops a large write before it fills the disk, which the log and the database may also be on."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from handrail_schemas import limits
from handrail_schemas.limits import MIB
from handrail_workspace.checkpoints.errors import CheckpointDiskFullError

LEAST_FREE_BYTES = 8 * MIB


class DiskSpaceGuard:
    """Guards one write. The reserve grows with the write, so small ones work on a tight disk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written = 0
        self._next_check = 0

    def expect(self, size: int) -> None:
        """Raises CheckpointDiskFullError unless the disk has room for `size` more bytes."""
        self._written += size
        if self._written < self._next_check:
            return
        self._next_check = self._written + MIB
        reserve = min(limits.CHECKPOINT_FREE_BYTES, LEAST_FREE_BYTES + self._written)
        if shutil.disk_usage(self._folder).free - size < reserve:
            raise CheckpointDiskFullError(
                "the disk of Handrail's data folder is too full. "
                "Free some space, or have git ignore large files"
            )

    def guard_stream(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            self.expect(len(piece))
            yield piece
