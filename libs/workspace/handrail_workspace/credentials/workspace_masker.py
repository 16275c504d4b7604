"""A sandbox's masker, which learns a workspace's credential before a command can print it."""

import asyncio
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from handrail_workspace.credentials.index import CredentialsFoundInFolderIndex
from handrail_workspace.masking.masker import MARK, SecretMasker, SecretToMask
from handrail_workspace.watcher import InotifyWatcher, WorkspaceWatch

CALL_CHARS = 4000
"""Only this many characters of a call are searched for the paths of credential files."""
MASKED = (
    "Credentials are masked in what you are shown. The files hold the real values, and programs "
    "can read them. To copy a value, use a command such as cp: do not type its mask."
)


@cache
def _watcher() -> InotifyWatcher:
    """A user may have few inotify instances, so all the sandboxes of a process share one."""
    return InotifyWatcher()


class CredentialDiscoveringOutputMasker(SecretMasker):
    """Masks the worker's secrets, and the credentials that it finds in a watched workspace."""

    def __init__(self) -> None:
        super().__init__()
        self.index: CredentialsFoundInFolderIndex | None = None
        self._given: tuple[SecretToMask, ...] = ()
        self._discovered: tuple[SecretToMask, ...] = ()
        self._walking = False
        self._reported: set[str] = set()

    def watch(self, root: Path, data: Path) -> CredentialsFoundInFolderIndex:
        self.index = self.index or CredentialsFoundInFolderIndex(
            root, data, WorkspaceWatch(_watcher())
        )
        return self.index

    def include_paths_in(self, text: str, seen_at: str) -> None:
        """Also searches the credential files that a call names, even in skipped folders."""
        if self.index:
            words = re.findall(r"[\w.@+/-]+", text[:CALL_CHARS])
            named = {os.path.normpath(word.removeprefix(f"{seen_at}/")) for word in words}
            self.index.include(path for path in named if not path.startswith(("/", "..")))

    async def catch_up(self, given: Sequence[SecretToMask]) -> None:
        """Loads `given`, the values that the worker masks, and reads the changed files.

        The files are read in a thread, so that a walk does not hold up the other sandboxes.
        """
        if tuple(given) != self._given:
            self._given = tuple(given)
            self._load(self._given + self._discovered)
        if self.index and self.index.needs_refresh():
            self._walking = True
            try:
                await asyncio.to_thread(self.index.refresh)
            finally:
                self._walking = False
        self.refresh()

    def refresh(self) -> None:
        """Learns new values. If no credential file has changed, this costs one system call."""
        if self.index is None:
            return
        if not self._walking:
            self.index.refresh(may_walk=False)
        if self.index.values is not self._discovered:
            self._discovered = self.index.values
            self._load(self._given + self._discovered)

    def held_by(self, path: str) -> dict[str, str]:
        """Returns the credentials that a file holds or has held, by the names of their masks."""
        values = {each.value for each in self.index.held_by(path)} if self.index else set()
        return {each.name: each.value for each in self.secrets if each.value in values}

    def new_notes(self, output: str) -> list[str]:
        """Returns the notes about masking that this sandbox has not yet given the model."""
        notes = list(self.index.warnings) if self.index else []
        shown = set(MARK.findall(output))
        if any(each.discovered and each.name in shown for each in self.secrets):
            notes.append(MASKED)
        new = [note for note in notes if note not in self._reported]
        self._reported.update(new)
        return new

    def close(self) -> None:
        if self.index:
            self.index.close()
        self.index = None
