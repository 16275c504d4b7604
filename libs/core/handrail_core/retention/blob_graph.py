"""Finds which blobs refer to which others.

A snapshot refers to its pieces and its parent. An inherited history can refer to any blob.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from handrail_bus.log.blobs import BlobObjectStoreEntry, BlobStore
from handrail_core.history import inherited_history
from handrail_schemas.events.artifacts import BlobKind, blobs_of_event
from handrail_schemas.events.snapshots import IncrementalGitPackManifest
from handrail_schemas.limits import KIB

MANIFEST_BYTES = 1024 * KIB

BlobReferences = set[tuple[str, BlobKind]]


class BlobReferenceGraph:
    """The references between the blobs read so far. It fetches metadata unless given `labels`."""

    def __init__(
        self, blobs: BlobStore, labels: dict[str, BlobObjectStoreEntry] | None = None
    ) -> None:
        self._blobs, self._labels, self._opened = blobs, labels, BlobReferences()
        self.names = defaultdict[str, set[str]](set)

    async def load_reachable(self, roots: Iterable[tuple[str, BlobKind]]) -> set[str]:
        """Read the roots and all that they refer to, and return the names of all those blobs."""
        todo = list(roots)
        tops = [name for name, _ in todo]
        while todo:
            if (blob := todo.pop()) not in self._opened:
                self._opened.add(blob)
                todo += (inside := await self._open(*blob))
                self.names[blob[0]] |= {name for name, _ in inside}
        return self.known_reachable(tops)

    def known_reachable(self, tops: Iterable[str]) -> set[str]:
        """Return the given blobs and all that they are already known to refer to."""
        found, todo = set[str](), list(tops)
        while todo:
            if (name := todo.pop()) not in found:
                found.add(name)
                todo += self.names.get(name, ())
        return found

    async def _open(self, name: str, kind: BlobKind) -> BlobReferences:
        if kind not in ("history", "snapshot"):
            return set()
        label = await self._blobs.label(name) if self._labels is None else self._labels.get(name)
        if label is None:
            return set()
        if kind == "history":
            with suppress(ValueError):
                events = inherited_history.events_in(await self._blobs.get(name) or b"")
                named = (each for event in events for each in blobs_of_event(event).items())
                return {each for each in named if each[1] != "secret"}
        if kind == "snapshot" and label.info.get("size", math.inf) <= MANIFEST_BYTES:
            with suppress(ValueError):
                manifest = IncrementalGitPackManifest.model_validate_json(
                    await self._blobs.get(name) or b""
                )
                parent: BlobReferences = (
                    {(manifest.parent, "snapshot")} if manifest.parent else set()
                )
                return parent | {(piece, "plain") for piece in manifest.pack}
        return set()
