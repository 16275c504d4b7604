"""Replaces files atomically, deletes old ones, and raises the limit on open files."""

import os
import resource
import time
from contextlib import suppress
from pathlib import Path

from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import OPEN_FILES


def replace_file(path: Path, data: bytes, *, mode: int = 0o600, sync: bool = False) -> None:
    """Write a file atomically. A failure, such as a full disk, leaves no partial file.

    With `sync`, even a power cut leaves either the old content or the new.
    """
    draft = path.with_name(f".{new_id()}.draft")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


def delete_old_files(folder: Path, seconds: float) -> None:
    """Delete the folder's files that have not changed for `seconds`, as far as that is possible."""
    for path in folder.glob("*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - seconds:
                path.unlink()


def raise_open_file_limit() -> None:
    """Let this process open `OPEN_FILES` files and sockets, if its hard limit allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))
