"""Turns a conversation's checkpoints into the history of each path, with authors.

Where the log leaves any doubt, the author is `unknown`. Such a change is never undone unasked.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from handrail_common.blob_protocols import BlobReaderProtocol
from handrail_workspace.changesets.authorship.editor_edits import explained_by
from handrail_workspace.changesets.authorship.intervals import SpanBetweenCheckpoints
from handrail_workspace.changesets.authorship.moved_files import from_unprotected, moving_commands
from handrail_workspace.changesets.path_state import PathState, same_state
from handrail_workspace.changesets.snapshot_reader import SnapshotPathStates, SnapshotReader
from handrail_workspace.checkpoints import transfer
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore

Author = Literal["action", "rewind", "unknown", "outside"]
_MOST_CERTAIN_FIRST: tuple[Author, ...] = ("action", "rewind", "unknown", "outside")


@dataclass(frozen=True, slots=True)
class AuthoredPathChange:
    """One change to one path."""

    before: PathState | None
    after: PathState | None
    author: Author
    seq: int = 0


PathHistories = dict[str, list[AuthoredPathChange]]


@dataclass
class FileAuthorshipTimeline:
    """A stretch of a conversation, with everything that is needed to attribute its changes."""

    intervals: list[SpanBetweenCheckpoints]
    sub_agents: list[list[SpanBetweenCheckpoints]] = field(default_factory=list)
    """The intervals of each sub-agent, at any depth, that worked in the same folder."""
    trees: dict[str, str] = field(default_factory=dict)
    """The tree of each snapshot."""
    rewinds: dict[str, dict[str, Author]] = field(default_factory=dict)
    """The paths that each rewind changed, by the rewind's id."""

    async def fetch(
        self,
        store: CheckpointGitTreeStore,
        blobs: BlobReaderProtocol,
        *snapshots: str,
    ) -> None:
        """Bring the intervals' snapshots into the store, and any others that are named."""
        self.intervals = _joined(self.intervals)
        everything = [each for own in (self.intervals, *self.sub_agents) for each in own]
        for snapshot in (
            *snapshots,
            *(s for each in everything for s in (each.before, each.after)),
        ):
            if snapshot not in self.trees:
                chain = await transfer.fetch_snapshot(store, blobs, snapshot)
                self.trees |= {link.snapshot: link.manifest.tree for link in chain}
        for interval in self.intervals:
            if (
                interval.rewound
                and interval.rewound.changes
                and interval.rewind not in self.rewinds
            ):
                self.rewinds[interval.rewind] = _read(await blobs.get(interval.rewound.changes))


def histories(
    reader: SnapshotReader,
    file_timeline: FileAuthorshipTimeline,
    first: SnapshotPathStates,
    last: SnapshotPathStates,
) -> PathHistories:
    """For each path that changed, an unbroken series of revisions from `first` to `last`."""
    seen_below: PathHistories = defaultdict(list)
    for own in file_timeline.sub_agents:
        for interval in own:
            for path, revision in _revisions(reader, file_timeline, interval, first):
                if not (interval.delegated and revision.author == "unknown"):
                    seen_below[path].append(revision)

    found: PathHistories = defaultdict(list)
    for index, interval in enumerate(file_timeline.intervals):
        for path, revision in _revisions(reader, file_timeline, interval, first):
            below = [r for r in seen_below.get(path, ()) if interval.began < r.seq < interval.ended]
            if below and (interval.delegated or any(r.author == "action" for r in below)):
                found[path] += _retraced(revision, below)
            else:
                found[path].append(revision)
        following = file_timeline.intervals[index + 1 : index + 2]
        if interval.rewound and not (following and following[0].rewind == interval.rewind):
            _credit_rewind(found, file_timeline, interval)

    paths = found.keys() | first.paths.keys() | last.paths.keys()
    whole = {
        path: _unbroken(first.get(path), found.get(path, []), last.get(path)) for path in paths
    }
    return {path: revisions for path, revisions in whole.items() if revisions}


def _revisions(
    reader: SnapshotReader,
    file_timeline: FileAuthorshipTimeline,
    interval: SpanBetweenCheckpoints,
    first: SnapshotPathStates,
) -> Iterator[tuple[str, AuthoredPathChange]]:
    changes = reader.changes(
        file_timeline.trees[interval.before], file_timeline.trees[interval.after]
    )
    only_copies = from_unprotected(interval, changes, first.unprotected)
    for change in changes:
        author = interval.author(change.path)
        if author == "unknown" and explained_by(interval.edits, change, reader):
            author = "action"
        if author == "action" and change.path in only_copies:
            author = "unknown"
        yield change.path, AuthoredPathChange(change.before, change.after, author, interval.ended)


def _retraced(
    whole: AuthoredPathChange, parts: list[AuthoredPathChange]
) -> list[AuthoredPathChange]:
    """Splits a revision by what the sub-agents recorded.

    Each sub-agent sees the others' changes as outside ones, so the most certain author is taken.
    """
    steps, state, seq = [], whole.before, 0
    while candidates := [r for r in parts if r.seq > seq and same_state(r.before, state)]:
        earliest = min(candidates, key=lambda each: each.seq)
        alike = [each for each in candidates if same_state(each.after, earliest.after)]
        step = min(alike, key=lambda each: _MOST_CERTAIN_FIRST.index(each.author))
        steps.append(step)
        state, seq = step.after, earliest.seq
    if not same_state(state, whole.after):
        steps.append(replace(whole, before=state))
    return steps


def _credit_rewind(
    found: PathHistories, file_timeline: FileAuthorshipTimeline, last: SpanBetweenCheckpoints
) -> None:
    """Marks the revisions that a completed rewind made. `last` is the rewind's final interval."""
    assert last.rewound
    began = min(each.began for each in file_timeline.intervals if each.rewind == last.rewind)
    authors = file_timeline.rewinds.get(last.rewind)
    for path, revisions in found.items():
        latest = revisions[-1] if revisions else None
        if latest is None or latest.seq <= began:
            continue
        if authors and path in authors:
            revisions[-1] = replace(latest, author=authors[path])
        elif authors is None and last.rewound.file_count and latest.seq == last.ended:
            revisions[-1] = replace(latest, author="rewind")  # The first release kept no list.


def _unbroken(
    first: PathState | None, revisions: list[AuthoredPathChange], last: PathState | None
) -> list[AuthoredPathChange]:
    """Fills the gaps in which the path was unprotected, and joins each author's adjacent edits."""
    series, state = list[AuthoredPathChange](), first
    for revision in revisions:
        if not same_state(state, revision.before):
            _append(series, AuthoredPathChange(state, revision.before, "unknown"))
        _append(series, revision)
        state = revision.after
    if not same_state(state, last):
        _append(series, AuthoredPathChange(state, last, "unknown"))
    return series


def _append(series: list[AuthoredPathChange], revision: AuthoredPathChange) -> None:
    if revision.author == "rewind":  # A rewind cancels out the revisions that it undid.
        for index in reversed(range(len(series))):
            if series[index].author == "outside":
                break
            if same_state(series[index].before, revision.after):
                del series[index:]
                return
        revision = replace(revision, author="action")
    if series and series[-1].author == revision.author:
        revision = replace(revision, before=series.pop().before)
    if not same_state(revision.before, revision.after):
        series.append(revision)


def _joined(intervals: Sequence[SpanBetweenCheckpoints]) -> list[SpanBetweenCheckpoints]:
    """Join the agent's consecutive steps, so that fewer snapshots have to be compared."""
    joined = list[SpanBetweenCheckpoints]()
    for interval in intervals:
        if joined and _is_plain(joined[-1]) and _is_plain(interval):
            first = joined.pop()
            interval = replace(interval, before=first.before, began=first.began)
        joined.append(interval)
    return joined


def _is_plain(interval: SpanBetweenCheckpoints) -> bool:
    checkpoint, previous = interval.checkpoint, interval.previous
    alike = checkpoint and previous and checkpoint.left_out == previous.left_out
    return bool(alike) and interval.only_by_action and not moving_commands(interval)


def _read(blob: bytes | None) -> dict[str, Author]:
    """Reads `RewindCompletedPayload.changes`.

    Without it, the rewind's changes count as somebody else's.
    """
    try:
        listed = json.loads(blob or b"")
        exact: dict[str, Author] = dict.fromkeys(listed["exact"], "rewind")
        return exact | dict.fromkeys(listed["edited_since"], "unknown")
    except (ValueError, KeyError, TypeError):
        return {}
