"""A client's side of a workspace: sending it to the runtimes, and getting the changes back."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Protocol

from handrail._settings import Settings
from handrail._stack import programs
from handrail._stack.bus import data_folder
from handrail_runtime.checkpoints import changes, shipping
from handrail_runtime.checkpoints.recorder import Recorder
from handrail_runtime.checkpoints.shipping import Blobs, in_thread
from handrail_runtime.checkpoints.store import CheckpointError, Store
from handrail_runtime.checkpoints.tracker import Snapshot, Tracker
from handrail_runtime.workspace import check_folder, folder_id, store_folder
from handrail_schemas.errors import HandrailError, Invalid, Unavailable
from handrail_schemas.state import State
from handrail_schemas.summary import summarize
from handrail_schemas.transient import FolderAnswer, FolderQuery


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


async def upload(settings: Settings, blobs: Blobs, path: str) -> Snapshot:
    folder = check_folder(path, settings.home)
    with data_folder(settings.home):
        tracker = Tracker(Recorder(folder, _store(settings, folder), settings.home), blobs)
    try:
        return await tracker.snapshot(None)
    except CheckpointError as error:
        raise HandrailError(f"Cannot upload {path}: {error}.") from None
    finally:
        await tracker.close()


async def diff(settings: Settings, blobs: Blobs, state: State, stat: bool = False) -> bytes:
    """From the conversation's first checkpoint to its latest."""
    async with _reading(settings, state) as store:
        return await _patch(store, blobs, state.files.first, state.files.snapshot, stat)


async def apply(settings: Settings, blobs: Blobs, state: State, folder: Path) -> bytes:
    """Bring into a folder the changes that it has not had yet. Gives an account of them."""
    folder, files, summary = folder.resolve(), state.files, summarize(state)
    if not folder.is_dir():
        raise Invalid(f"{folder} is not a folder. Name the one that is to get the changes.")
    last = files.checkpoint
    if not summary.copied and last and last.folder_id == folder_id(folder):
        return b""
    receipt = settings.home / "applied" / store_folder(settings.home, state.id, folder).name
    async with _reading(settings, state) as store:
        # A conversation that began in the folder itself has left some of its changes there.
        bases = [receipt.read_text()] if receipt.exists() else [files.first, files.left_at]
        conflict = None
        for base in dict.fromkeys(filter(None, bases)):
            try:
                patch = await _patch(store, blobs, base, files.snapshot)
                applied = bool(patch) and await in_thread(changes.apply, store, patch, folder)
            except changes.Conflict as error:
                conflict = error
                continue
            receipt.parent.mkdir(exist_ok=True)
            receipt.write_text(files.snapshot or base)
            return await _patch(store, blobs, base, files.snapshot, stat=True) if applied else b""
        if conflict:
            raise conflict
        return b""


def _store(settings: Settings, folder: Path) -> Store:
    find_git = cache(partial(programs.find, "git", settings.home, folder))
    return Store(store_folder(settings.home, settings.tenant, folder), find_git)


@asynccontextmanager
async def _reading(settings: Settings, state: State) -> AsyncIterator[Store]:
    summary, files = summarize(state), state.files
    if files.problem:
        raise HandrailError(f"The latest changes have no checkpoint: {files.problem}.")
    if files.snapshot is None and state.last_started and state.sandbox_id:
        raise HandrailError("This conversation keeps no checkpoints, so its changes are not known.")
    store = _store(settings, Path(summary.workspace))
    try:
        with data_folder(settings.home):
            yield store
    except CheckpointError as error:
        raise HandrailError(f"Cannot read the checkpoints: {error}.") from None
    finally:
        store.close()


async def _patch(
    store: Store, blobs: Blobs, old: str | None, new: str | None, stat: bool = False
) -> bytes:
    if not old or not new or old == new:
        return b""
    trees = [shipping.tree_of(await shipping.fetch(store, blobs, each)) for each in (old, new)]
    return await in_thread(changes.patch, store, trees[0], trees[1], stat)
