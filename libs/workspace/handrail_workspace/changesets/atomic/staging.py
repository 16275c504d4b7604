"""Manages a transaction's staging folder, which holds new files first and replaced files
afterwards.

The staging folder is inside the user's folder, because a rename is atomic only within one file
system. These functions block.
"""

import ctypes
import errno
import glob
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from handrail_schemas.formats.json_values import new_id
from handrail_workspace.changesets.atomic import operations
from handrail_workspace.changesets.path_state import (
    PathChange,
    PathState,
    on_disk,
    parents,
    same_content,
)
from handrail_workspace.checkpoints.layout import STAGING_PREFIX
from handrail_workspace.safe_open import open_folder

_SYNCED_SINGLY = 32

ContentReader = Callable[[str], bytes]
"""Returns the content that has the given blob id."""


def choose_folder(root: Path, steps: Sequence[PathChange]) -> str:
    """Names a staging folder in the steps' deepest common folder, which may be its own mount."""
    shared = os.path.commonpath([os.path.dirname(step.path) for step in steps])
    usable = (
        folder
        for folder in reversed(parents(f"{shared}/") if shared else [])
        if os.path.realpath(root / folder) == str(root / folder)
        and os.path.isdir(root / folder)
        and os.access(root / folder, os.W_OK | os.X_OK)
    )
    return os.path.join(next(usable, ""), STAGING_PREFIX + new_id())


def fill(root: Path, staging: str, steps: Sequence[PathChange], read: ContentReader) -> None:
    """Make the staging folder, and put the new version of each file on the disk in its slot."""
    with open_folder(root, os.path.dirname(staging)) as parent_fd:
        os.mkdir(os.path.basename(staging), 0o700, dir_fd=parent_fd)
    few = len(steps) <= _SYNCED_SINGLY
    with open_folder(root, staging) as folder:
        for number, step in enumerate(steps):
            if step.after and operations.uses_slot(step):
                _write(folder, str(number), step.after, read(step.after.id), sync=few)
        if few:
            os.fsync(folder)
        elif syncfs := getattr(ctypes.CDLL(None), "syncfs", None):
            syncfs(folder)


def open_for_writing(staging: str) -> list[int]:
    """Finds the slots that a process has open for writing. Its next writes would be lost."""
    slots, marker = [], f"/{os.path.basename(staging)}/"
    for link in glob.glob("/proc/[0-9]*/fd/*"):
        with suppress(OSError, ValueError):
            _, found, slot = os.readlink(link).partition(marker)
            if found and os.lstat(link).st_mode & 0o200:
                slots.append(int(slot))
    return slots


def remove(
    root: Path, staging: str, steps: Sequence[PathChange], finished: bool, rescue_to: Path
) -> list[str]:
    """Delete the staging folder. Gives the paths whose content had to be moved to `rescue_to`.

    A file is deleted only if it is a staged version, or one that the finished transaction was
    meant to replace. Anything else is somebody's work that has no place in the folder any more.
    """
    rescued = []
    with open_folder(root, staging) as folder:
        for name in os.listdir(folder) if steps else ():
            number, path, disposable = name.partition(".")[0], name, list[PathState | None]()
            if number.isdecimal() and int(number) < len(steps):
                step = steps[int(number)]
                path = step.path
                disposable = [step.after, step.before] if finished else [step.after]
            held = on_disk(root, f"{staging}/{name}")
            if not any(same_content(held, version) for version in disposable):
                target = rescue_to / path
                if os.path.lexists(target):
                    target = target.with_name(f"{target.name}.{new_id()}")
                rescue_to.mkdir(mode=0o700, parents=True, exist_ok=True)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(root / staging / name, target)
                rescued.append(path)
    with open_folder(root, os.path.dirname(staging)) as parent_fd:
        shutil.rmtree(os.path.basename(staging), dir_fd=parent_fd)
    return rescued


def _write(folder: int, name: str, version: PathState, data: bytes, sync: bool) -> None:
    if version.kind == "link":
        if b"\0" in data:
            raise OSError(errno.EINVAL, "A link's target is malformed")
        os.symlink(data, name, dir_fd=folder)
        return
    default = 0o777 if version.executable else 0o666
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(name, flags, default, dir_fd=folder), "wb") as file:
        file.write(data)
        file.flush()
        if version.mode is not None:
            os.fchmod(file.fileno(), version.mode)
        if sync:
            os.fsync(file.fileno())
