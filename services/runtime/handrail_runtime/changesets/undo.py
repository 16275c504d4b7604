"""Plans how to take a conversation's own changes out of the current files. The code blocks."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from handrail_runtime.changesets import planner
from handrail_runtime.changesets.attribution import Author, Histories, Revision
from handrail_runtime.changesets.moved_files import SimilarFiles
from handrail_runtime.changesets.planner import Present
from handrail_runtime.changesets.snapshots import Listing, SnapshotReader
from handrail_runtime.changesets.states import (
    UNKNOWN,
    Change,
    PathState,
    is_folder,
    same,
    same_content,
)
from handrail_runtime.changesets.three_way import Clash, merge_path
from handrail_runtime.checkpoints.layout import lineage
from handrail_runtime.checkpoints.tracker import collapsed
from handrail_schemas.payloads import Rewind
from handrail_schemas.rewinds import PathList, RewindPreview
from handrail_schemas.values import digest, well_formed


@dataclass
class UndoPlan:
    """The changes that a rewind would make, and the paths that it would keep or cannot restore."""

    changes: list[Change] = field(default_factory=list)
    kept: list[Change] = field(default_factory=list)
    unattributed: list[Change] = field(default_factory=list)
    clashes: set[str] = field(default_factory=set)
    unprotected: set[str] = field(default_factory=set)

    def preview(self) -> RewindPreview:
        unattributed = sorted(change.path for change in self.unattributed)
        return RewindPreview(
            restored=_named(self.changes),
            kept=_named(self.kept),
            clashes=PathList.of(self.clashes),
            unattributed=_named(self.unattributed),
            unprotected=PathList.of(collapsed(dict.fromkeys(self.unprotected, ""))),
            digest=digest(os.fsencode("\0".join(unattributed))),
        )


def plan_undo(
    reader: SnapshotReader,
    histories: Histories,
    target: Listing,
    saved: Listing,
    present: Present,
    asked: Rewind,
) -> UndoPlan:
    """Plans a rewind. `saved` is the latest snapshot of `present`.

    Content that `saved` lacks is never overwritten.
    """
    plan, keep = UndoPlan(), {os.path.normpath(path) for path in asked.keep}
    plan.unprotected = set(target.unprotected | saved.unprotected)
    not_undone: set[str] = set()
    for path, revisions in histories.items():
        whole = Change(path, revisions[0].before, revisions[-1].after)
        if not keep.isdisjoint(lineage(well_formed(path))):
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
            if asked.unattributed == "revert":
                outcome = doubtful
            elif isinstance(certain, Clash):
                outcome = ours
            if asked.unattributed != "revert":
                not_undone.add(path)
        others = any(each.author == "outside" for each in revisions)
        if isinstance(outcome, Clash):
            plan.clashes.add(path)
            continue
        if not same(outcome, ours):
            plan.changes.append(Change(path, ours, outcome))
        if others or (in_doubt and asked.unattributed == "keep"):
            plan.kept.append(whole)
    _keep_moved_files(reader, plan, histories, present, not_undone)
    plan.changes, misfits = planner.fit(plan.changes, present, target)
    plan.clashes |= misfits
    return plan


def _keep_moved_files(
    reader: SnapshotReader,
    plan: UndoPlan,
    histories: Histories,
    present: Present,
    not_undone: set[str],
) -> None:
    """A file that cannot go back to the path that it was moved from stays where it is."""
    while not_undone and plan.changes:
        old = [r.before for path in not_undone for r in histories[path] if r.author != "outside"]
        contents, planned = SimilarFiles(reader, old), {c.path: c.after for c in plan.changes}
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


def without(
    reader: SnapshotReader,
    revisions: Sequence[Revision],
    state: PathState | None,
    authors: Collection[Author],
) -> PathState | None:
    """Takes some authors' revisions out of a path, newest first. Raises UnmergeableChange."""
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
    revisions: Sequence[Revision],
    ours: PathState | None,
    saved: PathState | None,
    authors: Collection[Author],
) -> PathState | Clash | None:
    try:
        outcome = without(reader, revisions, ours, authors)
    except Clash as clash:
        return clash
    overwrites = ours is not None and not is_folder(ours) and not same_content(outcome, ours)
    if overwrites and (ours == UNKNOWN or not same_content(ours, saved)):
        return Clash()
    return outcome


def _agree(one: PathState | Clash | None, other: PathState | Clash | None) -> bool:
    if isinstance(one, Clash) or isinstance(other, Clash):
        return isinstance(one, Clash) and isinstance(other, Clash)
    return same(one, other)


def _covered(path: str, plan: UndoPlan) -> bool:
    return not plan.unprotected.isdisjoint(lineage(path))


def _named(changes: Sequence[Change]) -> PathList:
    return PathList.of([change.path for change in planner.worth_naming(changes)])
