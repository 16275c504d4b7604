"""Reads a snapshot's files, their modes and their local copies. It does blocking I/O.

Only a rewind may use the content of a local copy. Patches and the file routes read the tree alone.
"""

from collections.abc import Iterable

from handrail_workspace.checkpoints import layout
from handrail_workspace.checkpoints.layout import (
    SnapshotMetadataEntryPrefix,
    is_git_data,
    path_and_parents,
)
from handrail_workspace.checkpoints.listing import CheckpointGitTreeListing, GitTreeEntry, list_tree
from handrail_workspace.checkpoints.local_copies import PathVersion, SnapshotPathVersionIndex
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore, GitTreeEntryDifference

__all__ = ["PathVersion", "SnapshotFileVersionReader", "SnapshotPathVersionIndex"]

FEW_PATHS = 50
"""For more than this, listing the whole tree is simpler than naming each path to git."""


class SnapshotFileVersionReader:
    """Reads the version of each path in a snapshot, from the tree and from the local copies."""

    def __init__(self, store: CheckpointGitTreeStore) -> None:
        self._store = store

    def read(self, tree: str) -> SnapshotPathVersionIndex:
        """Returns the version of every path, except git's own data."""
        return self._contents(list_tree(self._store, tree))

    def left_out(self, tree: str) -> dict[str, str]:
        """Returns the reason for each left-out path, whether or not it has a local copy."""
        return self._reasons(list_tree(self._store, tree, [layout.META]))

    def differences(
        self, old: str, new: str
    ) -> dict[str, tuple[PathVersion | None, PathVersion | None]]:
        """The old and new version of each path that differs, and that both snapshots know."""
        paths = self.changed_paths(self._store.differences(old, new))
        if not paths:
            return {}
        only = _places_around(paths) if len(paths) <= FEW_PATHS else ()
        before, after = (self._contents(list_tree(self._store, tree, only)) for tree in (old, new))
        unknown = before.unprotected.keys() | after.unprotected.keys()
        pairs = {path: (before.paths.get(path), after.paths.get(path)) for path in sorted(paths)}
        return {
            path: pair
            for path, pair in pairs.items()
            if _differ(*pair) and unknown.isdisjoint(path_and_parents(path))
        }

    def changed_paths(self, differences: Iterable[GitTreeEntryDifference]) -> set[str]:
        """The paths that these differences between two trees are about. It runs no process."""
        paths = set()
        for each in differences:
            if each.place == layout.LOCAL_COPIES:
                old, new = (self._store.local.read_index(id).paths for id in (each.old, each.new))
                paths |= {
                    path for path in old.keys() | new.keys() if old.get(path) != new.get(path)
                }
            elif each.place != layout.HAS_MODES:
                paths.add(layout.read(each.place)[1])
        return {path for path in paths if not is_git_data(path)}

    def data(self, version: PathVersion) -> bytes:
        if version.local:
            return self._store.local.read(version.id)
        return self._store.run("cat-file", "blob", version.id)

    def _contents(self, listing: CheckpointGitTreeListing) -> SnapshotPathVersionIndex:
        items = [item for item in listing.items if not is_git_data(item.path)]
        paths = {
            i.path: _version(i, listing)
            for i in items
            if i.kind is not SnapshotMetadataEntryPrefix.LEFT_OUT
        }
        unprotected = self._reasons(listing)
        local = self._store.local.read_index(listing.local_copies)
        for path, version in local.paths.items():
            if version.kind == "folder" or self._store.local.has(version.id):
                paths[path] = version
                unprotected.pop(path, None)
            else:
                unprotected[path] = "its local copy has been deleted"
        for path, why in local.unprotected.items():
            unprotected[path] = f"{unprotected[path]}; {why}" if path in unprotected else why
        return SnapshotPathVersionIndex(paths, unprotected)

    def _reasons(self, listing: CheckpointGitTreeListing) -> dict[str, str]:
        left_out = [
            i
            for i in listing.items
            if i.kind is SnapshotMetadataEntryPrefix.LEFT_OUT and not is_git_data(i.path)
        ]
        if not left_out:
            return {}
        texts = {}
        with self._store.start("cat-file", "--batch") as (asking, answers):
            for id, size in {item.id: item.size for item in left_out}.items():
                if size > layout.REASON_BYTES:
                    texts[id] = "left out"
                    continue
                asking.write(f"{id}\n".encode())
                asking.flush()
                answers.readline()
                texts[id] = answers.read(size + 1)[:-1].decode(errors="replace")
        return {item.path: texts[item.id] for item in left_out}


def _places_around(paths: set[str]) -> list[str]:
    """Returns the places of the paths, and those that would mark a parent folder as left out."""
    tree_paths = {layout.HAS_MODES, layout.LOCAL_COPIES}
    for path in paths:
        tree_paths |= {layout.tree_path(kind, path) for kind in SnapshotMetadataEntryPrefix}
        tree_paths.add(layout.tree_path(SnapshotMetadataEntryPrefix.FILE, path, layout.LINK))
        tree_paths |= {
            layout.tree_path(SnapshotMetadataEntryPrefix.LEFT_OUT, outer)
            for outer in path_and_parents(path)
        }
    return sorted(tree_paths)


def _version(item: GitTreeEntry, listing: CheckpointGitTreeListing) -> PathVersion:
    if item.kind is SnapshotMetadataEntryPrefix.FOLDER:
        return PathVersion("folder", mode=listing.mode_of(item))
    if item.mode == layout.LINK:
        return PathVersion("link", item.id, size=item.size)
    return PathVersion(
        "file", item.id, listing.mode_of(item), item.mode == layout.EXECUTABLE, item.size
    )


def _differ(old: PathVersion | None, new: PathVersion | None) -> bool:
    """Compares two versions. A mode that was not recorded does not count as a difference."""
    if old and new and None in (old.mode, new.mode):
        return (old.kind, old.id, old.executable) != (new.kind, new.id, new.executable)
    return old != new
