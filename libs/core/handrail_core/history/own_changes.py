"""Separates a conversation's changes from those that others made in the same folder."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from handrail_core.history.inherited_history import EventAndBlobSource, counted_events, find_point
from handrail_core.history.subagent_logs import descendants, shared_intervals
from handrail_schemas.fold import timeline
from handrail_schemas.fold.timeline import Generation
from handrail_workspace.changesets.authorship.intervals import (
    SpanBetweenCheckpoints,
    after_point,
    intervals,
)
from handrail_workspace.changesets.authorship.path_history import (
    AuthoredPathChange,
    FileAuthorshipTimeline,
    histories,
)
from handrail_workspace.changesets.path_state import UNKNOWN, PathState, is_folder
from handrail_workspace.changesets.snapshot_reader import SnapshotReader
from handrail_workspace.changesets.three_way_merge import UnmergeableChangeError, merge_path
from handrail_workspace.checkpoints import layout
from handrail_workspace.checkpoints.store import CheckpointGitBlobToWrite, CheckpointGitTreeStore
from handrail_workspace.checkpoints.transfer import in_thread


@dataclass
class ConversationFileChangesByAuthor:
    """A conversation's own changes, with the paths that others changed or may have changed."""

    before: str
    after: str
    """Two trees that differ by the conversation's changes, and by those of unknown authors."""
    by_others: set[str] = field(default_factory=set)
    """The paths that only somebody else changed."""
    by_both: set[str] = field(default_factory=set)
    unattributed: set[str] = field(default_factory=set)


async def own_changes_between(
    source: EventAndBlobSource,
    conversation: str,
    store: CheckpointGitTreeStore,
    trees: tuple[str, str],
    since: str | None = None,
    to: str | None = None,
) -> ConversationFileChangesByAuthor:
    """Separates the changes between two points of a conversation.

    `trees` are the trees at those points. The second may also be a later scan of the folder.
    """
    start, end = [await find_point(source, conversation, at) if at else None for at in (since, to)]
    if any(each and each.fork_state for each in (start, end)):
        return ConversationFileChangesByAuthor(*trees)  # Inherited points are compared as they are.
    events = await counted_events(source, conversation)
    found = intervals(events)
    if end:
        found = found[: len(found) - len(after_point(found, end))]
    if start:
        found = after_point(found, start)
    return await own_changes(source, [events], store, trees, found)


async def own_changes(
    source: EventAndBlobSource,
    generations: Sequence[Generation],
    store: CheckpointGitTreeStore,
    trees: tuple[str, str],
    found: Sequence[SpanBetweenCheckpoints],
) -> ConversationFileChangesByAuthor:
    """Separates the changes between two trees. `found` are the intervals between them.

    Everything that happens in a copy of the workspace counts as the conversation's, because nobody
    can reach a copy except through the conversation.
    """
    before, after = trees
    in_copy = [bool(each.checkpoint and each.checkpoint.copy_id) for each in found]
    if all(copied or each.only_by_action for each, copied in zip(found, in_copy, strict=True)):
        return ConversationFileChangesByAuthor(before, after)
    file_timeline = FileAuthorshipTimeline(
        [
            replace(each, checkpoint=None, known={}, edits={}) if copied else each
            for each, copied in zip(found, in_copy, strict=True)
        ]
    )
    for events in generations:
        family = await descendants(source, timeline.find_point(events, None).state)
        file_timeline.sub_agents += shared_intervals(family)
    await file_timeline.fetch(store, source.blobs)
    return await in_thread(_separate, store, file_timeline, before, after)


def _separate(
    store: CheckpointGitTreeStore, file_timeline: FileAuthorshipTimeline, before: str, after: str
) -> ConversationFileChangesByAuthor:
    changes = ConversationFileChangesByAuthor(before, after)
    olds: dict[str, PathState | None] = {}
    new_states: dict[str, PathState | None] = {}
    with SnapshotReader(store) as reader:
        found = histories(reader, file_timeline, reader.listing(before), reader.listing(after))
        for path, revisions in found.items():
            states = [state for each in revisions for state in (each.before, each.after)]
            only_folders = all(state is None or is_folder(state) for state in states)
            if only_folders or UNKNOWN in states or path in reader.local_paths:
                continue
            authors = {each.author for each in revisions}
            if "unknown" in authors:
                changes.unattributed.add(path)
            if "outside" in authors:
                (changes.by_others if authors == {"outside"} else changes.by_both).add(path)
                olds[path], new_states[path] = _without_others(reader, revisions)
        if olds:
            changes.before = store.write(before, list(_edits(reader, olds)))
            changes.after = store.write(after, list(_edits(reader, new_states)))
    return changes


def _without_others(
    reader: SnapshotReader, revisions: Sequence[AuthoredPathChange]
) -> tuple[PathState | None, PathState | None]:
    """Replays the conversation's own revisions on the path's first version.

    If they do not merge there, they are replayed on the version that the conversation first edited.
    """
    own = [each for each in revisions if each.author != "outside"]
    if not own:
        return None, None
    for start in (revisions[0].before, own[0].before):
        with suppress(UnmergeableChangeError):
            state = start
            for revision in own:
                state = merge_path(reader, revision.before, state, revision.after)
            return start, state
    return own[0].before, own[-1].after


def _edits(
    reader: SnapshotReader, states: dict[str, PathState | None]
) -> Iterator[CheckpointGitBlobToWrite | str]:
    for path, state in sorted(states.items()):
        tree_path = f"{layout.FILES}/{path}"
        if state is None:
            yield tree_path
        elif not is_folder(state):
            regular = layout.EXECUTABLE if state.executable else layout.REGULAR
            data = reader.read(state.id)
            yield CheckpointGitBlobToWrite(
                tree_path, layout.LINK if state.kind == "link" else regular, len(data), [data]
            )
