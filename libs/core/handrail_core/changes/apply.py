"""Applies a conversation's changes, including inherited ones, to a user's folder."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from handrail_core.changes.diffs import (
    CheckpointLocationSettings,
    DiffReport,
    diff_warnings,
    open_checkpoints,
)
from handrail_core.history import inherited_history
from handrail_core.history.own_changes import own_changes
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.fold import timeline
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import summarize
from handrail_schemas.rpc.rewinds import name_some
from handrail_workspace.changesets.atomic.transaction import (
    FolderTransactionCommitMarker,
    transaction,
)
from handrail_workspace.changesets.authorship.hidden_moves import maybe_moved
from handrail_workspace.changesets.authorship.intervals import intervals
from handrail_workspace.changesets.merge_plan import FileMergePlan, plan_merge
from handrail_workspace.changesets.snapshot_reader import SnapshotReader
from handrail_workspace.checkpoints import transfer
from handrail_workspace.checkpoints.transfer import in_thread
from handrail_workspace.git_safety.protected_paths import paths_run_by_host_git
from handrail_workspace.host_checks import folder_id, store_folder


async def apply_changes(
    settings: CheckpointLocationSettings,
    source: inherited_history.EventAndBlobSource,
    conversation: str,
    folder: Path,
    delete_moved: bool,
) -> DiffReport:
    """Make the changes that the folder lacks, all or none. The result's text lists the files."""
    folder = folder.resolve()
    if not folder.is_dir():
        raise InvalidInputError(
            f"{folder} is not a folder. Name the one that is to get the changes."
        )
    generations = await inherited_history.inherited_and_own_logs(source, conversation)
    states = [timeline.find_point(events, None).state for events in generations]
    state = states[-1]
    if _last_snapshot_of(state, folder) and not state.files.copy_id:
        return DiffReport(b"", [])
    async with open_checkpoints(settings, source.blobs, state) as (store, first, latest):
        bases = [
            transfer.tree_of(await transfer.fetch_snapshot(store, source.blobs, snapshot))
            for snapshot in _bases(settings.home, generations, states, folder)
        ] or [first]
        began = next((each.files.first for each in states if each.files.first), None)
        origin = transfer.tree_of(
            await transfer.fetch_snapshot(store, source.blobs, began) if began else []
        )
        steps = [each for events in generations for each in intervals(events)]
        changes = await own_changes(source, generations, store, (origin, latest), steps)

        def merge() -> FileMergePlan:
            with (
                transaction(settings.home, folder, "apply") as current,
                SnapshotReader(store) as reader,
            ):
                spare: Collection[str] = (
                    () if delete_moved else maybe_moved(reader, origin, latest, steps)
                )
                plan = plan_merge(reader, bases, latest, folder, changes.by_others, spare)
                snapshot, path = state.files.snapshot, _receipt(settings.home, state.id, folder)
                current.commit(
                    plan.changes,
                    reader.read,
                    FolderTransactionCommitMarker(path, snapshot) if snapshot else None,
                )
            return plan

        plan = await in_thread(merge)
        account = os.fsencode("".join(f"{verb:8}{path}\n" for path, verb in plan.verbs.items()))
        warnings = _warnings(plan, folder, changes.by_others)
        return DiffReport(
            account, warnings + await in_thread(diff_warnings, state, store, origin, latest)
        )


def _bases(
    home: Path,
    generations: Sequence[timeline.Generation],
    states: Sequence[ConversationState],
    folder: Path,
) -> list[str]:
    """The snapshots that the folder may have come from, the likeliest first.

    If an ancestor worked in the folder or was applied to it, the folder has that ancestor's work
    up to the fork. What the ancestor did after the fork then counts as the folder's own edits.
    """
    known_snapshots: list[str | None] = []
    fork_point = None
    for events, state in zip(reversed(generations), reversed(states), strict=True):
        marker = _receipt(home, state.id, folder)
        if marker.exists():
            applied = marker.read_text()
            inherited = any(event.payload.get("snapshot") == applied for event in events)
            known_snapshots.append(applied if inherited or not fork_point else fork_point)
        if left := _last_snapshot_of(state, folder):
            known_snapshots.append(left if state.files.copy_id else fork_point)
        fork_point = state.files.first
    known_snapshots += [state.files.first for state in states]
    known_snapshots += [
        e.payload["snapshot"] for each in generations for e in each if e.kind == "restored"
    ]
    return list(dict.fromkeys(filter(None, known_snapshots)))


def _last_snapshot_of(state: ConversationState, folder: Path) -> str | None:
    """The last snapshot that the conversation took of this very folder."""
    last = state.files.left_at if summarize(state).copied else state.files.checkpoint
    return last.snapshot if last and last.folder_id == folder_id(folder) else None


def _receipt(home: Path, conversation: str, folder: Path) -> Path:
    """Return the path of the file that records which snapshot was last applied to the folder."""
    return home / "applied" / store_folder(home, conversation, folder).name


def _warnings(plan: FileMergePlan, folder: Path, by_others: Collection[str]) -> list[str]:
    control_paths = [Path(os.path.realpath(path)) for path in paths_run_by_host_git(folder)]
    warnings = [
        f"Your git runs or obeys {path}. Read it before your next git command."
        for path, verb in plan.verbs.items()
        if verb != "deleted" and any(map((folder / path).is_relative_to, control_paths))
    ]
    if plan.spared:
        warnings.append(
            f"Not deleted: {name_some(plan.spared)}. The agent may have moved them to an ignored "
            "folder or out of the workspace, so they do not come along. To delete them, apply "
            "again with --delete-moved."
        )
    if by_others:
        warnings.append(
            f"The diff leaves out changes to {name_some(by_others)} that are not the agent's."
        )
    return warnings
