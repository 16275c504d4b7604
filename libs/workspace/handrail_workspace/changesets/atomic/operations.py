"""The single steps of a transaction. Each step blocks, and can be repeated and rolled back.

A step that touches a file has a slot in the staging folder. Before the step, the slot holds the
new version, if there is one. After it, the slot holds whatever the path held. So the slot shows
whether the step has been made, and no file is destroyed before the whole transaction has ended.
"""

import errno
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from handrail_workspace.changesets.atomic import renames
from handrail_workspace.changesets.path_state import (
    PathChange,
    PathState,
    is_folder,
    on_disk,
    parents,
    same_content,
    status,
)
from handrail_workspace.safe_open import open_folder

_USABLE = stat.S_IRWXU
_GONE = (FileNotFoundError, NotADirectoryError)


class PathChangedSincePlanError(Exception):
    """The path, which is the argument, no longer holds what the plan was made from."""


def in_order(root: Path, changes: Sequence[PathChange]) -> list[PathChange]:
    """Split changes into steps that each remove, add, replace or chmod one path."""
    removals, additions, file_modes = list[PathChange](), list[PathChange](), list[PathChange]()
    folder_modes: dict[str, int] = {}
    for change in changes:
        path, before, after = change.path, change.before, change.after
        if after and is_folder(after) and after.mode is not None:
            folder_modes[path] = after.mode
        if same_content(before, after):
            if not is_folder(after):
                file_modes.append(change)
        elif before and after and not (is_folder(before) or is_folder(after)):
            additions.append(change)
        else:
            if before:
                removals.append(PathChange(path, before, None))
            if after:
                additions.append(PathChange(path, None, after))

    # A read-only folder is writable while the transaction works in it.
    unlocks, last = list[PathChange](), list[PathChange]()
    ancestors = {parent for change in changes for parent in parents(change.path)}
    for path in sorted(ancestors | folder_modes.keys()):
        info = status(root, path)
        if info and stat.S_ISDIR(info.st_mode):
            found = stat.S_IMODE(info.st_mode)
            working = (
                found | _USABLE if path in ancestors and info.st_uid == os.geteuid() else found
            )
            if working != found:
                unlocks.append(_folder_chmod(path, found, working))
            wanted = folder_modes.get(path, found)
        elif path in folder_modes:
            working, wanted = folder_modes[path] | _USABLE, folder_modes[path]
        else:
            continue
        if working != wanted:
            last.insert(0, _folder_chmod(path, working, wanted))
    removals.sort(key=lambda step: step.path, reverse=True)
    additions.sort(key=lambda step: step.path)
    return [*unlocks, *removals, *additions, *file_modes, *last]


def uses_slot(step: PathChange) -> bool:
    return not (same_content(step.before, step.after) or is_folder(step.before or step.after))


def apply_step(root: Path, step: PathChange, slot: str) -> None:
    """Makes one step, unless it has been made already. Raises PathChangedSincePlanError."""
    if not uses_slot(step):
        _change_in_place(root, step)
        return
    renames.repair_exchange(root, slot, step.path)
    try:
        if not same_content(on_disk(root, slot), step.after):
            _check_made(root, step, slot)
            return
        found = on_disk(root, step.path)
        if same_content(found, step.after):
            return
        if not same_content(found, step.before):
            raise PathChangedSincePlanError(step.path)
        _swap(root, step.path, slot, found, step.after)
    except (FileExistsError, *_GONE):
        raise PathChangedSincePlanError(step.path) from None
    _check_made(root, step, slot)


def roll_back(root: Path, step: PathChange, slot: str) -> None:
    """Undoes one step. Whatever somebody else has written at the path since then stays there."""
    if not uses_slot(step):
        with suppress(PathChangedSincePlanError):
            _change_in_place(root, replace(step, before=step.after, after=step.before))
        return
    renames.repair_exchange(root, slot, step.path)
    held = on_disk(root, slot)
    if same_content(held, step.after) or not same_content(on_disk(root, step.path), step.after):
        return
    if step.before and held is None:
        return  # Somebody has deleted the original from the staging folder.
    with suppress(FileExistsError, *_GONE):
        _swap(root, step.path, slot, step.after, held)
        if step.after and not same_content(withdrawn := on_disk(root, slot), step.after):
            # Somebody wrote the file at that very moment, so it is put back.
            _swap(root, step.path, slot, held, withdrawn)


def _check_made(root: Path, step: PathChange, slot: str) -> None:
    """Checks the replaced file, which may have been written between the last check and the swap."""
    if not same_content(on_disk(root, slot), step.before):
        raise PathChangedSincePlanError(step.path)


def _swap(
    root: Path, path: str, slot: str, present: PathState | None, staged: PathState | None
) -> None:
    if present and staged:
        renames.exchange(root, slot, path)
    elif staged:
        renames.move(root, slot, path)
    else:
        renames.move_to_staging(root, path, slot)


def _change_in_place(root: Path, step: PathChange) -> None:
    folder, _, name = step.path.rpartition("/")
    try:
        with open_folder(root, folder) as parent_fd:
            if step.after is None:
                _remove_if_empty(parent_fd, name)
            elif step.before is None:
                _make_folder(parent_fd, name, step)
            else:
                _chmod(parent_fd, name, step.before.mode, step.after.mode)
    except _GONE:
        if step.before is None:
            raise PathChangedSincePlanError(step.path) from None


def _remove_if_empty(parent_fd: int, name: str) -> None:
    try:
        os.rmdir(name, dir_fd=parent_fd)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise


def _make_folder(parent_fd: int, name: str, step: PathChange) -> None:
    assert step.after
    mode = step.after.mode
    try:
        os.mkdir(name, 0o777 if mode is None else _USABLE, dir_fd=parent_fd)
    except FileExistsError:
        found = os.lstat(name, dir_fd=parent_fd).st_mode
        if not stat.S_ISDIR(found):
            raise PathChangedSincePlanError(step.path) from None
        if found & 0o777 != _USABLE:
            return  # This is not a folder that an interrupted attempt has just made.
    if mode is not None:
        _chmod(parent_fd, name, None, mode | _USABLE)


def _chmod(parent_fd: int, name: str, old: int | None, new: int | None) -> None:
    """Sets a mode, unless somebody else has changed it from `old` meanwhile."""
    info = os.lstat(name, dir_fd=parent_fd)
    if new is None or stat.S_ISLNK(info.st_mode) or old not in (None, stat.S_IMODE(info.st_mode)):
        return
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent_fd)
    try:
        os.fchmod(descriptor, new)
    finally:
        os.close(descriptor)


def _folder_chmod(path: str, old: int, new: int) -> PathChange:
    return PathChange(path, PathState("folder", mode=old), PathState("folder", mode=new))
