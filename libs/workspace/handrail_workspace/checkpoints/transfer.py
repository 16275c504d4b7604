"""Uploads snapshots to the object store and fetches them. A snapshot's id is its manifest's digest.

Each snapshot builds on the one before, but every 16th skips back over 15 of them, every 256th over
255, and so on. So a chain stays short, and a change is stored only a few times.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from pydantic import ValidationError

from handrail_common.blob_protocols import BlobReaderProtocol, BlobWriterProtocol
from handrail_schemas.events.snapshots import EMPTY_TREE, PIECE_BYTES, IncrementalGitPackManifest
from handrail_workspace.checkpoints.disk_space import DiskSpaceGuard
from handrail_workspace.checkpoints.store import CheckpointError, CheckpointGitTreeStore

SKIP = 16
LONGEST_CHAIN = 128

P = ParamSpec("P")
T = TypeVar("T")

# The event loop's default threads are few, and quick work must not have to wait for them.
_threads = ThreadPoolExecutor(32, "checkpoint")


async def in_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    return await asyncio.wrap_future(_threads.submit(work, *args, **kwargs))


class SnapshotMissingError(CheckpointError):
    """A snapshot, or a blob that it needs, is missing or cannot be read."""


@dataclass(frozen=True)
class SnapshotInIncrementalChain:
    """One snapshot of a chain, with its manifest."""

    snapshot: str
    manifest: IncrementalGitPackManifest


SnapshotChain = list[SnapshotInIncrementalChain]
"""All the snapshots that one snapshot builds on, followed by that snapshot."""


def tree_of(chain: SnapshotChain) -> str:
    return chain[-1].manifest.tree if chain else EMPTY_TREE


async def upload_snapshot(
    store: CheckpointGitTreeStore,
    blobs: BlobWriterProtocol,
    chain: SnapshotChain,
    tree: str,
    ignore: str,
) -> SnapshotChain:
    """Uploads `tree` as the next snapshot of the chain, unless the chain already ends with it."""
    if chain and (tree, ignore) == (tree_of(chain), chain[-1].manifest.ignore):
        return chain
    number, step = chain[-1].manifest.number + 1 if chain else 0, 1
    while number and number % (step * SKIP) == 0:
        step *= SKIP
    kept = [link for link in chain if link.manifest.number <= number - step][: LONGEST_CHAIN - 1]
    manifest = IncrementalGitPackManifest(
        tree=tree, number=number, parent=kept[-1].snapshot if kept else None, ignore=ignore
    )
    with store.temporary_file() as pack:
        if tree != EMPTY_TREE:
            await in_thread(store.pack, tree_of(kept), tree, pack)
        # The bus may be on this disk too, and half of a snapshot there would be of no use.
        DiskSpaceGuard(store.folder).expect(pack.tell())
        pack.seek(0)
        while piece := pack.read(PIECE_BYTES):
            manifest.pack.append(await blobs.put(piece))
    return [
        *kept,
        SnapshotInIncrementalChain(await blobs.put(manifest.model_dump_json().encode()), manifest),
    ]


async def fetch_snapshot(
    store: CheckpointGitTreeStore, blobs: BlobReaderProtocol, snapshot: str
) -> SnapshotChain:
    """Downloads the parts of a snapshot that the checkpoint store lacks."""
    chain: SnapshotChain = []
    wanted: str | None = snapshot
    while wanted:
        try:
            manifest = IncrementalGitPackManifest.model_validate_json(await _get(blobs, wanted))
        except ValidationError:
            raise SnapshotMissingError(
                f"{wanted} is not a snapshot that this release can read"
            ) from None
        chain.insert(0, SnapshotInIncrementalChain(wanted, manifest))
        if len(chain) > LONGEST_CHAIN:
            raise SnapshotMissingError(f"{snapshot} builds on over {LONGEST_CHAIN} others")
        wanted = manifest.parent
    already_stored = await in_thread(store.has, *(link.manifest.tree for link in chain))
    for link in chain:
        if link.manifest.pack and link.manifest.tree not in already_stored:
            with store.temporary_file() as pack:
                space = DiskSpaceGuard(store.folder)
                for piece in link.manifest.pack:
                    space.expect(len(data := await _get(blobs, piece)))
                    pack.write(data)
                pack.seek(0)
                await in_thread(store.unpack, pack)
    return chain


async def _get(blobs: BlobReaderProtocol, name: str) -> bytes:
    if (data := await blobs.get(name)) is None:
        raise SnapshotMissingError(f"the blob {name} is missing or damaged")
    return data
