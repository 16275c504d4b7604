"""Compares two snapshots. These functions block.

A path that the newer snapshot left out does not count as deleted, because its state is unknown.
"""

import re

from handrail_schemas.events.snapshots import EMPTY_TREE
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.limits import DOWNLOAD_BYTES, PULL_REQUEST_FILES
from handrail_schemas.rpc.files import ChangedFileForPullRequestCommit
from handrail_workspace.checkpoints.checkout import GitTreeEntry, items
from handrail_workspace.checkpoints.layout import (
    FILES,
    META,
    SnapshotMetadataEntryPrefix,
    is_git_data,
    path_and_parents,
)
from handrail_workspace.checkpoints.store import CheckpointError, CheckpointGitTreeStore


def patch(store: CheckpointGitTreeStore, old: str, new: str, stat: bool = False) -> bytes:
    before, after = (
        ordinary_files_tree(store, old, left_out(store, new)),
        ordinary_files_tree(store, new, set()),
    )
    form = ["--stat"] if stat else ["-p", "--binary"]
    return store.run("diff-tree", "-r", "-M", *form, before, after)


def edits(
    store: CheckpointGitTreeStore, old: str, new: str
) -> list[ChangedFileForPullRequestCommit]:
    before, after = files(store, old, left_out(store, new)), files(store, new, set())
    changed = [item for path, item in after.items() if before.get(path) != item]
    gone = [item for path, item in before.items() if path not in after]
    if len(changed + gone) > PULL_REQUEST_FILES or sum(i.size for i in changed) > DOWNLOAD_BYTES:
        raise CheckpointError(f"over {PULL_REQUEST_FILES} files, or too many bytes, have changed")
    read = [(item, store.run("cat-file", "blob", item.id)) for item in changed]
    return [
        ChangedFileForPullRequestCommit(path=well_formed(item.path), mode=item.mode, data=data)
        for item, data in [*read, *((item, None) for item in gone)]
    ]


def cloned_commit(store: CheckpointGitTreeStore, tree: str) -> str:
    """Returns the commit in the first line of git's reflog, or "" if the snapshot has none."""
    logs = (
        i
        for i in items(store, tree)
        if (i.kind, i.path) == (SnapshotMetadataEntryPrefix.FILE, ".git/logs/HEAD")
    )
    line = store.run("cat-file", "blob", log.id) if (log := next(logs, None)) else b""
    return match[1].decode() if (match := re.match(rb"0+ ([0-9a-f]{40}) ", line)) else ""


def left_out(store: CheckpointGitTreeStore, tree: str) -> set[str]:
    return {
        item.path
        for item in items(store, tree)
        if item.kind is SnapshotMetadataEntryPrefix.LEFT_OUT
    }


def files(store: CheckpointGitTreeStore, tree: str, excluded: set[str]) -> dict[str, GitTreeEntry]:
    """Returns the ordinary files, except those at or under the paths in `excluded`."""

    found = (item for item in items(store, tree) if item.kind is SnapshotMetadataEntryPrefix.FILE)
    return {
        item.path: item
        for item in found
        if not is_git_data(item.path) and excluded.isdisjoint(path_and_parents(item.path))
    }


def ordinary_files_tree(store: CheckpointGitTreeStore, tree: str, hidden: set[str]) -> str:
    tree = store.write(tree, [META, *(f"{FILES}/{path}" for path in sorted(hidden))])
    listed = store.run("ls-tree", tree, FILES).split()
    return listed[2].decode() if listed else EMPTY_TREE
