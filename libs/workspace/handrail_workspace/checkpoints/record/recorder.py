"""Turns a folder into a tree of the checkpoint store. It does blocking I/O."""

import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING

from handrail_schemas.events.snapshots import EMPTY_TREE, HOLDS_SECRET, IGNORED, PIECE_BYTES
from handrail_schemas.limits import MIB
from handrail_workspace.checkpoints import layout
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from handrail_workspace.checkpoints.git_history.git_objects import LOOSE_OBJECT, PACK
from handrail_workspace.checkpoints.git_history.history_filter import (
    WithheldObjects,
    filtered_pack,
    withheld_loose,
)
from handrail_workspace.checkpoints.layout import SnapshotMetadataEntryPrefix
from handrail_workspace.checkpoints.left_out_paths import read_absent
from handrail_workspace.checkpoints.record.ignores import GitIgnoreRules
from handrail_workspace.checkpoints.record.local_copy_recorder import (
    IgnoredAndSecretFileBackupWriter,
)
from handrail_workspace.checkpoints.record.scanner import (
    FolderChangeScanner,
    ScannedFolderEntry,
    WorkspaceTooLargeError,
)
from handrail_workspace.checkpoints.store import (
    CheckpointGitBlobToWrite,
    CheckpointGitTreeStore,
    GitCommandFailedError,
)
from handrail_workspace.credentials.discovery import credential_in
from handrail_workspace.safe_open import open_file, read_link

if TYPE_CHECKING:
    from handrail_workspace.watcher import FileEventListener, WorkspaceWatch

SCAN_CACHE_FILE = "picture-2.json"
_LOGINS = re.compile(
    rb"(?i)(?<=://)(?:(?<=http://)|(?<=https://))[^/@\s]+@|(?m:^[ \t]*extraheader\b.*\n)"
)

Edits = dict[str, tuple[ScannedFolderEntry | None, ScannedFolderEntry | None]]


class _FileHoldsSecretError(Exception):
    """A file holds the named secret, so it must be left out of the snapshot."""

    def __init__(self, name: str, withheld: WithheldObjects | None = None) -> None:
        self.name, self.withheld = name, withheld


class FolderSnapshotRecorder:
    """Records one folder again and again, reading only the files that changed since last time."""

    def __init__(
        self,
        root: Path,
        store: CheckpointGitTreeStore,
        data: Path,
        watch: "WorkspaceWatch | None" = None,
        checkpoint_filter: CheckpointPathFilter | None = None,
    ) -> None:
        """`data` is Handrail's data folder, which may be in the root or around it."""
        self.store = store
        self.tree: str | None = None
        self._root, self._watch = root, watch
        self._data = os.path.relpath(data, root)
        self._with_history = True
        self._unsaved = False
        self._checkpoint_filter = checkpoint_filter or CheckpointPathFilter()
        self.ignores = GitIgnoreRules(store, root, is_copy=root.is_relative_to(data))
        self._scanner = FolderChangeScanner(
            root,
            self.ignores,
            self._exclusion_reason,
            self._on_folder,
            self._checkpoint_filter,
            read_absent(store),
        )
        self._local = IgnoredAndSecretFileBackupWriter(
            root, store.local, self._no_copy_reason, self._on_folder
        )
        self._reference: bytes | None = None
        """The reference to the local copies that the current tree holds."""

    @property
    def left_out(self) -> dict[str, str]:
        return self._scanner.left_out

    def listen(self) -> "FileEventListener | None":
        return self._watch.listen() if self._watch else None

    def may_have_changed(self) -> bool:
        changed = self._watch.peek() if self._watch and self.tree else None
        return changed is None or any(
            replaced
            or self.left_out.get(path) != IGNORED
            or path in self._local.contents.paths
            or path.endswith(".gitignore")
            for path, replaced in changed.items()
        )

    def record(self, thorough: bool = False) -> str:
        """`thorough` also finds what no watcher sees, such as a write from another host."""
        changed = self._watch.take() if self._watch else None
        if self.tree is None or thorough:
            changed = None
        # A failure leaves `self.tree` empty, so that the next call starts again.
        tree, self.tree = self.tree or self._load(), None
        try:
            edits = self._scanner.scan(changed)
        except WorkspaceTooLargeError:
            if not self._with_history:
                self._with_history = True
                raise
            self._with_history = False
            return self.record()
        if (first := next(writes := self._writes(tree, edits, changed), None)) is not None:
            large = sum(new.size for _, new in edits.values() if new) > MIB
            tree, self._unsaved = self.store.write(tree, chain([first], writes), large), True
        self.tree = tree
        return tree

    def close(self) -> None:
        """Saves the scan cache, so that the folder's next recorder need not read every file."""
        if self._watch:
            self._watch.close()
        if self.tree and self._unsaved:
            with suppress(OSError):
                reference = (self._reference or b"").decode()
                saved = [self.tree, self._scanner.scan_cache, reference, self._searched_for()]
                self.store.write_file(SCAN_CACHE_FILE, json.dumps(saved).encode())

    def _load(self) -> str:
        with suppress(OSError, ValueError, TypeError):
            saved = json.loads((self.store.folder / SCAN_CACHE_FILE).read_bytes())
            tree, folders, reference, searched_for = saved
            if searched_for == self._searched_for() and self.store.has(tree):
                self._scanner.load(
                    {
                        folder: {
                            name: ScannedFolderEntry(SnapshotMetadataEntryPrefix(e[0]), *e[1:])
                            for name, e in entries.items()
                        }
                        for folder, entries in folders.items()
                    }
                )
                self._reference = reference.encode() or None
                return str(tree)
        self._scanner.load({})
        self._reference = None
        return EMPTY_TREE

    def _searched_for(self) -> str:
        """Identifies the secrets. A scan cache that was made with other secrets is not valid."""
        return self._checkpoint_filter.masker.fingerprint

    def _on_folder(self, descriptor: int, folder: str) -> None:
        self.store.check_open()
        if self._watch:
            self._watch.add(descriptor, folder)

    def _exclusion_reason(self, path: str) -> str | None:
        if path == self._data:
            return "Handrail's data folder"
        if not self._with_history and layout.is_git_data(path):
            return "too large with the history"
        return None

    def _no_copy_reason(self, path: str) -> str | None:
        """Returns the reason for making no local copy of a left-out path, if there is one."""
        return (
            "forbidden by policy"
            if self._checkpoint_filter.forbids(path)
            else self._exclusion_reason(path)
        )

    def _writes(
        self, tree: str, edits: Edits, changed: set[str] | None
    ) -> Iterator[CheckpointGitBlobToWrite | str]:
        if tree == EMPTY_TREE:
            yield _whole(layout.HAS_MODES, layout.REGULAR, b"")
        for path, folder in self._scanner.new_modes.items():
            if path in self._scanner.scan_cache:
                yield layout.tree_path(SnapshotMetadataEntryPrefix.MODE, path)
                yield from _mode(path, folder)
        yield from self._edits(edits)
        # Which files hold a secret is known only now that they have been read.
        if (reference := self._local.record(self.left_out, changed)) != self._reference:
            self._reference, place = reference, layout.LOCAL_COPIES
            yield _whole(place, layout.REGULAR, reference) if reference else place

    def _edits(self, edits: Edits) -> Iterator[CheckpointGitBlobToWrite | str]:
        for path, (old, new) in sorted(edits.items()):
            if old:
                yield from layout.possible_tree_paths(path)
            if new and new.kind is SnapshotMetadataEntryPrefix.FILE:
                try:
                    yield from self._file(path, new)
                    yield from _mode(path, new)
                    continue
                except (
                    OSError,
                    GitCommandFailedError,
                    zlib.error,
                ):  # the last two for damaged git objects
                    self.store.check_open()
                    why = "unreadable"
                except _FileHoldsSecretError as secret:
                    why = f"{HOLDS_SECRET} {secret.name}"
                    if secret.withheld:
                        yield _withheld(path, secret.withheld)
                self._scanner.put(
                    path, new := ScannedFolderEntry(SnapshotMetadataEntryPrefix.LEFT_OUT, why)
                )
            if new:
                yield _whole(layout.tree_path(new.kind, path), layout.REGULAR, new.detail.encode())
                yield from _mode(path, new)

    def _file(self, path: str, entry: ScannedFolderEntry) -> Iterator[CheckpointGitBlobToWrite]:
        place, mode = (
            layout.tree_path(SnapshotMetadataEntryPrefix.FILE, path, entry.detail),
            entry.detail,
        )
        if mode == layout.LINK:
            data = read_link(self._root, path)
        elif self._checkpoint_filter.masker and layout.is_git_data(path) and PACK.fullmatch(path):
            yield from self._pack(path, place)
            return
        else:
            with open_file(self._root, path) as file:
                if entry.size > PIECE_BYTES:
                    self._search(path, file)
                    yield CheckpointGitBlobToWrite(
                        place, mode, entry.size, _pieces(file, entry.size)
                    )
                    return
                data = file.read(entry.size)
        if layout.is_git_data(path) and path.endswith("/config"):
            data = _LOGINS.sub(b"", data)
        self._search(path, BytesIO(data))
        # The masker does not yet know a credential that was written a moment ago.
        if mode != layout.LINK and (name := credential_in(path, data)):
            raise _FileHoldsSecretError(name)
        yield _whole(place, mode, data)

    def _pack(self, path: str, place: str) -> Iterator[CheckpointGitBlobToWrite]:
        with (
            open_file(self._root, path) as file,
            filtered_pack(self.store, path, file, self._checkpoint_filter.masker) as (
                pack,
                withheld,
            ),
        ):
            size = pack.seek(0, os.SEEK_END)
            pack.seek(0)
            yield CheckpointGitBlobToWrite(place, layout.REGULAR, size, _pieces(pack, size))
        if withheld:
            yield _withheld(path, withheld)

    def _search(self, path: str, file: IO[bytes]) -> None:
        if name := self._checkpoint_filter.secret_in(path, file):
            if loose := LOOSE_OBJECT.fullmatch(path):
                id = loose["id"].replace("/", "")
                raise _FileHoldsSecretError(
                    name, withheld_loose(id, file, self._checkpoint_filter.masker)
                )
            raise _FileHoldsSecretError(name)


def _mode(path: str, entry: ScannedFolderEntry) -> Iterator[CheckpointGitBlobToWrite]:
    """Yields the entry that records a path's mode, unless the mode is the usual one."""
    if (
        entry.kind is SnapshotMetadataEntryPrefix.LEFT_OUT
        or entry.detail == layout.LINK
        or layout.is_git_data(path)
    ):
        return
    if entry.mode != layout.usual_mode(entry.kind, entry.detail):
        yield _whole(
            layout.tree_path(SnapshotMetadataEntryPrefix.MODE, path),
            layout.REGULAR,
            layout.mode_text(entry.mode),
        )


def _withheld(path: str, withheld: WithheldObjects) -> CheckpointGitBlobToWrite:
    listed = json.dumps(withheld, sort_keys=True).encode()
    return _whole(
        layout.tree_path(SnapshotMetadataEntryPrefix.WITHHELD, path), layout.REGULAR, listed
    )


def _whole(place: str, mode: str, data: bytes) -> CheckpointGitBlobToWrite:
    return CheckpointGitBlobToWrite(place, mode, len(data), [data])


def _pieces(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Yields exactly `size` bytes. A file that shrinks is padded, and is read again next time."""
    for at in range(0, size, PIECE_BYTES):
        wanted = min(PIECE_BYTES, size - at)
        yield file.read(wanted).ljust(wanted, b"\0")
