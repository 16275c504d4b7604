"""Opens paths in a folder that another process may be writing, without following any link."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def open_folder(root: Path, path: str) -> Iterator[int]:
    """Yields a folder's descriptor. `root` must be a real path, with no link on the way to it."""
    descriptor = os.open(root, _FOLDER)
    try:
        if sys.platform == "linux" and os.readlink(f"/proc/self/fd/{descriptor}") != str(root):
            raise OSError(errno.ELOOP, "A link has taken the place of a folder")
        for name in filter(None, path.split("/")):
            outer, descriptor = descriptor, os.open(name, _FOLDER, dir_fd=descriptor)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def open_file(root: Path, path: str) -> IO[bytes]:
    folder, _, name = path.rpartition("/")
    with open_folder(root, folder) as parent_fd:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent_fd)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file")
    return open(descriptor, "rb")


def read_if_there(root: Path, path: str, limit: int) -> bytes:
    try:
        with open_file(root, path) as file:
            return file.read(limit)
    except OSError:
        return b""


def read_link(root: Path, path: str) -> bytes:
    folder, _, name = path.rpartition("/")
    with open_folder(root, folder) as parent_fd:
        return os.fsencode(os.readlink(name, dir_fd=parent_fd))
