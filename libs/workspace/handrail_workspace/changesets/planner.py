"""Completes a list of changes to single paths, so that they fit a folder. It does blocking I/O."""

import os
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from handrail_workspace.changesets.path_state import (
    UNKNOWN,
    PathChange,
    PathState,
    is_folder,
    on_disk,
    parents,
)
from handrail_workspace.checkpoints.layout import is_git_data


class ChangesetTargetFolderReader(Protocol):
    """The files that are to be changed: a folder, or for a preview perhaps a snapshot of it."""

    def get(self, path: str) -> PathState | None: ...

    def inside(self, folder: str) -> Iterable[str]: ...


@dataclass(frozen=True)
class DiskFolderReader:
    """The current files, read from the disk."""

    root: Path

    def get(self, path: str) -> PathState | None:
        return on_disk(self.root, path)

    def inside(self, folder: str) -> Iterable[str]:
        for directory, folders, files in os.walk(self.root / folder):
            for name in folders + files:
                yield os.path.relpath(os.path.join(directory, name), self.root)


@dataclass(frozen=True)
class SnapshotOrDiskPathStateReader:
    """A folder as a snapshot has it. Only what the snapshot lacks is read from the disk."""

    snapshot: ChangesetTargetFolderReader
    root: Path

    def get(self, path: str) -> PathState | None:
        state = self.snapshot.get(path)
        return on_disk(self.root, path) if state == UNKNOWN else state

    def inside(self, folder: str) -> Iterable[str]:
        return self.snapshot.inside(folder)


def fit_to_folder(
    changes: Iterable[PathChange],
    present: ChangesetTargetFolderReader,
    modes: ChangesetTargetFolderReader | None = None,
) -> tuple[list[PathChange], set[str]]:
    """Gives the changes to commit, and the paths that clash with the shape of the folder.

    A missing parent folder is added, with the mode that it has in `modes`. A folder that will not
    be empty is not removed.
    """
    planned = {change.path: change for change in changes}
    clashes = {path for path in planned if _may_be_git_data(path)}
    for path in sorted(planned, reverse=True):
        change = planned[path]
        if not is_folder(change.before) or is_folder(change.after):
            continue
        if any(each not in planned or planned[each].after for each in present.inside(path)):
            if change.after:
                clashes.add(path)
            del planned[path]
    folders: set[str] = set()
    for change in [each for each in planned.values() if each.after]:
        for parent in parents(change.path):
            if parent in folders:
                continue
            found = planned[parent].before if parent in planned else present.get(parent)
            outcome = planned[parent].after if parent in planned else found
            if outcome is None:
                known = modes.get(parent) if modes else None
                outcome = known if is_folder(known) else PathState("folder")
                planned[parent] = PathChange(parent, found, outcome)
            if not is_folder(outcome):
                clashes.add(change.path)
                break
            folders.add(parent)
    return list(planned.values()), clashes


def worth_naming(changes: Iterable[PathChange]) -> list[PathChange]:
    """Leaves out each folder that is only added or removed along with its contents."""
    changes = list(changes)
    ancestors = {parent for change in changes for parent in parents(change.path)}

    def implied(change: PathChange) -> bool:
        alone = change.before is None or change.after is None
        return alone and is_folder(change.before or change.after) and change.path in ancestors

    return [change for change in changes if not implied(change)]


def _may_be_git_data(path: str) -> bool:
    """Whether the path may be in `.git`. Some file systems ignore invisible characters."""
    return is_git_data("".join(each for each in path if unicodedata.category(each) != "Cf"))
