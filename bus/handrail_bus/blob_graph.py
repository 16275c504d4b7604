"""Finds which blobs refer to which others.

A snapshot refers to its pieces and its parent. An inherited history can refer to any blob.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from handrail_bus import heritage
from handrail_bus.blobs import Blobs, Label
from handrail_schemas.artifacts import Sort, named_by
from handrail_schemas.limits import KIB
from handrail_schemas.snapshots import Manifest

MANIFEST_BYTES = 1024 * KIB

Names = set[tuple[str, Sort]]


class BlobGraph:
    """The references between the blobs read so far. It fetches metadata unless given `labels`."""

    def __init__(self, blobs: Blobs, labels: dict[str, Label] | None = None) -> None:
        self._blobs, self._labels, self._opened = blobs, labels, Names()
        self.names = defaultdict[str, set[str]](set)

    async def reach(self, roots: Iterable[tuple[str, Sort]]) -> set[str]:
        """Read the roots and all that they refer to, and return the names of all those blobs."""
        todo = list(roots)
        tops = [name for name, _ in todo]
        while todo:
            if (blob := todo.pop()) not in self._opened:
                self._opened.add(blob)
                todo += (inside := await self._open(*blob))
                self.names[blob[0]] |= {name for name, _ in inside}
        return self.below(tops)

    def below(self, tops: Iterable[str]) -> set[str]:
        """Return the given blobs and all that they are already known to refer to."""
        found, todo = set[str](), list(tops)
        while todo:
            if (name := todo.pop()) not in found:
                found.add(name)
                todo += self.names.get(name, ())
        return found

    async def _open(self, name: str, sort: Sort) -> Names:
        if sort not in ("history", "snapshot"):
            return set()
        label = await self._blobs.label(name) if self._labels is None else self._labels.get(name)
        if label is None:
            return set()
        if sort == "history":
            with suppress(ValueError):
                events = heritage.events_in(await self._blobs.get(name) or b"")
                named = (each for event in events for each in named_by(event).items())
                return {each for each in named if each[1] != "secret"}
        if sort == "snapshot" and label.info.get("size", math.inf) <= MANIFEST_BYTES:
            with suppress(ValueError):
                manifest = Manifest.model_validate_json(await self._blobs.get(name) or b"")
                parent: Names = {(manifest.parent, "snapshot")} if manifest.parent else set()
                return parent | {(piece, "plain") for piece in manifest.pack}
        return set()
