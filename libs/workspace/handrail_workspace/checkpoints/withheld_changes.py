"""Finds the files that have changed although their content cannot be shown.

It does blocking I/O.
"""

from collections.abc import Iterator, Mapping
from typing import Literal

from handrail_schemas.events.snapshots import EMPTY_TREE, HOLDS_SECRET, IGNORED
from handrail_workspace.checkpoints.layout import LOCAL_COPIES
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore
from handrail_workspace.checkpoints.versions import SnapshotFileVersionReader
from handrail_workspace.credentials.paths import format_of

MAY_HOLD_SECRET = "ignored, and may hold credentials"

WithheldFile = tuple[str, Literal["added", "modified", "deleted"], str]
"""A path, how it changed, and why it cannot be shown."""
Ids = Mapping[str, str | None]
"""The git blob id of each file that exists. None if its content is not known."""


def since_snapshot(
    store: CheckpointGitTreeStore, old: str, new: str, copied: bool
) -> list[WithheldFile]:
    """Lists the withheld files that differ between two trees.

    If the workspace was `copied` meanwhile, the copy never had what `old` left out, so those files
    do not count as deleted.
    """
    holders = _secret_holders(store, old) | _secret_holders(store, new)
    found = _changed(holders, _ids(store, old), _ids(store, new)) if holders else ()
    return [each for each in found if not (copied and each[1] == "deleted")]


def not_comparable(store: CheckpointGitTreeStore, old: str, new: str) -> list[str]:
    """Lists the files with a secret that may have changed, but whose copies another host has."""
    if all(each.place != LOCAL_COPIES for each in store.differences(old, new)):
        return []
    holders = _secret_holders(store, old).keys() & _secret_holders(store, new).keys()
    before, after = (_ids(store, tree) if holders else {} for tree in (old, new))
    return sorted(path for path in holders if before[path] is None and after[path] is None)


def since_commit(
    store: CheckpointGitTreeStore, history: CheckpointGitTreeStore, committed: str, new: str
) -> list[WithheldFile]:
    """Lists the withheld files that differ from `committed`, a commit's tree in `history`."""
    if not (holders := _secret_holders(store, new, with_ignored=False)):
        return []
    old = {each.place: each.new for each in history.differences(EMPTY_TREE, committed)}
    return list(_changed(holders, old, _ids(store, new)))


def _secret_holders(
    store: CheckpointGitTreeStore, tree: str, with_ignored: bool = True
) -> dict[str, str]:
    """Finds the files with secrets. Ignored files are not searched, so their names decide."""
    holders = {}
    for path, why in SnapshotFileVersionReader(store).left_out(tree).items():
        if why.startswith(HOLDS_SECRET):
            holders[path] = why
        elif with_ignored and why == IGNORED and format_of(path):
            holders[path] = MAY_HOLD_SECRET
    return holders


def _ids(store: CheckpointGitTreeStore, tree: str) -> Ids:
    contents = SnapshotFileVersionReader(store).read(tree)
    return dict.fromkeys(contents.unprotected) | {p: v.id for p, v in contents.paths.items()}


def _changed(reasons: Mapping[str, str], old: Ids, new: Ids) -> Iterator[WithheldFile]:
    """A file whose content is known on neither side cannot be said to have changed."""
    for path, why in sorted(reasons.items()):
        if path not in old:
            yield path, "added", why
        elif path not in new:
            if old[path]:  # otherwise this is a copy, which never had the file
                yield path, "deleted", why
        elif old[path] != new[path]:
            yield path, "modified", why
