"""Tracks the values that a runtime worker masks besides a conversation's own secrets.

These are every secret that the tenant has saved, and every value that the conversation's folder is
known to have held: its credentials, and the secrets of the conversations that worked in it. A
folder's values are kept encrypted in the data folder, because copies of them outlive both their
file and the worker.
"""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter, ValidationError

from handrail_bus.log.event_log import EventLog
from handrail_common.files import delete_old_files, replace_file
from handrail_common.logger import logger
from handrail_core import sealing
from handrail_core.secrets.saved_secrets import SavedSecretValues
from handrail_schemas.formats.json_values import digest
from handrail_schemas.limits import CREDENTIAL_KEEP_SECONDS
from handrail_workspace.credentials.index import CredentialsFoundInFolderIndex, within_limit
from handrail_workspace.masking.masker import SecretToMask
from handrail_workspace.watcher import InotifyWatcher, WorkspaceWatch

IDLE_SECONDS = 600
"""A folder that has not been asked about for this long is no longer watched."""

_VALUES = TypeAdapter(list[SecretToMask])


class FolderCredentialHistory:
    """Stores the values that a tenant's folders have held, on this host's disk. Methods block."""

    def __init__(self, data: Path, tenant: str, key: Callable[[], bytes]) -> None:
        self._folder, self._tenant, self._key = data / "runtime" / "credentials", tenant, key

    def read(self, root: Path) -> list[SecretToMask]:
        with suppress(FileNotFoundError, ValidationError):
            sealed = (path := self._path(root)).read_bytes()
            os.utime(path)
            return _VALUES.validate_json(sealing.unseal(self._key(), sealed, path.name) or "")
        return []

    def add(
        self, root: Path, earlier: Sequence[SecretToMask], present: Sequence[SecretToMask]
    ) -> tuple[SecretToMask, ...]:
        """Stores the values. Returns all of the folder's, including other processes' additions."""
        stored = self.read(root)
        known = within_limit([*stored, *earlier, *present], present)
        if known != stored:
            self._write(self._path(root), known)
        return tuple(known)

    def prune(self) -> None:
        delete_old_files(self._folder, CREDENTIAL_KEEP_SECONDS)

    def _write(self, path: Path, values: list[SecretToMask]) -> None:
        public = sealing.public_key_of(self._key())
        try:
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            replace_file(path, sealing.seal(public, _VALUES.dump_json(values).decode(), path.name))
        except OSError as error:  # This worker still masks the values.
            logger.warning("cannot remember a folder's credentials", cause=error.strerror)

    def _path(self, root: Path) -> Path:
        return self._folder / f"{self._tenant}.{digest(os.fsencode(root))[:32]}"


@dataclass
class _CachedFolderCredentials:
    """A folder's credential index, with the values known for it and the time of its last use."""

    index: CredentialsFoundInFolderIndex
    values: tuple[SecretToMask, ...] = ()
    used: float = 0
    updating: bool = False
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class SecretsToMaskProvider:
    """Supplies the values to mask: the tenant's saved secrets, and each folder's credentials."""

    def __init__(self, log: EventLog, data: Path, key: Callable[[], bytes]) -> None:
        self.saved = SavedSecretValues(log, key)
        self._data = data
        self._history = FolderCredentialHistory(data, log.tenant, key)
        self._watcher = InotifyWatcher()
        self._folders: dict[Path, _CachedFolderCredentials] = {}

    async def __aenter__(self) -> Self:
        self._history.prune()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._watcher.close()

    async def of_folder(
        self, root: Path, secrets: Sequence[SecretToMask], reread: bool
    ) -> tuple[SecretToMask, ...]:
        """Returns every value that the folder is known to have held.

        `secrets` belong to a conversation that works in the folder, and so may write them there.
        With `reread`, values that other processes on this host have learnt are included.
        """
        if root not in self._folders:
            self._forget_idle_folders()
            self._folders[root] = _CachedFolderCredentials(
                CredentialsFoundInFolderIndex(root, self._data, WorkspaceWatch(self._watcher))
            )
        folder = self._folders[root]
        folder.used = time.monotonic()

        def update() -> None:
            folder.index.refresh()
            folder.values = self._history.add(root, folder.values, [*secrets, *folder.index.values])

        async with folder.lock:
            # If this is cancelled, the thread may not have finished when the next caller comes.
            if reread or folder.updating or folder.index.needs_refresh():
                folder.updating = True
                await asyncio.to_thread(update)
                folder.updating = False
        return folder.values

    def _forget_idle_folders(self) -> None:
        for root, folder in list(self._folders.items()):
            if time.monotonic() - folder.used > IDLE_SECONDS and not folder.lock.locked():
                self._folders.pop(root).index.close()
