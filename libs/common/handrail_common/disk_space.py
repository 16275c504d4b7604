"""Checks that the data folder is usable, and reserves space for recovering from a full disk.

Deleting a conversation has to write before it frees anything. So the data folder holds a reserve
file, whose space is lent to the commands that list, delete and prune.
"""

import errno
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from handrail_schemas.errors import HandrailError
from handrail_schemas.limits import MIB, RESERVE_BYTES

FREE_BYTES = 4 * MIB
RESERVE = "reserve"

_borrowers = Counter[Path]()
"""For each data folder, how many commands of this process are using its reserve."""


def is_full(home: Path) -> bool:
    return home.is_dir() and shutil.disk_usage(home).free < FREE_BYTES


def is_using_reserve(home: Path) -> bool:
    return _borrowers[home] > 0


def check_space(home: Path) -> None:
    if not _borrowers[home] and is_full(home):
        raise disk_full(home)


def disk_full(home: Path) -> HandrailError:
    return HandrailError(
        f"The disk that holds {home} is full. Free some space, for example with "
        "`handrail delete ID` or `handrail prune`, then try again."
    )


@contextmanager
def data_folder(home: Path) -> Iterator[None]:
    """Check that the data folder is usable, and explain any failure to use it within the block."""
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        check_space(home)
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(home) from None
        raise HandrailError(
            f"Cannot use the data folder {home}: {error.strerror or error}. "
            "Set HANDRAIL_HOME to a folder that you can write to."
        ) from None


def keep_reserve(home: Path) -> None:
    """Grow the reserve to its full size, unless that would leave the disk nearly full."""
    if not _borrowers[home] and shutil.disk_usage(home).free > RESERVE_BYTES + 2 * FREE_BYTES:
        _allocate(home, RESERVE_BYTES)


@contextmanager
def using_reserve(home: Path) -> Iterator[None]:
    """If the disk is full, let the block use the reserve's space."""
    if not is_full(home):
        yield
        return
    _borrowers[home] += 1
    try:
        with suppress(FileNotFoundError):
            os.truncate(home / RESERVE, 0)
        yield
    finally:
        _borrowers[home] -= 1
        if not _borrowers[home]:  # before anything else can take the space
            _allocate(home, min(RESERVE_BYTES, shutil.disk_usage(home).free))


def _allocate(home: Path, size: int) -> None:
    """A file system that cannot allocate ahead of writing simply has no reserve."""
    with suppress(OSError), open(home / RESERVE, "ab") as file:
        if file.tell() < size:
            os.posix_fallocate(file.fileno(), 0, size)
