"""Keeps encrypted copies, on this host only, of files that must stay off the bus.

It does blocking I/O.

These are the files that git ignores and the files that hold a secret. An index lists them, and a
snapshot holds only a keyed hash of that index. The key never leaves this folder, so nobody who
reads the snapshot can test a guess at a file's content.
"""

import hmac
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from handrail_common.files import replace_file
from handrail_schemas import limits
from handrail_workspace.checkpoints.disk_space import DiskSpaceGuard
from handrail_workspace.checkpoints.errors import CheckpointError
from handrail_workspace.checkpoints.layout import blob_id

KEY = "key"
NONCE_BYTES, TAG_BYTES = 12, 16
SMALL_BYTES = 64 * limits.KIB


@dataclass(frozen=True, slots=True)
class PathVersion:
    """The kind, content and mode that one path had in one snapshot."""

    kind: Literal["file", "link", "folder"]
    id: str = ""
    """The git blob id of the content. Empty for a folder."""
    mode: int | None = None
    """The permission bits. None for a link, and in a snapshot that has no modes."""
    executable: bool = False
    size: int = 0
    local: bool = field(default=False, compare=False)
    """The content is in a local copy, and may hold credentials."""


@dataclass(frozen=True)
class SnapshotPathVersionIndex:
    """The version of each path in a snapshot, or in its index of local copies."""

    paths: dict[str, PathVersion] = field(default_factory=dict)
    unprotected: dict[str, str] = field(default_factory=dict)
    """The paths whose content is not known, each with the reason."""


class IgnoredAndSecretFileBackupStore:
    """A folder of encrypted file contents and of the indexes that list them."""

    def __init__(self, folder: Path, make_parent: Callable[[], None]) -> None:
        self.folder = folder
        self._make_parent = make_parent

    def put(self, data: bytes) -> str:
        """Store a file's content, and return its git blob id."""
        self._write(self.keyed_hash(id := blob_id(data)), data)
        return id

    def has(self, id: str) -> bool:
        return (self.folder / self.keyed_hash(id)).exists()

    def read(self, id: str) -> bytes:
        if (data := self._read(self.keyed_hash(id))) is None:
            raise CheckpointError("the local copy of a file is missing or damaged")
        return data

    def keep_index(self, contents: SnapshotPathVersionIndex) -> bytes:
        """Store an index, and return the reference that stands for it in a snapshot."""
        paths = {path: astuple(version) for path, version in contents.paths.items()}
        data = json.dumps([paths, contents.unprotected], sort_keys=True).encode()
        reference = self.keyed_hash(blob_id(data)).encode()
        # With this name, a listing of the snapshot's tree is enough to find the index.
        self._write(blob_id(reference), data)
        return reference

    def read_index(self, reference_id: str | None) -> SnapshotPathVersionIndex:
        """Reads an index by its reference's git blob id. Another host's index reads as empty."""
        if reference_id is None or (data := self._read(reference_id)) is None:
            return SnapshotPathVersionIndex()
        paths, unprotected = json.loads(data)
        return SnapshotPathVersionIndex(
            {path: PathVersion(*fields) for path, fields in paths.items()}, unprotected
        )

    def prune(self) -> None:
        """Deletes copies beyond the limit, large ones first, so a log cannot push out `.env`."""
        with suppress(OSError):
            found = [(path.stat(), path) for path in self.folder.iterdir() if path.name != KEY]
            excess = sum(info.st_size for info, _ in found) - limits.LOCAL_COPY_STORE_BYTES
            found.sort(key=lambda each: (each[0].st_size <= SMALL_BYTES, each[0].st_mtime))
            for info, path in found:
                if excess <= 0:
                    return
                path.unlink()
                excess -= info.st_size

    def keyed_hash(self, text: str) -> str:
        return hmac.new(self._key("name"), text.encode(), "sha256").hexdigest()

    def _key(self, purpose: str) -> bytes:
        """Derives a key from the store's secret.

        The secret is kept as the target of a link, which only the first of several processes can
        create.
        """
        path = self.folder / KEY
        if not path.is_symlink():
            self._make_parent()
            self.folder.mkdir(mode=0o700, exist_ok=True)
            with suppress(FileExistsError):
                path.symlink_to(os.urandom(32).hex())
        return hmac.digest(os.readlink(path).encode(), purpose.encode(), "sha256")

    def _write(self, name: str, data: bytes) -> None:
        path, cipher = self.folder / name, ChaCha20Poly1305(self._key("content"))
        with suppress(FileNotFoundError):
            if path.stat().st_size == NONCE_BYTES + len(data) + TAG_BYTES:
                os.utime(path)
                return
        DiskSpaceGuard(self.folder).expect(len(data))
        nonce = os.urandom(NONCE_BYTES)
        replace_file(path, nonce + cipher.encrypt(nonce, data, name.encode()))

    def _read(self, name: str) -> bytes | None:
        try:
            sealed = (self.folder / name).read_bytes()
            cipher = ChaCha20Poly1305(self._key("content"))
            return cipher.decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], name.encode())
        except (FileNotFoundError, InvalidTag, ValueError):
            return None
