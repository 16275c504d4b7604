"""Detects the changes in a folder from file metadata, without reading the files' content."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from handrail_schemas import limits
from handrail_schemas.events.snapshots import IGNORED
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from handrail_workspace.checkpoints.layout import (
    EXECUTABLE,
    LINK,
    REGULAR,
    STAGING_PREFIX,
    SnapshotMetadataEntryPrefix,
    is_git_data,
)
from handrail_workspace.checkpoints.record.ignores import EXCLUDE, GitIgnoreRules
from handrail_workspace.checkpoints.store import CheckpointError
from handrail_workspace.safe_open import open_folder

# A file that was written this recently could be written again without its times changing.
RACY_NANOSECONDS = 2 * 10**9
PATH_BYTES = 3500
GIT_TEMPORARY_PREFIXES = ("tmp_obj_", "tmp_pack_", ".tmp-")
"""A partly written object or pack is of no use, and cannot be searched for secrets."""


class WorkspaceTooLargeError(CheckpointError):
    """The folder has more paths or bytes than a checkpoint may hold."""


class ScannedFolderEntry(NamedTuple):
    """What the latest scan saw at one path."""

    kind: SnapshotMetadataEntryPrefix
    detail: str = ""
    """A file's mode, or why the path is left out."""
    size: int = 0
    stamp: str = ""
    """The inode and times, which change with the file. Empty if they cannot be relied on."""
    mode: int = 0
    """The permission bits of a file or folder."""


ScanCache = dict[str, dict[str, ScannedFolderEntry]]
"""Maps each folder's path to its entries by name."""
StatResults = dict[str, os.stat_result | None]


class FolderChangeScanner:
    """Keeps a cache of a folder's entries, and reports how the folder differs from the cache."""

    def __init__(
        self,
        root: Path,
        ignores: GitIgnoreRules,
        exclusion_reason: Callable[[str], str | None],
        on_folder: Callable[[int, str], None],
        checkpoint_filter: CheckpointPathFilter,
        absent: Mapping[str, str],
    ) -> None:
        """`exclusion_reason` may give a reason to leave a path out.

        `on_folder` is called with each folder before the folder is listed. While a path in `absent`
        does not exist, it counts as left out for the reason given there.
        """
        self._absent = absent
        self._absent_in: dict[str, list[str]] = {}
        for path in absent:
            self._absent_in.setdefault(_folder(path), []).append(path)
        self._root, self._ignores, self._checkpoint_filter = root, ignores, checkpoint_filter
        self._exclusion_reason, self._on_folder = exclusion_reason, on_folder
        self.new_modes: dict[str, ScannedFolderEntry] = {}
        """The folders whose only change in the last scan was their mode."""
        self.load({})

    def load(self, scan_cache: ScanCache) -> None:
        self.scan_cache: ScanCache = {"": {}} | scan_cache
        self.left_out: dict[str, str] = {}
        self._paths = self._bytes = 0
        for folder, entries in scan_cache.items():
            for name, entry in entries.items():
                self._count(_join(folder, name), entry, +1)

    def scan(
        self, changed: set[str] | None
    ) -> dict[str, tuple[ScannedFolderEntry | None, ScannedFolderEntry | None]]:
        """Scans the `changed` paths, or all paths if that is None.

        Returns the old and new entry of each path that may differ.
        """
        if changed is None or not changed.isdisjoint((".git", ".git/info", EXCLUDE)):
            self._ignores.reload()
            named, whole = set[str](), [""]
        else:
            named = changed
            changed_rules = {
                path for path in named if os.path.basename(path) in (".gitignore", ".git")
            }
            if any(path.endswith("/index") and is_git_data(path) for path in named):
                changed_rules |= self._ignores.after_new_index()
            whole = [_folder(path) for path in changed_rules if _folder(path) in self.scan_cache]
        edits: dict[str, tuple[ScannedFolderEntry | None, ScannedFolderEntry | None]] = {}
        listed: set[str] = set()
        self.new_modes = {}
        # Each pass covers one level of folders, so git is asked once for each level.
        while named or whole:
            found = dict(self._look_up(named)) if named else {}
            for folder in set(whole) - listed:
                found |= self._list(folder)
            listed.update(whole)
            for path in (path for path in found if f"/{path}".endswith("/.git")):
                self._ignores.note_repository(_folder(path), exists=bool(found[path]))
            ignored = self._ignores.ignored_among(
                [
                    path
                    for path, info in found.items()
                    if info and not is_git_data(path) and (whole or self._is_new(path, info))
                ]
            )
            whole, named, now = [], set(), time.time_ns()
            for path in sorted(found):  # a folder before what is in it
                if (entries := self.scan_cache.get(_folder(path))) is None:
                    continue
                old, info = entries.get(os.path.basename(path)), found[path]
                new = info and self._entry(path, info, path in ignored, now)
                if info is None and path in self._absent:
                    new = ScannedFolderEntry(
                        SnapshotMetadataEntryPrefix.LEFT_OUT, self._absent[path]
                    )
                if new and new.kind is SnapshotMetadataEntryPrefix.FOLDER:
                    whole.append(path)
                    if old and old.kind is SnapshotMetadataEntryPrefix.FOLDER and old != new:
                        entries[os.path.basename(path)] = self.new_modes[path] = old = new
                if new != old or (
                    new
                    and new.kind is SnapshotMetadataEntryPrefix.FILE
                    and not (listed and new.stamp)
                ):
                    edits[path] = edits.get(path, (old,))[0], new
                    self.put(path, new)
            self._check_size()
        return {path: edit for path, edit in edits.items() if _folder(path) in self.scan_cache}

    def put(self, path: str, new: ScannedFolderEntry | None) -> None:
        entries, name = self.scan_cache[_folder(path)], os.path.basename(path)
        for inner in list(self.scan_cache.get(path, ())):
            self.put(_join(path, inner), None)
        self.scan_cache.pop(path, None)
        if old := entries.pop(name, None):
            self._count(path, old, -1)
        if new:
            entries[name] = new
            self._count(path, new, +1)
            if new.kind is SnapshotMetadataEntryPrefix.FOLDER:
                self.scan_cache[path] = {}

    def _count(self, path: str, entry: ScannedFolderEntry, sign: int) -> None:
        self._paths += sign
        self._bytes += sign * entry.size
        if entry.kind is SnapshotMetadataEntryPrefix.LEFT_OUT and sign > 0:
            self.left_out[path] = entry.detail
        else:
            self.left_out.pop(path, None)

    def _check_size(self, more: int = 0) -> None:
        if self._paths > limits.CHECKPOINT_PATHS or more > limits.CHECKPOINT_PATHS:
            raise WorkspaceTooLargeError(
                f"it has over {limits.CHECKPOINT_PATHS:,} paths that are not ignored"
            )
        if self._bytes > limits.CHECKPOINT_BYTES:
            limit = limits.CHECKPOINT_BYTES // limits.MIB
            raise WorkspaceTooLargeError(f"it has over {limit:,} MiB that are not ignored")

    def _is_new(self, path: str, info: os.stat_result) -> bool:
        """False for a path that was already a file, which the ignore rules have let through."""
        old = self.scan_cache.get(_folder(path), {}).get(os.path.basename(path))
        return not (
            old and old.kind is SnapshotMetadataEntryPrefix.FILE and not stat.S_ISDIR(info.st_mode)
        )

    def _look_up(self, paths: Iterable[str]) -> Iterator[tuple[str, os.stat_result | None]]:
        for path in paths:
            if _folder(path) in self.scan_cache:
                try:
                    with open_folder(self._root, _folder(path)) as parent_fd:
                        yield path, os.lstat(os.path.basename(path), dir_fd=parent_fd)
                except OSError:
                    yield path, None

    def _list(self, folder: str) -> StatResults:
        found: StatResults = {_join(folder, name): None for name in self.scan_cache.get(folder, ())}
        found |= dict.fromkeys(self._absent_in.get(folder, ()))
        try:
            with open_folder(self._root, folder) as descriptor:
                self._on_folder(descriptor, folder)
                names = os.listdir(descriptor)
                self._check_size(len(names))
                for name in names:
                    with suppress(FileNotFoundError):
                        found[_join(folder, name)] = os.lstat(name, dir_fd=descriptor)
        except OSError:
            if not folder:
                raise
        return found

    def _entry(
        self, path: str, info: os.stat_result, ignored: bool, now: int
    ) -> ScannedFolderEntry | None:
        mode, history = info.st_mode, is_git_data(path)
        if history and path.endswith(".lock"):  # A restored lock file would block git for good.
            return None
        if history and os.path.basename(path).startswith(GIT_TEMPORARY_PREFIXES):
            return None
        if self._checkpoint_filter.name_holds_secret(path) or os.path.basename(path).startswith(
            STAGING_PREFIX
        ):
            return None
        if not ignored and self._checkpoint_filter.forbids(path):
            return ScannedFolderEntry(SnapshotMetadataEntryPrefix.LEFT_OUT, "forbidden by policy")
        if path == ".git" and not stat.S_ISDIR(mode):
            return ScannedFolderEntry(
                SnapshotMetadataEntryPrefix.LEFT_OUT, "its history is outside the workspace"
            )
        if reason := IGNORED if ignored else self._exclusion_reason(path):
            return ScannedFolderEntry(SnapshotMetadataEntryPrefix.LEFT_OUT, reason)
        if path.count("/") >= limits.CHECKPOINT_DEPTH or len(os.fsencode(path)) > PATH_BYTES:
            return ScannedFolderEntry(SnapshotMetadataEntryPrefix.LEFT_OUT, "too deep")
        if stat.S_ISDIR(mode):
            if not os.access(self._root / path, os.R_OK | os.X_OK):
                return ScannedFolderEntry(SnapshotMetadataEntryPrefix.LEFT_OUT, "unreadable")
            return ScannedFolderEntry(SnapshotMetadataEntryPrefix.FOLDER, mode=mode & 0o777)
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return ScannedFolderEntry(SnapshotMetadataEntryPrefix.LEFT_OUT, "not a file")
        if info.st_size > limits.CHECKPOINT_FILE_BYTES and not history:
            return ScannedFolderEntry(
                SnapshotMetadataEntryPrefix.LEFT_OUT,
                f"over {limits.CHECKPOINT_FILE_BYTES // limits.MIB} MiB",
            )
        return ScannedFolderEntry(
            SnapshotMetadataEntryPrefix.FILE,
            LINK if stat.S_ISLNK(mode) else EXECUTABLE if mode & stat.S_IXUSR else REGULAR,
            info.st_size,
            stamp_of(info, now),
            mode & 0o777,
        )


def stamp_of(info: os.stat_result, now: int) -> str:
    """Returns a text that changes with the file, or "" if the file is too new for that to hold."""
    settled = now - info.st_ctime_ns > RACY_NANOSECONDS
    return f"{info.st_ino} {info.st_mtime_ns} {info.st_ctime_ns}" if settled else ""


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def _folder(path: str) -> str:
    return path.rpartition("/")[0]
