"""Turns a folder into a tree of the store, reading only the files that changed. It blocks."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import IO, TYPE_CHECKING

from handrail_runtime.checkpoints import layout
from handrail_runtime.checkpoints.ignores import Ignores
from handrail_runtime.checkpoints.layout import Kind
from handrail_runtime.checkpoints.opening import open_file, read_link
from handrail_runtime.checkpoints.scanner import Entry, Scanner, TooLarge
from handrail_runtime.checkpoints.screen import Screen
from handrail_runtime.checkpoints.store import Put, Store
from handrail_schemas.snapshots import EMPTY_TREE, IGNORED, PIECE_BYTES

if TYPE_CHECKING:
    from handrail_runtime.checkpoints.watcher import Watch

PICTURE = "picture-1.json"
_LOGINS = re.compile(
    rb"(?i)(?<=://)(?:(?<=http://)|(?<=https://))[^/@\s]+@|(?m:^[ \t]*extraheader\b.*\n)"
)


class _HoldsSecret(Exception):
    pass


class Recorder:
    def __init__(
        self,
        root: Path,
        store: Store,
        data: Path,
        watch: "Watch | None" = None,
        screen: Screen | None = None,
    ) -> None:
        """`data` is Handrail's data folder, which may be in the root or around it."""
        self.store = store
        self.tree: str | None = None
        self._root, self._watch = root, watch
        self._data = os.path.relpath(data, root)
        self._with_history = True
        self._unsaved = False
        self._screen = screen or Screen()
        self.ignores = Ignores(store, root, is_copy=root.is_relative_to(data))
        self._scanner = Scanner(root, self.ignores, self._excuse, self._on_folder, self._screen)

    @property
    def left_out(self) -> dict[str, str]:
        return self._scanner.left_out

    def may_have_changed(self) -> bool:
        changed = self._watch.peek() if self._watch and self.tree else None
        return changed is None or any(
            replaced or self.left_out.get(path) != IGNORED or path.endswith(".gitignore")
            for path, replaced in changed.items()
        )

    def record(self, thorough: bool = False) -> str:
        """`thorough` also finds what no watcher sees, such as a write from another host."""
        changed = self._watch.take() if self._watch else None
        if self.tree is None or thorough:
            changed = None
        tree, self.tree = self.tree or self._load(), None  # after a failure, begin again
        try:
            edits = self._scanner.scan(changed)
        except TooLarge:
            if not self._with_history:
                self._with_history = True
                raise
            self._with_history = False
            return self.record()
        if edits:
            tree, self._unsaved = self.store.write(tree, self._edits(edits)), True
        self.tree = tree
        return tree

    def close(self) -> None:
        """Leave the picture, so that the next recorder of this folder need not read it all."""
        if self._watch:
            self._watch.close()
        if self.tree and self._unsaved and not self._screen.masker:
            with suppress(OSError):
                self.store.keep(PICTURE, json.dumps([self.tree, self._scanner.picture]).encode())

    def _load(self) -> str:
        with suppress(OSError, ValueError, TypeError):
            tree, folders = json.loads((self.store.folder / PICTURE).read_bytes())
            if not self._screen.masker and self.store.has(tree):  # it was not searched for these
                self._scanner.load(
                    {
                        folder: {name: Entry(Kind(e[0]), *e[1:]) for name, e in entries.items()}
                        for folder, entries in folders.items()
                    }
                )
                return str(tree)
        self._scanner.load({})
        return EMPTY_TREE

    def _on_folder(self, descriptor: int, folder: str) -> None:
        self.store.check_open()
        if self._watch:
            self._watch.add(descriptor, folder)

    def _excuse(self, path: str) -> str | None:
        if path == self._data:
            return "Handrail's data folder"
        if not self._with_history and layout.is_history(path):
            return "too large with the history"
        return None

    def _edits(self, edits: dict[str, tuple[Entry | None, Entry | None]]) -> Iterator[Put | str]:
        for path, (old, new) in sorted(edits.items()):
            if old:
                yield from layout.places(path)
            if new and new.kind is Kind.FILE:
                try:
                    yield from self._file(path, new)
                    continue
                except (OSError, _HoldsSecret) as error:
                    why = (
                        "unreadable" if isinstance(error, OSError) else f"holds the secret {error}"
                    )
                    self._scanner.put(path, new := Entry(Kind.LEFT_OUT, why))
            if new:
                yield _whole(layout.place(new.kind, path), layout.REGULAR, new.detail.encode())

    def _file(self, path: str, entry: Entry) -> Iterator[Put]:
        place, mode = layout.place(Kind.FILE, path, entry.detail), entry.detail
        if mode == layout.LINK:
            data = read_link(self._root, path)
        else:
            with open_file(self._root, path) as file:
                if entry.size > PIECE_BYTES:
                    self._search(path, file)
                    yield Put(place, mode, entry.size, _pieces(file, entry.size))
                    return
                data = file.read(entry.size)
        if layout.is_history(path) and path.endswith("/config"):
            data = _LOGINS.sub(b"", data)
        self._search(path, BytesIO(data))
        yield _whole(place, mode, data)

    def _search(self, path: str, file: IO[bytes]) -> None:
        if name := self._screen.secret_in(path, file):
            raise _HoldsSecret(name)


def _whole(place: str, mode: str, data: bytes) -> Put:
    return Put(place, mode, len(data), [data])


def _pieces(file: IO[bytes], size: int) -> Iterator[bytes]:
    """As many bytes as were promised. A file that shrinks meanwhile is read again next time."""
    for at in range(0, size, PIECE_BYTES):
        wanted = min(PIECE_BYTES, size - at)
        yield file.read(wanted).ljust(wanted, b"\0")
