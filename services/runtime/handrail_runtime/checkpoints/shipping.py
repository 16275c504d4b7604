"""Uploads snapshots to the object store and fetches them. A snapshot's id is its manifest's digest.

Each snapshot builds on the one before, but every 16th skips back over 15 of them, every 256th over
255, and so on. So a chain stays short, and a change is stored only a few times.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import ParamSpec, Protocol, TypeVar

from pydantic import ValidationError

from handrail_runtime.checkpoints.space import SpaceGuard
from handrail_runtime.checkpoints.store import CheckpointError, Store
from handrail_schemas.snapshots import EMPTY_TREE, PIECE_BYTES, Manifest

SKIP = 16
LONGEST_CHAIN = 128

P = ParamSpec("P")
T = TypeVar("T")

# The event loop's default threads are few, and quick work must not have to wait for them.
_threads = ThreadPoolExecutor(32, "checkpoint")


async def in_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    return await asyncio.wrap_future(_threads.submit(work, *args, **kwargs))


class BlobReader(Protocol):
    """The part of the object store that fetching a snapshot needs."""

    async def get(self, name: str) -> bytes | None: ...


class BlobWriter(Protocol):
    """The part of the object store that uploading a snapshot needs."""

    async def put(self, data: bytes) -> str: ...


class Blobs(BlobWriter, BlobReader, Protocol):
    """An object store in which checkpoints can be written, read and kept."""

    async def keep(self, name: str) -> bool: ...


class Missing(CheckpointError):
    """A snapshot, or a blob that it needs, is missing or cannot be read."""


@dataclass(frozen=True)
class Link:
    """One snapshot of a chain, with its manifest."""

    snapshot: str
    manifest: Manifest


Chain = list[Link]
"""All the snapshots that one snapshot builds on, followed by that snapshot."""


def tree_of(chain: Chain) -> str:
    return chain[-1].manifest.tree if chain else EMPTY_TREE


async def ship(store: Store, blobs: BlobWriter, chain: Chain, tree: str, ignore: str) -> Chain:
    """Uploads `tree` as the next snapshot of the chain, unless the chain already ends with it."""
    if chain and (tree, ignore) == (tree_of(chain), chain[-1].manifest.ignore):
        return chain
    number, step = chain[-1].manifest.number + 1 if chain else 0, 1
    while number and number % (step * SKIP) == 0:
        step *= SKIP
    kept = [link for link in chain if link.manifest.number <= number - step][: LONGEST_CHAIN - 1]
    manifest = Manifest(
        tree=tree, number=number, parent=kept[-1].snapshot if kept else None, ignore=ignore
    )
    with store.scratch() as pack:
        if tree != EMPTY_TREE:
            await in_thread(store.pack, tree_of(kept), tree, pack)
        # The bus may be on this disk too, and half of a snapshot there would be of no use.
        SpaceGuard(store.folder).expect(pack.tell())
        pack.seek(0)
        while piece := pack.read(PIECE_BYTES):
            manifest.pack.append(await blobs.put(piece))
    return [*kept, Link(await blobs.put(manifest.model_dump_json().encode()), manifest)]


async def fetch(store: Store, blobs: BlobReader, snapshot: str) -> Chain:
    """Downloads the parts of a snapshot that the checkpoint store lacks."""
    chain: Chain = []
    wanted: str | None = snapshot
    while wanted:
        try:
            manifest = Manifest.model_validate_json(await _get(blobs, wanted))
        except ValidationError:
            raise Missing(f"{wanted} is not a snapshot that this release can read") from None
        chain.insert(0, Link(wanted, manifest))
        if len(chain) > LONGEST_CHAIN:
            raise Missing(f"{snapshot} builds on over {LONGEST_CHAIN} others")
        wanted = manifest.parent
    had = await in_thread(store.has, *(link.manifest.tree for link in chain))
    for link in chain:
        if link.manifest.pack and link.manifest.tree not in had:
            with store.scratch() as pack:
                space = SpaceGuard(store.folder)
                for piece in link.manifest.pack:
                    space.expect(len(data := await _get(blobs, piece)))
                    pack.write(data)
                pack.seek(0)
                await in_thread(store.unpack, pack)
    return chain


async def _get(blobs: BlobReader, name: str) -> bytes:
    if (data := await blobs.get(name)) is None:
        raise Missing(f"the blob {name} is missing or damaged")
    return data
