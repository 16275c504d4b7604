"""A client's side of a workspace: sending it to the runtimes, and getting the changes back."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, Protocol

from handrail._settings import Settings
from handrail._stack import guards, programs
from handrail._stack.bus import data_folder
from handrail._stack.upload_masker import upload_masker
from handrail_runtime.checkpoints import changes, merging, shipping
from handrail_runtime.checkpoints.layout import is_history
from handrail_runtime.checkpoints.recorder import Recorder
from handrail_runtime.checkpoints.screen import Screen
from handrail_runtime.checkpoints.shipping import Blobs, in_thread
from handrail_runtime.checkpoints.store import CheckpointError, Store
from handrail_runtime.checkpoints.tracker import Snapshot, Tracker, collapsed
from handrail_runtime.repositories import run_by_the_host
from handrail_runtime.workspace import check_folder, folder_id, read_policy, store_folder
from handrail_schemas.errors import HandrailError, Invalid, Unavailable
from handrail_schemas.files import Edit
from handrail_schemas.state import State
from handrail_schemas.summary import summarize
from handrail_schemas.transient import FolderAnswer, FolderQuery


class Changes(NamedTuple):
    text: bytes
    caveats: list[str]
    """What a user might expect to be there, and is not."""


class Runtimes(Protocol):
    async def folder(self, query: FolderQuery) -> FolderAnswer: ...


async def needs_upload(runtimes: Runtimes, path: str) -> bool:
    """A path that is no folder here is taken to be one on the runtimes' host."""
    if not os.path.isdir(path):
        return False
    with suppress(Unavailable):
        query = FolderQuery(path=path, folder_id=folder_id(Path(path)))
        return not (await runtimes.folder(query)).in_place
    return True


async def upload(
    settings: Settings, blobs: Blobs, path: str, secrets: Mapping[str, str]
) -> Snapshot:
    folder = check_folder(path, settings.home)
    with data_folder(settings.home):
        policy = guards.load_policy(settings).tightened_by(read_policy(folder))
        masker = await upload_masker(settings, folder, secrets)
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
    """From the conversation's first checkpoint to its latest."""
    async with _reading(settings, blobs, state) as (store, first, latest):
        patch = await in_thread(changes.patch, store, first, latest, stat)
        return Changes(patch, await in_thread(_caveats, state, store, first, latest))


async def apply(settings: Settings, blobs: Blobs, state: State, folder: Path) -> Changes:
    """Bring into a folder the changes that it lacks. The text names the files."""
    folder, files = folder.resolve(), state.files
    if not folder.is_dir():
        raise Invalid(f"{folder} is not a folder. Name the one that is to get the changes.")
    in_place = files.left_at if summarize(state).copied else files.checkpoint
    began_here = in_place and in_place.folder_id == folder_id(folder)
    if began_here and not files.copy_id:
        return Changes(b"", [])
    receipt = settings.home / "applied" / store_folder(settings.home, state.id, folder).name
    had = [receipt.read_text()] if receipt.exists() else []
    had += [in_place.snapshot] if in_place and in_place.snapshot and began_here else []
    async with _reading(settings, blobs, state) as (store, first, latest):
        bases = [shipping.tree_of(await shipping.fetch(store, blobs, each)) for each in had]
        steps = await in_thread(merging.merge, store, [*bases, first], latest, folder)
        if files.snapshot:
            receipt.parent.mkdir(exist_ok=True)
            receipt.write_text(files.snapshot)
        account = os.fsencode("".join(f"{step.verb:8}{step.path}\n" for step in steps))
        obeyed = [Path(os.path.realpath(path)) for path in run_by_the_host(folder)]
        caveats = [
            f"Your git runs or obeys {step.path}. Read it before your next git command."
            for step in steps
            if step.staged and any(map((folder / step.path).is_relative_to, obeyed))
        ]
        return Changes(account, caveats + await in_thread(_caveats, state, store, first, latest))


async def edits(
    settings: Settings, blobs: Blobs, state: State, since: str | None
) -> tuple[str, list[Edit]]:
    """The commit that was cloned, and what has changed since that, or since a snapshot."""
    async with _reading(settings, blobs, state) as (store, first, latest):
        old = shipping.tree_of(await shipping.fetch(store, blobs, since)) if since else first
        cloned = await in_thread(changes.cloned_commit, store, first)
        return cloned, await in_thread(changes.edits, store, old, latest)


def _caveats(state: State, store: Store, first: str, latest: str) -> list[str]:
    said = []
    if problem := state.files.problem:
        said.append(f"The latest changes are missing, as they have no checkpoint: {problem}.")
    if state.files.first_is_late:
        said.append("The first changes are missing, as they were made before any checkpoint.")
    added = dict.fromkeys(changes.left_out(store, latest) - changes.left_out(store, first), "")
    if new := sorted(
        (p for p in collapsed(added) if not is_history(p)), key=lambda p: (p.count("/"), p)
    ):
        more = f", and {len(new) - 8:,} more" * (len(new) > 8)
        said.append(f"New, but left out of checkpoints: {', '.join(new[:8])}{more}.")
    if not state.at_rest:
        said.append("The agent is still at work, so more may change.")
    return said


def _store(settings: Settings, folder: Path) -> Store:
    find_git = cache(partial(programs.find, "git", settings.home, folder))
    return Store(store_folder(settings.home, settings.tenant, folder), find_git)


@asynccontextmanager
async def _reading(
    settings: Settings, blobs: Blobs, state: State
) -> AsyncIterator[tuple[Store, str, str]]:
    """Gives a store that has the first tree and the latest."""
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
