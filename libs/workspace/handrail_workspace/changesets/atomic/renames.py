"""Blocking renames inside a folder, which never destroy a file and never follow a link."""

import ctypes
import errno
import os
from contextlib import suppress
from pathlib import Path

from handrail_workspace.safe_open import open_folder

_NOREPLACE, _EXCHANGE = 1, 2
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP)
_libc = ctypes.CDLL(None, use_errno=True)


def move(root: Path, source: str, target: str) -> None:
    """Raises FileExistsError if the target exists."""
    if _rename(root, source, target, _NOREPLACE):
        return
    # NFS has no such rename, but a hard link refuses an existing target just as well.
    with (
        open_folder(root, os.path.dirname(source)) as source_folder,
        open_folder(root, os.path.dirname(target)) as target_folder,
    ):
        names = os.path.basename(source), os.path.basename(target)
        os.link(*names, src_dir_fd=source_folder, dst_dir_fd=target_folder, follow_symlinks=False)
        os.unlink(names[0], dir_fd=source_folder)


def move_to_staging(root: Path, path: str, slot: str) -> None:
    """Move a path to an unused name in the staging folder, where nobody else writes."""
    _rename(root, path, slot, 0)


def exchange(root: Path, slot: str, path: str) -> None:
    """Swap a staged file with a path. That is one atomic step where the file system allows."""
    if not _rename(root, slot, path, _EXCHANGE):
        move_to_staging(root, path, _spare(slot))
        move(root, slot, path)
        move_to_staging(root, _spare(slot), slot)


def repair_exchange(root: Path, slot: str, path: str) -> None:
    """Complete or take back a swap that took three steps and was interrupted."""
    if not os.path.lexists(root / _spare(slot)):
        return
    if os.path.lexists(root / slot):
        with suppress(FileExistsError, FileNotFoundError, NotADirectoryError):
            move(root, _spare(slot), path)
    else:
        move_to_staging(root, _spare(slot), slot)


def _spare(slot: str) -> str:
    return f"{slot}.spare"


def _rename(root: Path, source: str, target: str, flags: int) -> bool:
    """Renames a path. Returns False if the system does not support the flags."""
    with (
        open_folder(root, os.path.dirname(source)) as source_folder,
        open_folder(root, os.path.dirname(target)) as target_folder,
    ):
        old, new = (os.fsencode(os.path.basename(path)) for path in (source, target))
        if not flags:
            os.rename(old, new, src_dir_fd=source_folder, dst_dir_fd=target_folder)
            return True
        if not hasattr(_libc, "renameat2"):
            return False
        if _libc.renameat2(source_folder, old, target_folder, new, flags) == 0:
            return True
        if (number := ctypes.get_errno()) in _UNSUPPORTED:
            return False
        raise OSError(number, os.strerror(number), target)
