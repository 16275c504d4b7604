"""Handles the paths that a new copy lacks because its snapshot left them out.

It does blocking I/O.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from handrail_workspace.checkpoints.errors import CheckpointError
from handrail_workspace.checkpoints.layout import (
    SnapshotMetadataEntryPrefix,
    is_git_data,
    path_and_parents,
)
from handrail_workspace.checkpoints.listing import list_tree
from handrail_workspace.checkpoints.local_copies import PathVersion
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore
from handrail_workspace.safe_open import open_folder

ABSENT = "absent.json"


def restore_local_copies(store: CheckpointGitTreeStore, tree: str, target: Path) -> set[str]:
    """Writes the files that have a local copy. Returns the paths that were fully restored."""
    contents = store.local.read_index(list_tree(store, tree).local_copies)
    lacking = set(contents.unprotected)
    for path, version in sorted(contents.paths.items()):  # a folder before what is in it
        try:
            _write(store, target, path, version)
        except (OSError, CheckpointError):
            lacking.add(path)
    return contents.paths.keys() - {outer for path in lacking for outer in path_and_parents(path)}


def note_absent(store: CheckpointGitTreeStore, first: str, left_out: Mapping[str, str]) -> None:
    """Makes later snapshots keep listing as left out the paths that the tree `first` had.

    Otherwise a file that came to be ignored, too large or secret would look deleted in the patch.
    """
    files = (
        item.path
        for item in list_tree(store, first).items
        if item.kind is SnapshotMetadataEntryPrefix.FILE
    )
    had = {outer for path in files if not is_git_data(path) for outer in path_and_parents(path)}
    absent = {path: why for path, why in left_out.items() if path in had}
    store.write_file(ABSENT, json.dumps(absent).encode())


def read_absent(store: CheckpointGitTreeStore) -> dict[str, str]:
    with suppress(OSError, ValueError):
        return dict(json.loads((store.folder / ABSENT).read_bytes()))
    return {}


def _write(store: CheckpointGitTreeStore, target: Path, path: str, version: PathVersion) -> None:
    folder, name = os.path.split(path)
    data = b"" if version.kind == "folder" else store.local.read(version.id)
    with open_folder(target, folder) as parent_fd:
        if version.kind == "folder":
            os.mkdir(name, (version.mode or 0) | 0o700, dir_fd=parent_fd)
        elif version.kind == "link":
            os.symlink(data, name, dir_fd=parent_fd)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(name, flags, 0o600, dir_fd=parent_fd), "wb") as file:
                file.write(data)
                os.fchmod(file.fileno(), version.mode or 0o600)
