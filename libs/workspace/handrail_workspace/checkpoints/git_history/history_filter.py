"""Keeps the git objects that hold a secret out of a snapshot. These functions block.

An object is compressed, and in a pack it may be a delta, so it has to be unpacked to be searched.
The withheld objects are listed beside the file that held them, and `history_repair` reads that
list.
"""

import json
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Annotated

from pydantic import Field, TypeAdapter, ValidationError

from handrail_workspace.checkpoints.git_history.git_objects import (
    LARGEST_RECORD_BYTES,
    PACK,
    SHA256_DIGITS,
    pieces_of,
    scratch_repository,
)
from handrail_workspace.checkpoints.listing import GitTreeEntry
from handrail_workspace.checkpoints.store import CheckpointError, CheckpointGitTreeStore
from handrail_workspace.masking.masker import SecretMasker

WithheldObjects = dict[str, tuple[str, str]]
"""Maps an object id to its type and, for a commit or tag, its masked text in Latin-1."""
_StoredWithheld = Annotated[
    dict[
        Annotated[str, Field(pattern="^[0-9a-f]{40}([0-9a-f]{24})?$")],
        tuple[
            Annotated[str, Field(pattern="^(blob|tree|commit|tag)$")],
            Annotated[str, Field(pattern=r"^[\x00-\xff]*$")],
        ],
    ],
    Field(min_length=1),
]


def read_withheld(store: CheckpointGitTreeStore, item: GitTreeEntry) -> WithheldObjects:
    with suppress(ValidationError):
        if item.size <= LARGEST_RECORD_BYTES:
            return TypeAdapter(_StoredWithheld).validate_json(
                store.run("cat-file", "blob", item.id)
            )
    raise CheckpointError(f"the snapshot is malformed at {item.path[:200]!r}")


def withheld_loose(id: str, file: IO[bytes], masker: SecretMasker) -> WithheldObjects:
    """Describes a loose object that is known to hold a secret."""
    file.seek(0)
    data = zlib.decompressobj().decompress(file.read(LARGEST_RECORD_BYTES), LARGEST_RECORD_BYTES)
    head, _, content = data.partition(b"\0")
    type = next(
        (each for each in ("commit", "tag", "tree") if head.startswith(each.encode())), "blob"
    )
    return {id: _described(type, content, masker)}


@contextmanager
def filtered_pack(
    store: CheckpointGitTreeStore, path: str, file: IO[bytes], masker: SecretMasker
) -> Iterator[tuple[IO[bytes], WithheldObjects]]:
    """Yields the pack without the objects that hold a secret, and a list of those objects."""
    named = PACK.fullmatch(path)
    assert named
    memo = _GitPackSecretScanCache(store, named["id"])
    if not memo.unsearched(masker) and not memo.withheld:
        yield file, {}
        return
    with scratch_repository(store, len(named["id"]) == SHA256_DIGITS) as scratch:
        scratch.unpack(file)
        if unsearched := memo.unsearched(masker):
            memo.add(masker, _search(scratch, unsearched, masker))
        if not memo.withheld:
            yield file, {}
            return
        ids = scratch.run("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
        kept = b"".join(id + b"\n" for id in ids if id.decode() not in memo.withheld)
        with scratch.temporary_file() as pack:
            scratch.pack_objects(kept, pack, "--window=0", "--delta-base-offset")
            yield pack, memo.withheld


def _search(
    scratch: CheckpointGitTreeStore, wanted: SecretMasker, masker: SecretMasker
) -> WithheldObjects:
    types = {}
    everything = "cat-file", "--batch-all-objects", "--batch", "--unordered", "--buffer"
    with scratch.start(*everything) as (_, batch):
        while head := batch.readline().split():
            if wanted.secret_name_in(pieces := pieces_of(batch, int(head[2]))):
                types[head[0].decode()] = head[1].decode(), int(head[2])
            deque(pieces, 0)
    found = {}
    for id, (type, size) in types.items():
        is_read = type != "blob" and size <= LARGEST_RECORD_BYTES
        found[id] = _described(type, scratch.run("cat-file", type, id) if is_read else b"", masker)
    return found


def _described(type: str, content: bytes, masker: SecretMasker) -> tuple[str, str]:
    return type, masker.mask(content).decode("latin-1") if type in ("commit", "tag") else ""


class _GitPackSecretScanCache:
    """Remembers which secrets a pack was searched for, and which objects held one.

    A pack's name is a digest of its content, so the result never goes out of date.
    """

    def __init__(self, store: CheckpointGitTreeStore, pack_id: str) -> None:
        self._store = store
        self._name = f"searched/{pack_id}" if len(pack_id) >= 40 else None
        self._searched: list[str] = []
        self.withheld: WithheldObjects = {}
        if self._name:
            with suppress(OSError, ValueError):
                self._searched, self.withheld = json.loads((store.folder / self._name).read_bytes())

    def unsearched(self, masker: SecretMasker) -> SecretMasker:
        searched = set(self._searched)
        return masker.filtered(lambda each: self._digest(each) not in searched)

    def add(self, masker: SecretMasker, withheld: WithheldObjects) -> None:
        self._searched = sorted({*self._searched, *map(self._digest, masker.search_items)})
        self.withheld |= withheld
        if self._name:
            self._store.write_file(self._name, json.dumps([self._searched, self.withheld]).encode())

    def _digest(self, secret: object) -> str:
        return self._store.local.keyed_hash(repr(secret))
