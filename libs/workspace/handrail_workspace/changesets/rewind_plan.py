"""Plans how to take a conversation's own changes out of the current files. It does blocking I/O."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from handrail_schemas.events.payloads import RewindRequestPayload
from handrail_schemas.formats.json_values import digest, well_formed
from handrail_schemas.rpc.rewinds import RewindFileChangesPreview, TruncatedPathList
from handrail_workspace.changesets import planner
from handrail_workspace.changesets.authorship.moved_files import MovedFileSimilarityIndex
from handrail_workspace.changesets.authorship.path_history import (
    Author,
    AuthoredPathChange,
    PathHistories,
)
from handrail_workspace.changesets.path_state import (
    UNKNOWN,
    PathChange,
    PathState,
    is_folder,
    same_content,
    same_state,
)
from handrail_workspace.changesets.planner import ChangesetTargetFolderReader
from handrail_workspace.changesets.snapshot_reader import SnapshotPathStates, SnapshotReader
from handrail_workspace.changesets.three_way_merge import UnmergeableChangeError, merge_path
from handrail_workspace.checkpoints.layout import path_and_parents
from handrail_workspace.checkpoints.tracker import collapse_ignored_folders


@dataclass
class OwnFileChangesRewindPlan:
    """The changes that a rewind would make, and the paths that it would keep or cannot restore."""

    changes: list[PathChange] = field(default_factory=list)
    kept: list[PathChange] = field(default_factory=list)
    unattributed: list[PathChange] = field(default_factory=list)
    clashes: set[str] = field(default_factory=set)
    unprotected: set[str] = field(default_factory=set)

    def preview(self) -> RewindFileChangesPreview:
        unattributed = sorted(change.path for change in self.unattributed)
        return RewindFileChangesPreview(
            restored=_named(self.changes),
            kept=_named(self.kept),
            clashes=TruncatedPathList.of(self.clashes),
            unattributed=_named(self.unattributed),
            unprotected=TruncatedPathList.of(
                collapse_ignored_folders(dict.fromkeys(self.unprotected, ""))
            ),
            digest=digest(os.fsencode("\0".join(unattributed))),
        )


def plan_undo(
    reader: SnapshotReader,
    histories: PathHistories,
    target: SnapshotPathStates,
    saved: SnapshotPathStates,
    present: ChangesetTargetFolderReader,
    rewind: RewindRequestPayload,
) -> OwnFileChangesRewindPlan:
    """Plans a rewind. `saved` is the latest snapshot of `present`.

    Content that `saved` lacks is never overwritten.
    """
    plan, keep = OwnFileChangesRewindPlan(), {os.path.normpath(path) for path in rewind.keep}
    plan.unprotected = set(target.unprotected | saved.unprotected)
    not_undone: set[str] = set()
    for path, revisions in histories.items():
        whole = PathChange(path, revisions[0].before, revisions[-1].after)
        if not keep.isdisjoint(path_and_parents(well_formed(path))):
            plan.kept.append(whole)
            not_undone.add(path)
            continue
        ours = present.get(path)
        if any(each.before == UNKNOWN for each in revisions) and not _covered(path, plan):
            plan.unprotected.add(path)
        certain = _attempt(reader, revisions, ours, saved.get(path), ["action"])
        doubtful = _attempt(reader, revisions, ours, saved.get(path), ["action", "unknown"])
        outcome = certain
        in_doubt = not _agree(certain, doubtful)
        if in_doubt:
            plan.unattributed.append(whole)
            if rewind.unattributed == "revert":
                outcome = doubtful
            elif isinstance(certain, UnmergeableChangeError):
                outcome = ours
            if rewind.unattributed != "revert":
                not_undone.add(path)
        others = any(each.author == "outside" for each in revisions)
        if isinstance(outcome, UnmergeableChangeError):
            plan.clashes.add(path)
            continue
        if not same_state(outcome, ours):
            plan.changes.append(PathChange(path, ours, outcome))
        if others or (in_doubt and rewind.unattributed == "keep"):
            plan.kept.append(whole)
    _keep_moved_files(reader, plan, histories, present, not_undone)
    plan.changes, conflicts = planner.fit_to_folder(plan.changes, present, target)
    plan.clashes |= conflicts
    return plan


def _keep_moved_files(
    reader: SnapshotReader,
    plan: OwnFileChangesRewindPlan,
    histories: PathHistories,
    present: ChangesetTargetFolderReader,
    not_undone: set[str],
) -> None:
    """A file that cannot go back to the path that it was moved from stays where it is."""
    while not_undone and plan.changes:
        old = [r.before for path in not_undone for r in histories[path] if r.author != "outside"]
        contents, planned = (
            MovedFileSimilarityIndex(reader, old),
            {c.path: c.after for c in plan.changes},
        )
        safe = {
            id
            for path in not_undone
            for id in contents.held_by(planned.get(path, present.get(path)))
        }
        not_undone = {
            change.path
            for change in plan.changes
            if contents.held_by(change.before) - contents.held_by(change.after) - safe
        }
        unnamed = not_undone - {change.path for change in plan.kept}
        plan.kept += [each for each in plan.changes if each.path in unnamed]
        plan.changes = [each for each in plan.changes if each.path not in not_undone]


def revert_authors(
    reader: SnapshotReader,
    revisions: Sequence[AuthoredPathChange],
    state: PathState | None,
    authors: Collection[Author],
) -> PathState | None:
    """Takes some authors' revisions out of a path, newest first. Raises UnmergeableChangeError."""
    for revision in reversed(revisions):
        if revision.author not in authors or revision.before == UNKNOWN:
            continue
        if revision.after != UNKNOWN:
            state = merge_path(reader, revision.after, state, revision.before)
        elif state is None:  # An unprotected path can be restored only if nothing is in the way.
            state = revision.before
    return state


def _attempt(
    reader: SnapshotReader,
    revisions: Sequence[AuthoredPathChange],
    ours: PathState | None,
    saved: PathState | None,
    authors: Collection[Author],
) -> PathState | UnmergeableChangeError | None:
    try:
        outcome = revert_authors(reader, revisions, ours, authors)
    except UnmergeableChangeError as clash:
        return clash
    overwrites = ours is not None and not is_folder(ours) and not same_content(outcome, ours)
    if overwrites and (ours == UNKNOWN or not same_content(ours, saved)):
        return UnmergeableChangeError()
    return outcome


def _agree(
    one: PathState | UnmergeableChangeError | None, other: PathState | UnmergeableChangeError | None
) -> bool:
    if isinstance(one, UnmergeableChangeError) or isinstance(other, UnmergeableChangeError):
        return isinstance(one, UnmergeableChangeError) and isinstance(other, UnmergeableChangeError)
    return same_state(one, other)


def _covered(path: str, plan: OwnFileChangesRewindPlan) -> bool:
    return not plan.unprotected.isdisjoint(path_and_parents(path))


def _named(changes: Sequence[PathChange]) -> TruncatedPathList:
    return TruncatedPathList.of([change.path for change in planner.worth_naming(changes)])
