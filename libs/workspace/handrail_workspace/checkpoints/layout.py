"""Defines where each part of a folder is stored in a snapshot's git tree. This is a stored format.

Ordinary files are under `files/` by their own names, so that is the subtree to diff. `meta/` has
what a git tree cannot hold: `.git`, folders that may be empty, the reason for each path that was
left out, and unusual modes. Under `meta/`, each name is prefixed with a letter that gives its kind.

A "path" is relative to the recorded folder, and a "place" is a path within the snapshot's tree.
"""

import hashlib
from collections.abc import Iterator
from enum import StrEnum
from functools import cache

FILES, META = "files", "meta"
REGULAR, EXECUTABLE, LINK = "100644", "100755", "120000"
HAS_MODES = f"{META}/m"
"""Present if modes were recorded. A path with no mode entry then has the usual mode."""
LOCAL_COPIES = f"{META}/l"
"""Holds the reference to the local copies, if there are any."""
REASON_BYTES = 300
STAGING_PREFIX = ".handrail-staging-"
"""Starts the name of the folder in which a rewind or an apply prepares its changes.

Snapshots leave such a folder out.
"""


class SnapshotMetadataEntryPrefix(StrEnum):
    """The kind of an entry in a snapshot. Its value is the entry's prefix under `meta/`."""

    FILE = "f"
    FOLDER = "d"
    LEFT_OUT = "x"
    MODE = "m"
    WITHHELD = "w"
    """The entry lists the git objects in the file at its path that hold a secret."""


def blob_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest()


def usual_mode(kind: SnapshotMetadataEntryPrefix, git_mode: str) -> int:
    return 0o755 if kind is SnapshotMetadataEntryPrefix.FOLDER or git_mode == EXECUTABLE else 0o644


def mode_text(mode: int) -> bytes:
    return b"%03o" % mode


def read_mode(id: str) -> int:
    """Looks up a mode by the blob id of its text, which saves reading the blob."""
    if id not in _modes_by_id():
        raise ValueError("a mode is not three octal digits")
    return _modes_by_id()[id]


@cache
def _modes_by_id() -> dict[str, int]:
    return {blob_id(mode_text(mode)): mode for mode in range(0o1000)}


def path_and_parents(path: str) -> Iterator[str]:
    """Yields the path and then each of its parent folders, innermost first."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def is_git_data(path: str) -> bool:
    return "/.git/" in f"/{path.lower()}/"


def tree_path(kind: SnapshotMetadataEntryPrefix, path: str, mode: str = REGULAR) -> str:
    refused = is_git_data(path) or (mode == LINK and ".gitmodules" in path.lower())
    if kind is SnapshotMetadataEntryPrefix.FILE and not refused:
        return f"{FILES}/{path}"
    *folders, name = path.split("/")
    return "/".join([META, *(f"_{folder}" for folder in folders), kind + name])


def possible_tree_paths(path: str) -> list[str]:
    """Returns every place at which the path, or anything under it, may be stored."""
    *folders, name = path.split("/")
    inside = "/".join([META, *(f"_{folder}" for folder in folders)])
    ordinary = [] if is_git_data(path) else [f"{FILES}/{path}"]
    return ordinary + [f"{inside}/{letter}{name}" for letter in ("_", *SnapshotMetadataEntryPrefix)]


def read(place: str) -> tuple[SnapshotMetadataEntryPrefix, str]:
    """The inverse of `place`. Raises ValueError for a place that could lead out of a folder."""
    top, *names = place.split("/")
    kind = SnapshotMetadataEntryPrefix.FILE
    if top == META and names:
        kind, names = SnapshotMetadataEntryPrefix(names[-1][:1]), [name[1:] for name in names]
    if top not in (FILES, META) or not names or {"", ".", ".."} & set(names):
        raise ValueError(f"{place[:200]!r} is not a path in a snapshot")
    return kind, "/".join(names)
