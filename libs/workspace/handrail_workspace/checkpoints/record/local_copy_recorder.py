"""Chooses which left-out paths get a local copy, and keeps the copies current.

It does blocking I/O.
"""

import os
import stat
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from handrail_schemas import limits
from handrail_schemas.events.snapshots import HOLDS_SECRET, IGNORED
from handrail_workspace.checkpoints.layout import is_git_data, path_and_parents
from handrail_workspace.checkpoints.local_copies import (
    IgnoredAndSecretFileBackupStore,
    PathVersion,
    SnapshotPathVersionIndex,
)
from handrail_workspace.checkpoints.record.scanner import stamp_of
from handrail_workspace.credentials.paths import GENERATED_MARKERS
from handrail_workspace.safe_open import open_file, open_folder, read_link

GENERATED_FOLDERS = frozenset(
    """
    node_modules bower_components vendor Pods .venv venv site-packages .tox .nox .eggs .terraform
    .gradle .yarn .pnpm-store .dart_tool .stack-work deps build _build .build dist out target obj
    DerivedData .next .nuxt .svelte-kit .turbo .parcel-cache .cache __pycache__ .pytest_cache
    .mypy_cache .ruff_cache .hypothesis coverage htmlcov .git
    """.split()  # noqa: SIM905
)
GENERATED_SUFFIXES = (".o", ".obj", ".a", ".so", ".pyc", ".pyo", ".class", ".egg-info")
GENERATED = "dependencies or build output"
TOO_MANY = "too many ignored files"

StatListing = dict[str, os.stat_result | str]
"""The status of a left-out path and of all paths under it, or the reason for making no copy."""


class IgnoredAndSecretFileBackupWriter:
    """Copies a folder's ignored files, and its files with secrets, to the local copy store."""

    def __init__(
        self,
        root: Path,
        copies: IgnoredAndSecretFileBackupStore,
        no_copy_reason: Callable[[str], str | None],
        on_folder: Callable[[int, str], None],
    ) -> None:
        """`no_copy_reason` may give a reason not to read a path.

        `on_folder` is called with each folder before the folder is listed.
        """
        self._root, self._copies = root, copies
        self._no_copy_reason, self._on_folder = no_copy_reason, on_folder
        self._listings: dict[str, StatListing] = {}
        self._stamps: dict[str, str] = {}
        self._reference: bytes | None = None
        self._unpruned_bytes = limits.LOCAL_COPY_BYTES  # so that the first copy prunes
        self.contents = SnapshotPathVersionIndex()

    def record(self, left_out: dict[str, str], changed: set[str] | None) -> bytes | None:
        """Returns the reference for the snapshot, or None if nothing has a local copy."""
        wanted = _candidates(left_out)
        touched = {outer for path in changed or () for outer in path_and_parents(path)}
        stale = {
            path
            for path in wanted
            if changed is None
            or path not in self._listings
            or path in touched
            or not changed.isdisjoint(path_and_parents(path))
        }
        if not stale and len(wanted) == len(self._listings):
            return self._reference
        listings = {p: self._list(p) if p in stale else self._listings[p] for p in wanted}
        self.contents, self._stamps = self._copy(listings, stale)
        self._listings = listings
        self._reference = self._copies.keep_index(self.contents) if self.contents.paths else None
        if self.contents.paths and self._unpruned_bytes >= limits.LOCAL_COPY_BYTES:
            self._unpruned_bytes = 0
            self._copies.prune()
        return self._reference

    def _copy(
        self, listings: dict[str, StatListing], stale: set[str]
    ) -> tuple[SnapshotPathVersionIndex, dict[str, str]]:
        """Copies the smallest listings first, so a large folder cannot crowd out `.env`."""
        contents, stamps, now = SnapshotPathVersionIndex(), dict[str, str](), time.time_ns()
        room = limits.LOCAL_COPY_BYTES
        for top, listing in sorted(listings.items(), key=lambda each: (_size(each[1]), each[0])):
            paths = len(contents.paths) + len(listing)
            if _size(listing) > room or paths > limits.LOCAL_COPY_PATHS:
                contents.unprotected[top] = TOO_MANY
                continue
            room -= _size(listing)
            for path, info in listing.items():
                if isinstance(info, str):
                    contents.unprotected[path] = info
                    continue
                stamps[path] = stamp_of(info, now) if top in stale else self._stamps.get(path, "")
                known = self.contents.paths.get(path)
                unchanged = top not in stale or "" != stamps[path] == self._stamps.get(path)
                try:
                    contents.paths[path] = known if known and unchanged else self._read(path, info)
                except _UnreadableFileError:
                    contents.unprotected[path] = "unreadable"
        return contents, stamps

    def _read(self, path: str, info: os.stat_result) -> PathVersion:
        mode = info.st_mode & 0o777
        if stat.S_ISDIR(info.st_mode):
            return PathVersion("folder", mode=mode, local=True)
        is_link = stat.S_ISLNK(info.st_mode)
        try:
            if is_link:
                data = read_link(self._root, path)
            else:
                with open_file(self._root, path) as file:
                    data = file.read(info.st_size)
        except OSError:
            raise _UnreadableFileError from None
        id = self._copies.put(data)
        self._unpruned_bytes += len(data)
        if is_link:
            return PathVersion("link", id, size=len(data), local=True)
        return PathVersion("file", id, mode, bool(mode & stat.S_IXUSR), len(data), local=True)

    def _list(self, top: str) -> StatListing:
        listing: StatListing = {}
        todo = [top]
        while todo:
            path = todo.pop()
            try:
                listing[path] = info = self._look_at(path)
                if not isinstance(info, str) and stat.S_ISDIR(info.st_mode):
                    names = self._names_in(path)
                    if any(marker in names for marker in GENERATED_MARKERS):
                        listing[path] = GENERATED
                    else:
                        todo += [f"{path}/{name}" for name in names]
            except OSError:
                listing[path] = "unreadable"
            if len(listing) + len(todo) > limits.LOCAL_COPY_FOLDER_PATHS:
                return {top: TOO_MANY}
        return listing

    def _look_at(self, path: str) -> os.stat_result | str:
        if reason := self._no_copy_reason(path):
            return reason
        folder, _, name = path.rpartition("/")
        with open_folder(self._root, folder) as parent_fd:
            info = os.lstat(name, dir_fd=parent_fd)
        is_folder = stat.S_ISDIR(info.st_mode)
        if name.endswith(GENERATED_SUFFIXES) or (is_folder and name in GENERATED_FOLDERS):
            return GENERATED
        if not (is_folder or stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)):
            return "not a file"
        if not is_folder and info.st_size > limits.LOCAL_COPY_FILE_BYTES:
            return f"over {limits.LOCAL_COPY_FILE_BYTES // limits.MIB} MiB"
        return info

    def _names_in(self, folder: str) -> list[str]:
        with open_folder(self._root, folder) as descriptor:
            self._on_folder(descriptor, folder)
            with os.scandir(descriptor) as entries:
                return [entry.name for entry in islice(entries, limits.LOCAL_COPY_FOLDER_PATHS)]


class _UnreadableFileError(Exception):
    """A file of the workspace cannot be read. A failure to write its copy raises another error."""


def _candidates(left_out: dict[str, str]) -> list[str]:
    # A virtual environment ignores itself from inside, so its entries are left out one by one.
    generated = {os.path.dirname(p) for p in left_out if os.path.basename(p) in GENERATED_MARKERS}
    generated.discard("")
    found = [
        path
        for path, why in left_out.items()
        if (why == IGNORED or why.startswith(HOLDS_SECRET))
        and not (is_git_data(path) or path.endswith(GENERATED_SUFFIXES))
        and os.path.dirname(path) not in generated
    ]
    found.sort(key=lambda path: (left_out[path] == IGNORED, path.count("/"), path))
    return found[: limits.LOCAL_COPY_PATHS]


def _size(listing: StatListing) -> int:
    known = (info for info in listing.values() if not isinstance(info, str))
    return sum(info.st_size for info in known if not stat.S_ISDIR(info.st_mode))
