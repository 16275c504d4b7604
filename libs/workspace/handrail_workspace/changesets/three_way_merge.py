"""Merges one recorded change into what a path holds now. It does blocking I/O."""

import stat
import tempfile
from dataclasses import replace
from pathlib import Path

from handrail_workspace.changesets.path_state import (
    UNKNOWN,
    PathState,
    is_folder,
    same_content,
    same_permissions,
)
from handrail_workspace.changesets.snapshot_reader import SnapshotReader
from handrail_workspace.checkpoints.store import GitCommandFailedError


class UnmergeableChangeError(Exception):
    """The change cannot be made without losing another."""


def merge_path(
    reader: SnapshotReader, base: PathState | None, ours: PathState | None, theirs: PathState | None
) -> PathState | None:
    """Returns `ours` with the change from `base` to `theirs`. Raises UnmergeableChangeError."""
    if same_content(base, theirs) or same_content(ours, theirs):
        content = ours
    elif same_content(ours, base) and ours != UNKNOWN:
        content = theirs
    elif is_folder(base) and theirs is None:
        content = ours  # The folder has gone already, and something else has its name.
    elif base and ours and theirs and base.kind == ours.kind == theirs.kind == "file":
        content = replace(ours, id=_merge_text(reader, base.id, ours.id, theirs.id))
    else:
        raise UnmergeableChangeError
    if not (content and ours and theirs and ours.kind == theirs.kind):
        return content
    if base is None or base.kind != ours.kind:
        return ours
    return replace(_merge_permissions(base, ours, theirs), id=content.id)


def _merge_permissions(base: PathState, ours: PathState, theirs: PathState) -> PathState:
    """If both sides changed the mode, ours stays, apart from whether the file is executable."""
    if same_permissions(base, theirs):
        return ours
    if theirs.mode is not None and base.mode is not None and same_permissions(base, ours):
        return theirs
    if ours.kind != "file" or theirs.executable in (base.executable, ours.executable):
        return ours
    mode = ours.mode
    if mode is not None:
        readers = mode & 0o444
        mode = mode | readers >> 2 | stat.S_IXUSR if theirs.executable else mode & ~0o111
    return replace(ours, executable=theirs.executable, mode=mode)


def _merge_text(reader: SnapshotReader, base: str, ours: str, theirs: str) -> str:
    if not reader.has(ours):
        raise UnmergeableChangeError
    with tempfile.TemporaryDirectory(dir=reader.store.folder) as folder:
        sides = {
            Path(folder, "ours"): ours,
            Path(folder, "base"): base,
            Path(folder, "new"): theirs,
        }
        for path, id in sides.items():
            path.write_bytes(reader.read(id))
        try:
            return reader.add(reader.store.run("merge-file", "-p", "-q", *map(str, sides)))
        except GitCommandFailedError:
            raise UnmergeableChangeError from None
