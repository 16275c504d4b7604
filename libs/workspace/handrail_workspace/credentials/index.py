"""Indexes the credentials in a folder. After one walk, inotify says which files to read again.

The kernel queues an event before the write that caused it returns. So a refresh that is made after
a command's output was read has seen every file that the command wrote before that output.
"""

import os
import re
import stat
import threading
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from handrail_schemas import limits
from handrail_schemas.formats.json_values import digest, well_formed
from handrail_workspace.credentials import paths
from handrail_workspace.credentials.discovery import credentials_in
from handrail_workspace.credentials.values import looks_random
from handrail_workspace.masking.masker import MARK, SecretToMask
from handrail_workspace.safe_open import open_folder, read_if_there
from handrail_workspace.watcher import WorkspaceWatch

_EVERYTHING = ""


class CredentialsFoundInFolderIndex:
    """The credentials that one folder holds or has held, kept current as its files change."""

    def __init__(self, root: Path, data: Path, watch: WorkspaceWatch | None = None) -> None:
        """`root` is a real path. `data` is Handrail's data folder, which is never searched."""
        self.root = root
        self.values: tuple[SecretToMask, ...] = ()
        """Every value that the folder has held since this index was made, oldest first."""
        self.warnings: dict[str, None] = {}
        """Warnings about what was not searched because of a limit, as an ordered set."""
        self.with_marks: set[str] = set()
        """The credential files in which a `<secret:NAME>` mark has appeared."""
        self.contents: dict[str, bytes] = {}
        """The files that hold credentials now."""
        self._marks: dict[str, set[str]] = {}
        self._data, self._watch = os.path.relpath(data, root), watch
        self._lock = threading.Lock()
        self._pending = {_EVERYTHING}
        self._folders: set[str] = set()
        self._links: dict[str, str] = {}
        """Maps the target of each credential file that is a link to the path of that link."""
        self._digests: dict[str, str] = {}
        self._current: dict[str, list[SecretToMask]] = {}
        self._history: dict[str, dict[SecretToMask, None]] = defaultdict(dict)

    def needs_refresh(self) -> bool:
        """Whether files may have changed. This does not block, and reads no file."""
        if not self._lock.acquire(blocking=False):
            return True
        try:
            self._collect_changes()
            return bool(self._pending)
        finally:
            self._lock.release()

    def refresh(self, may_walk: bool = True) -> None:
        """Reads the changed files, blocking.

        Without `may_walk`, a folder that cannot be watched is not walked again.
        """
        with self._lock:
            self._collect_changes()
            pending, self._pending = self._pending, set()
            if _EVERYTHING in pending and not may_walk:
                self._pending = {_EVERYTHING}
                pending = {*pending, *self._digests} - {_EVERYTHING}
            elif _EVERYTHING in pending:
                self._folders, pending = set(), {*pending, *self._digests}
            for path in sorted(pending):
                if self._is_folder(path):
                    self._walk(path)
                else:
                    self._read(path)

    def include(self, named: Iterable[str]) -> None:
        """Have the next refresh read these files, even in a folder that is not searched."""
        with self._lock:
            self._pending.update(filter(paths.format_of, named))

    def add(self, found: list[SecretToMask]) -> None:
        """Adds values that were found somewhere other than in the folder's files."""
        with self._lock:
            self._add(found)

    def held_by(self, path: str) -> list[SecretToMask]:
        """The credentials that this file holds, or has held."""
        return list(self._history.get(path, ()))

    def close(self) -> None:
        if self._watch:
            self._watch.close()

    def _collect_changes(self) -> None:
        changed = self._watch.take() if self._watch else None
        if changed is None:
            self._pending.add(_EVERYTHING)
            return
        for path in changed:
            if path in self._links or paths.format_of(path) or self._is_folder(path):
                self._pending.add(path)
            else:
                self._folders.discard(path)

    def _is_folder(self, path: str) -> bool:
        with suppress(OSError):
            return stat.S_ISDIR(os.lstat(os.path.join(self.root, path)).st_mode)
        return False

    def _walk(self, top: str) -> None:
        """Walks level by level, so that the limit leaves out only the deepest folders."""
        todo = deque([top])
        while todo:
            folder = todo.popleft()
            if folder == self._data or not paths.is_searched(folder):
                continue
            if len(self._folders) >= limits.CREDENTIAL_FOLDERS and folder not in self._folders:
                self._warn(f"The workspace has over {limits.CREDENTIAL_FOLDERS:,} folders.")
                return
            self._folders.add(folder)
            files, folders = self._list(folder)
            # A project's top is searched even if `python -m venv .` was run there.
            if folder and not paths.GENERATED_MARKERS.isdisjoint(files):
                folders = []
            prefix = f"{folder}/" if folder else ""
            todo.extend(prefix + name for name in sorted(folders))
            for path in sorted(filter(paths.format_of, (prefix + name for name in files))):
                self._read(path)

    def _list(self, folder: str) -> tuple[list[str], list[str]]:
        files: list[str] = []
        folders: list[str] = []
        with suppress(OSError), open_folder(self.root, folder) as descriptor:
            if self._watch:
                self._watch.add(descriptor, folder)
            with os.scandir(descriptor) as entries:
                for entry in entries:
                    (folders if entry.is_dir(follow_symlinks=False) else files).append(entry.name)
        return files, folders

    def _read(self, path: str) -> None:
        """Values are filed under the file that really holds them, whatever link leads there."""
        real = Path(os.path.realpath(self.root / path))
        if not real.is_relative_to(self.root):
            return
        named = path if paths.format_of(path) else self._links.get(path, path)
        if (path := str(real.relative_to(self.root))) != named:
            self._links[path] = named
        data = read_if_there(self.root, path, limits.CREDENTIAL_FILE_BYTES + 1)
        if self._digests.get(path) == (content := digest(data)):
            return
        self._digests[path] = content
        if len(data) > limits.CREDENTIAL_FILE_BYTES:
            self._warn(f"{path} is over {limits.CREDENTIAL_FILE_BYTES // limits.MIB} MiB.")
        if _marks(data) - self._marks.get(path, set()):
            self.with_marks.add(path)
        self._marks[path] = _marks(data)
        self.contents.pop(path, None)
        self._current.pop(path, None)
        if found := self._without_defaults(named, credentials_in(named, data)):
            self.contents[path], self._current[path] = data, found
            self._history[path].update(dict.fromkeys(found))
            self._add(found)

    def _without_defaults(self, path: str, found: list[SecretToMask]) -> list[SecretToMask]:
        """A value that was copied from the project's template is public, unless it is random."""
        if all(looks_random(each.value) for each in found):
            return found
        texts = b"\n".join(
            read_if_there(self.root, template, limits.CREDENTIAL_FILE_BYTES)
            for template in paths.templates_of(path)
        )
        public = set(re.split(r"[\s=:@\"']+", texts.decode(errors="replace")))
        return [each for each in found if looks_random(each.value) or each.value not in public]

    def _add(self, found: list[SecretToMask]) -> None:
        present = (value for each in self._current.values() for value in each)
        known = within_limit([*self.values, *found], present)
        if len(known) > limits.CREDENTIAL_VALUES:
            self._warn(f"The workspace has over {limits.CREDENTIAL_VALUES:,} credentials.")
        if (values := tuple(known[: limits.CREDENTIAL_VALUES])) != self.values:
            self.values = values

    def _warn(self, cause: str) -> None:
        self.warnings[well_formed(f"{cause} Credentials past that limit are not masked.")] = None


def scan(root: Path, data: Path) -> tuple[SecretToMask, ...]:
    """Finds the credentials in a folder once, without watching it. This function blocks."""
    index = CredentialsFoundInFolderIndex(root, data)
    index.refresh()
    return index.values


def within_limit(
    values: Iterable[SecretToMask], present: Iterable[SecretToMask]
) -> list[SecretToMask]:
    """Removes duplicates. Past the limit, it drops the oldest values that are not `present`."""
    known = dict.fromkeys(values)
    if (excess := len(known) - limits.CREDENTIAL_VALUES) > 0:
        needed = set(present)
        for value in [value for value in known if value not in needed][:excess]:
            del known[value]
    return list(known)


def _marks(data: bytes) -> set[str]:
    return set(MARK.findall(data.decode(errors="replace")))
