"""Plans how to merge a snapshot's changes into a folder that has its own edits.

It does blocking I/O.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from handrail_schemas.limits import CHECKPOINT_FILE_BYTES
from handrail_schemas.rpc.rewinds import name_some
from handrail_workspace.changesets import planner
from handrail_workspace.changesets.atomic.transaction import FileConflictError
from handrail_workspace.changesets.path_state import (
    UNKNOWN,
    PathChange,
    PathState,
    same_content,
    same_state,
)
from handrail_workspace.changesets.planner import DiskFolderReader
from handrail_workspace.changesets.snapshot_reader import SnapshotReader
from handrail_workspace.changesets.three_way_merge import UnmergeableChangeError, merge_path
from handrail_workspace.safe_open import read_if_there

_USUAL_MODES = (0o644, 0o664, 0o755, 0o775)


@dataclass(frozen=True)
class FileMergePlan:
    """The changes that a merge would make, with a description of each for the user."""

    changes: list[PathChange]
    verbs: dict[str, str]
    """What happens to each path that is worth naming."""
    spared: list[str]
    """The files that were not deleted because they are in `spare`."""


def plan_merge(
    reader: SnapshotReader,
    bases: Sequence[str],
    new: str,
    folder: Path,
    skip: Collection[str] = (),
    spare: Collection[str] = (),
) -> FileMergePlan:
    """Plans the merge. `bases` are trees that the folder may have come from, likeliest first.

    A file that still matches one of the bases is replaced, and one that was edited is merged. Paths
    in `skip` are left alone, and those in `spare` are not deleted. Raises FileConflictError.
    """
    latest, *earlier = (reader.listing(tree, local=False) for tree in (new, *bases))
    present, changes, clashes = DiskFolderReader(folder), list[PathChange](), set[str]()
    merged, spared = set[str](), list[str]()
    for path in sorted(set(latest.paths).union(*(base.paths for base in earlier))):
        theirs, olds = latest.get(path), [base.paths.get(path) for base in earlier]
        if theirs == UNKNOWN or path in skip or all(same_state(old, theirs) for old in olds):
            continue
        if theirs is None and any(base.get(path) == UNKNOWN for base in earlier):
            continue  # A copy that was made from that base never had the path.
        ours = present.get(path)
        if ours and theirs is None and path in spare:
            spared.append(path)
            continue
        base = next((old for old in olds if same_content(old, ours)), olds[0])
        if ours and ours.kind == "file" and not (reader.has(ours.id) or same_state(base, theirs)):
            reader.add(read_if_there(folder, path, CHECKPOINT_FILE_BYTES))
        try:
            outcome = merge_path(reader, base, ours, theirs)
        except UnmergeableChangeError:
            clashes.add(path)
            continue
        if not same_state(outcome, ours):
            changes.append(PathChange(path, ours, _with_safe_mode(outcome, ours)))
            if not same_content(base, ours):
                merged.add(path)
    changes, conflicts = planner.fit_to_folder(changes, present)
    if clashes or conflicts:
        raise FileConflictError(
            f"The changes conflict with your copy of {name_some(clashes | conflicts)} in {folder}, "
            "so nothing was changed. Set your own edits there aside, or merge the patch by hand."
        )
    named = sorted(planner.worth_naming(changes), key=lambda change: change.path)
    return FileMergePlan(changes, {each.path: _verb(each, merged) for each in named}, spared)


def _with_safe_mode(state: PathState | None, present: PathState | None) -> PathState | None:
    """Drops set-id bits, as a snapshot may be a stranger's. A new path follows the umask."""
    if state is None or state.mode is None or (present and present.mode == state.mode):
        return state
    if state.mode in _USUAL_MODES and not (present and present.kind == state.kind):
        return replace(state, mode=None)
    return replace(state, mode=state.mode & 0o777)


def _verb(change: PathChange, merged: Collection[str]) -> str:
    if change.after is None:
        return "deleted"
    if change.before is None:
        return "added"
    return "merged" if change.path in merged else "changed"
