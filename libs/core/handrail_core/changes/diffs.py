"""Computes a conversation's changes from its checkpoints, as a patch or as files to commit."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, Protocol

from handrail_common import programs
from handrail_common.blob_protocols import BlobReaderProtocol, BlobStoreProtocol
from handrail_common.disk_space import data_folder
from handrail_core.history import inherited_history
from handrail_core.history.own_changes import own_changes_between
from handrail_schemas.errors import HandrailError
from handrail_schemas.events.snapshots import describe
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of, summarize
from handrail_schemas.rpc.files import ChangedFileForPullRequestCommit
from handrail_schemas.rpc.rewinds import name_some
from handrail_workspace.checkpoints import changes, transfer, withheld_changes
from handrail_workspace.checkpoints.layout import is_git_data
from handrail_workspace.checkpoints.store import CheckpointError, CheckpointGitTreeStore
from handrail_workspace.checkpoints.tracker import (
    collapse_ignored_folders,
)
from handrail_workspace.checkpoints.transfer import in_thread
from handrail_workspace.host_checks import store_folder


class CheckpointLocationSettings(Protocol):
    """The settings that say where this process keeps its copies of checkpoints."""

    @property
    def home(self) -> Path: ...

    @property
    def tenant(self) -> str: ...


class DiffReport(NamedTuple):
    """A patch or a list of changed files, with warnings for the user."""

    text: bytes
    caveats: list[str]
    """Warnings, chiefly about changes that a user might expect but that are missing."""


async def own_diff(
    settings: CheckpointLocationSettings,
    source: inherited_history.EventAndBlobSource,
    conversation: str,
    since: str | None = None,
    to: str | None = None,
    stat: bool = False,
) -> DiffReport:
    """Return the conversation's own changes. With `since`, other people's are included too."""
    state = await inherited_history.state_between(source, conversation, since, to)
    async with open_checkpoints(settings, source.blobs, state) as (store, first, latest):
        conversation_changes = await own_changes_between(
            source, conversation, store, (first, latest), since, to
        )
        trees = (
            (first, latest) if since else (conversation_changes.before, conversation_changes.after)
        )
        patch = await in_thread(changes.patch, store, *trees, stat)
        warnings = await in_thread(diff_warnings, state, store, first, latest)
    if others := conversation_changes.by_others | conversation_changes.by_both:
        verb = "includes" if since else "leaves out"
        warnings.append(f"This {verb} changes to {name_some(others)} that are not the agent's.")
    if conversation_changes.unattributed and not state.files.copy_id:
        warnings.append(
            f"It is not known who changed {name_some(conversation_changes.unattributed)}."
        )
    if settings_of(state).heritage and not since:
        warnings.append("The diff leaves out the inherited changes. --from step:0 shows them too.")
    return DiffReport(patch, warnings)


async def edits(
    settings: CheckpointLocationSettings,
    blobs: BlobStoreProtocol,
    state: ConversationState,
    since: str | None,
) -> tuple[str, list[ChangedFileForPullRequestCommit]]:
    """Return the cloned commit, and the edits since that commit or since the snapshot `since`."""
    async with open_checkpoints(settings, blobs, state) as (store, first, latest):
        old = (
            transfer.tree_of(await transfer.fetch_snapshot(store, blobs, since)) if since else first
        )
        cloned = await in_thread(changes.cloned_commit, store, first)
        return cloned, await in_thread(changes.edits, store, old, latest)


def diff_warnings(
    state: ConversationState, store: CheckpointGitTreeStore, first: str, latest: str
) -> list[str]:
    warnings = []
    if problem := state.files.problem:
        warnings.append(f"The latest changes are missing, as they have no checkpoint: {problem}.")
    if state.files.first_is_late:
        warnings.append("The first changes are missing, as they were made before any checkpoint.")
    withheld = withheld_changes.since_snapshot(store, first, latest, bool(state.files.copy_id))
    if withheld:
        named = {path: f"{status}; {why}" for path, status, why in withheld}
        warnings.append(f"Changed, but left out of checkpoints: {describe(named, len(named))}.")
    if unknown := withheld_changes.not_comparable(store, first, latest):
        warnings.append(f"Left out of checkpoints, and may have changed: {name_some(unknown)}.")
    new_paths = changes.left_out(store, latest) - changes.left_out(store, first)
    added = dict.fromkeys(new_paths - {path for path, _, _ in withheld}, "")
    if new := sorted(
        (p for p in collapse_ignored_folders(added) if not is_git_data(p)),
        key=lambda p: (p.count("/"), p),
    ):
        more = f", and {len(new) - 8:,} more" if len(new) > 8 else ""
        warnings.append(f"New, but left out of checkpoints: {', '.join(new[:8])}{more}.")
    if not state.is_idle:
        warnings.append("The agent is still at work, so more may change.")
    return warnings


def checkpoint_store(settings: CheckpointLocationSettings, folder: Path) -> CheckpointGitTreeStore:
    find_git = cache(partial(programs.find, "git", settings.home, folder))
    return CheckpointGitTreeStore(store_folder(settings.home, settings.tenant, folder), find_git)


@asynccontextmanager
async def open_checkpoints(
    settings: CheckpointLocationSettings, blobs: BlobReaderProtocol, state: ConversationState
) -> AsyncIterator[tuple[CheckpointGitTreeStore, str, str]]:
    """Fetch the first and the latest checkpoint. Yields the store and the ids of both trees."""
    files, store = state.files, checkpoint_store(settings, Path(summarize(state).workspace))
    if files.snapshot is None and state.sandbox.id:
        why = files.problem or "they are turned off"
        raise HandrailError(f"The changes are not known, as there is no checkpoint: {why}.")
    try:
        with data_folder(settings.home):
            first, latest = [
                transfer.tree_of(await transfer.fetch_snapshot(store, blobs, each) if each else [])
                for each in (files.first, files.snapshot)
            ]
            yield store, first, latest
    except CheckpointError as error:
        raise HandrailError(f"Cannot read the checkpoints: {error}.") from None
    finally:
        store.close()
