"""A client's side of a workspace: sending it to the runtimes, and getting the changes back."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, Protocol

from handrail._settings import Settings
from handrail._stack import guards, programs
from handrail._stack.bus import data_folder
from handrail._stack.upload_masker import upload_masker
from handrail_bus import heritage
from handrail_runtime.changesets.own_changes import own_changes_between
from handrail_runtime.checkpoints import changes, shipping, withheld_changes
from handrail_runtime.checkpoints.layout import is_history
from handrail_runtime.checkpoints.recorder import Recorder
from handrail_runtime.checkpoints.screen import Screen
from handrail_runtime.checkpoints.shipping import Blobs, in_thread
from handrail_runtime.checkpoints.store import CheckpointError, Store
from handrail_runtime.checkpoints.tracker import Snapshot, Tracker, collapsed
from handrail_runtime.workspace import check_folder, folder_id, read_policy, store_folder
from handrail_schemas.errors import HandrailError, Unavailable
from handrail_schemas.files import Edit
from handrail_schemas.masking_query import Fingerprint, KnownSecrets
from handrail_schemas.rewinds import name_some
from handrail_schemas.snapshots import describe
from handrail_schemas.state import State
from handrail_schemas.summary import settings_of, summarize
from handrail_schemas.transient import FolderAnswer, FolderQuery


class Changes(NamedTuple):
    """A patch or a list of changed files, with warnings for the user."""

    text: bytes
    caveats: list[str]
    """Warnings, chiefly about changes that a user might expect but that are missing."""


class Runtimes(Protocol):
    """Asks the runtimes whether they can work in a folder in place."""

    async def folder(self, query: FolderQuery) -> FolderAnswer: ...


async def needs_upload(runtimes: Runtimes, path: str) -> bool:
    """Whether the runtimes cannot see a folder. A path that is no folder here counts as theirs."""
    if not os.path.isdir(path):
        return False
    with suppress(Unavailable):
        query = FolderQuery(path=path, folder_id=folder_id(Path(path)))
        return not (await runtimes.folder(query)).in_place
    return True


async def upload(
    settings: Settings,
    blobs: Blobs,
    path: str,
    secrets: Mapping[str, str],
    fingerprints: Sequence[Fingerprint] = (),
) -> Snapshot:
    folder = check_folder(path, settings.home)
    with data_folder(settings.home):
        policy = guards.load_policy(settings).tightened_by(read_policy(folder))
        masker = await upload_masker(settings, folder, KnownSecrets(secrets, fingerprints))
        screen = Screen(policy.denied_paths(writing=False), path, masker)
        recorder = Recorder(folder, _store(settings, folder), settings.home, screen=screen)
        tracker = Tracker(recorder, blobs)
    try:
        return await tracker.snapshot(None)
    except CheckpointError as error:
        raise HandrailError(f"Cannot upload {path}: {error}.") from None
    finally:
        await tracker.close()


async def diff(settings: Settings, blobs: Blobs, state: State, stat: bool = False) -> Changes:
    """Return the changes from the conversation's first checkpoint to its latest."""
    async with reading(settings, blobs, state) as (store, first, latest):
        patch = await in_thread(changes.patch, store, first, latest, stat)
        return Changes(patch, await in_thread(caveats, state, store, first, latest))


async def own_diff(
    settings: Settings,
    source: heritage.Source,
    conversation: str,
    since: str | None = None,
    to: str | None = None,
    stat: bool = False,
) -> Changes:
    """Return the conversation's own changes. With `since`, other people's are included too."""
    state = await heritage.between(source, conversation, since, to)
    async with reading(settings, source.blobs, state) as (store, first, latest):
        own = await own_changes_between(source, conversation, store, (first, latest), since, to)
        trees = (first, latest) if since else (own.before, own.after)
        patch = await in_thread(changes.patch, store, *trees, stat)
        said = await in_thread(caveats, state, store, first, latest)
    if others := own.by_others | own.by_both:
        verb = "includes" if since else "leaves out"
        said.append(f"This {verb} changes to {name_some(others)} that are not the agent's.")
    if own.unattributed and not state.files.copy_id:
        said.append(f"It is not known who changed {name_some(own.unattributed)}.")
    if settings_of(state).heritage and not since:
        said.append("This leaves out the inherited changes. --from step:0 shows them too.")
    return Changes(patch, said)


async def edits(
    settings: Settings, blobs: Blobs, state: State, since: str | None
) -> tuple[str, list[Edit]]:
    """Return the cloned commit, and the edits since that commit or since the snapshot `since`."""
    async with reading(settings, blobs, state) as (store, first, latest):
        old = shipping.tree_of(await shipping.fetch(store, blobs, since)) if since else first
        cloned = await in_thread(changes.cloned_commit, store, first)
        return cloned, await in_thread(changes.edits, store, old, latest)


def caveats(state: State, store: Store, first: str, latest: str) -> list[str]:
    said = []
    if problem := state.files.problem:
        said.append(f"The latest changes are missing, as they have no checkpoint: {problem}.")
    if state.files.first_is_late:
        said.append("The first changes are missing, as they were made before any checkpoint.")
    withheld = withheld_changes.since_snapshot(store, first, latest, bool(state.files.copy_id))
    if withheld:
        named = {path: f"{status}; {why}" for path, status, why in withheld}
        said.append(f"Changed, but left out of checkpoints: {describe(named, len(named))}.")
    if unknown := withheld_changes.not_comparable(store, first, latest):
        said.append(f"Left out of checkpoints, and may have changed: {name_some(unknown)}.")
    new_paths = changes.left_out(store, latest) - changes.left_out(store, first)
    added = dict.fromkeys(new_paths - {path for path, _, _ in withheld}, "")
    if new := sorted(
        (p for p in collapsed(added) if not is_history(p)), key=lambda p: (p.count("/"), p)
    ):
        more = f", and {len(new) - 8:,} more" if len(new) > 8 else ""
        said.append(f"New, but left out of checkpoints: {', '.join(new[:8])}{more}.")
    if not state.at_rest:
        said.append("The agent is still at work, so more may change.")
    return said


def _store(settings: Settings, folder: Path) -> Store:
    find_git = cache(partial(programs.find, "git", settings.home, folder))
    return Store(store_folder(settings.home, settings.tenant, folder), find_git)


@asynccontextmanager
async def reading(
    settings: Settings, blobs: heritage.Readable, state: State
) -> AsyncIterator[tuple[Store, str, str]]:
    """Fetch the first and the latest checkpoint. Yields the store and the ids of both trees."""
    files, store = state.files, _store(settings, Path(summarize(state).workspace))
    if files.snapshot is None and state.sandbox_id:
        why = files.problem or "they are turned off"
        raise HandrailError(f"The changes are not known, as there is no checkpoint: {why}.")
    try:
        with data_folder(settings.home):
            first, latest = [
                shipping.tree_of(await shipping.fetch(store, blobs, each) if each else [])
                for each in (files.first, files.snapshot)
            ]
            yield store, first, latest
    except CheckpointError as error:
        raise HandrailError(f"Cannot read the checkpoints: {error}.") from None
    finally:
        store.close()
