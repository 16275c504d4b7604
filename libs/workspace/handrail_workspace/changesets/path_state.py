"""What a path holds, in a form that can be compared between a snapshot and a folder."""

import hashlib
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from handrail_workspace.checkpoints.layout import blob_id
from handrail_workspace.safe_open import open_file, open_folder, read_link


@dataclass(frozen=True, slots=True)
class PathState:
    """The kind, content and permissions of one path."""

    kind: Literal["file", "link", "folder", "unknown"]
    """`unknown` is a path that a snapshot left out, or one that is not a file, link or folder."""
    id: str = ""
    """The git object id of a file's content or a link's target."""
    executable: bool = False
    mode: int | None = None
    """The permission bits. None if they were not recorded."""


UNKNOWN = PathState("unknown")


@dataclass(frozen=True, slots=True)
class PathChange:
    """The state of one path before and after a change. None means that the path does not exist."""

    path: str
    before: PathState | None
    after: PathState | None

    @classmethod
    def from_fields(
        cls, path: str, before: list[Any] | None, after: list[Any] | None
    ) -> "PathChange":
        """The inverse of `dataclasses.astuple`."""
        return cls(
            path, PathState(*before) if before else None, PathState(*after) if after else None
        )


def same_content(one: PathState | None, other: PathState | None) -> bool:
    if one is None or other is None:
        return one is other
    return (one.kind, one.id) == (other.kind, other.id)


def same_permissions(one: PathState, other: PathState) -> bool:
    if one.mode is None or other.mode is None:
        return one.executable == other.executable
    return one.mode == other.mode


def same_state(one: PathState | None, other: PathState | None) -> bool:
    return same_content(one, other) and not (one and other and not same_permissions(one, other))


def is_folder(state: PathState | None) -> bool:
    return state is not None and state.kind == "folder"


def parents(path: str) -> list[str]:
    """The folders on the way to a path, outermost first, without the root."""
    names = path.split("/")
    return ["/".join(names[:depth]) for depth in range(1, len(names))]


def status(root: Path, path: str) -> os.stat_result | None:
    """None if the path does not exist, or could only be reached through a link."""
    folder, _, name = path.rpartition("/")
    try:
        with open_folder(root, folder) as descriptor:
            return os.lstat(name, dir_fd=descriptor)
    except (FileNotFoundError, NotADirectoryError):
        return None


def on_disk(root: Path, path: str) -> PathState | None:
    if (info := status(root, path)) is None:
        return None
    mode = stat.S_IMODE(info.st_mode)
    if stat.S_ISDIR(info.st_mode):
        return PathState("folder", mode=mode)
    if stat.S_ISLNK(info.st_mode):
        return PathState("link", blob_id(read_link(root, path)))
    if not stat.S_ISREG(info.st_mode):
        return UNKNOWN
    digest = hashlib.sha1(b"blob %d\0" % info.st_size, usedforsecurity=False)
    try:
        with open_file(root, path) as file:
            while piece := file.read(65_536):
                digest.update(piece)
    except PermissionError:
        return UNKNOWN
    return PathState("file", digest.hexdigest(), bool(mode & stat.S_IXUSR), mode)
