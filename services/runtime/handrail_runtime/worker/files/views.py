"""Reads a workspace from its folder or from a checkpoint, through one blocking interface."""

import errno
import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from handrail_schemas.errors import (
    ForbiddenError,
    InvalidInputError,
    ResourceNotFoundError,
    StateConflictError,
)
from handrail_schemas.limits import MIB
from handrail_schemas.rpc.files import FileKind
from handrail_workspace.checkpoints import layout
from handrail_workspace.checkpoints.checkout import GitTreeEntry, items
from handrail_workspace.checkpoints.layout import SnapshotMetadataEntryPrefix
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore
from handrail_workspace.safe_open import open_file, open_folder

LINK_BYTES = 4096


class PathComponentNotFolderError(InvalidInputError):
    """A link or a file stands where a path needs a folder."""


@dataclass(frozen=True, slots=True)
class WorkspaceFileEntry:
    """A file, folder or link in a workspace."""

    path: str
    kind: FileKind
    size: int = 0
    executable: bool = False
    target: str = ""
    lacking: str | None = None
    """The reason why the checkpoint left this path out, if it did."""


class WorkspaceFileReaderProtocol(Protocol):
    """Read-only access to a workspace's files."""

    def node(self, path: str) -> WorkspaceFileEntry: ...

    def children(self, path: str) -> Iterator[WorkspaceFileEntry]: ...

    def read(self, path: str) -> Iterator[bytes]: ...


class LiveWorkspaceFileReader:
    """Reads a workspace from its folder on disk, without following links."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def node(self, path: str) -> WorkspaceFileEntry:
        with explain_os_errors(path), open_folder(self._root, os.path.dirname(path)) as parent_fd:
            return _node(path, parent_fd)

    def children(self, path: str) -> Iterator[WorkspaceFileEntry]:
        with (
            explain_os_errors(path),
            open_folder(self._root, path) as inside,
            os.scandir(inside) as found,
        ):
            for entry in found:
                with suppress(OSError):  # it has gone, or is something else by now
                    yield _node(os.path.join(path, entry.name), inside)

    def read(self, path: str) -> Iterator[bytes]:
        with explain_os_errors(path), open_file(self._root, path) as file:
            yield from _pieces(file, os.fstat(file.fileno()).st_size)


class CheckpointFileTreeReader:
    """Reads a workspace from a tree of the checkpoint store."""

    def __init__(self, store: CheckpointGitTreeStore, tree: str, exits: ExitStack) -> None:
        self.items = {item.path: item for item in items(store, tree)}
        self._children: dict[str, set[str]] = defaultdict(set, {"": set()})
        for path in self.items:
            while path and path not in (siblings := self._children[os.path.dirname(path)]):
                siblings.add(path)
                path = os.path.dirname(path)
        self._asking, self._answers = exits.enter_context(store.start("cat-file", "--batch"))

    def node(self, path: str) -> WorkspaceFileEntry:
        item = self.items.get(path)
        if path in self._children or (item and item.kind is SnapshotMetadataEntryPrefix.FOLDER):
            return WorkspaceFileEntry(path, "folder")
        if item is None:
            raise ResourceNotFoundError(f"There is no {path} in the latest checkpoint.")
        if item.kind is SnapshotMetadataEntryPrefix.LEFT_OUT:
            return WorkspaceFileEntry(path, "other", lacking=self.text(item, 100))
        if item.mode == layout.LINK:
            return WorkspaceFileEntry(path, "link", target=self.text(item, LINK_BYTES))
        return WorkspaceFileEntry(path, "file", item.size, item.mode == layout.EXECUTABLE)

    def children(self, path: str) -> Iterator[WorkspaceFileEntry]:
        return map(self.node, self._children.get(path, ()))

    def read(self, path: str) -> Iterator[bytes]:
        """Yields a file's content. Read all of it before making another call on this view."""
        item = self.items[path]
        self._asking.write(f"{item.id}\n".encode())
        self._asking.flush()
        self._answers.readline()
        yield from _pieces(self._answers, item.size)
        if self._answers.read(1) != b"\n":
            raise StateConflictError(f"The checkpoint has only a part of {path}.")

    def text(self, item: GitTreeEntry, limit: int) -> str:
        kept = b""
        for piece in self.read(item.path):
            kept += piece[: limit - len(kept)]
        return os.fsdecode(kept)


@contextmanager
def explain_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ResourceNotFoundError(f"There is no {path} in the workspace.") from None
    except PermissionError:
        raise ForbiddenError(f"The runtime has no right to {path or 'the workspace'}.") from None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR):
            raise PathComponentNotFolderError(
                f"The way to {path} leads through a link or a file. No link is followed."
            ) from None
        raise StateConflictError(f"{path}: {error.strerror}.") from None


def _node(path: str, parent_fd: int) -> WorkspaceFileEntry:
    info = os.lstat(name := os.path.basename(path) or ".", dir_fd=parent_fd)
    if stat.S_ISREG(info.st_mode):
        return WorkspaceFileEntry(path, "file", info.st_size, bool(info.st_mode & stat.S_IXUSR))
    if stat.S_ISLNK(info.st_mode):
        return WorkspaceFileEntry(path, "link", target=os.readlink(name, dir_fd=parent_fd))
    return WorkspaceFileEntry(path, "folder" if stat.S_ISDIR(info.st_mode) else "other")


def _pieces(file: IO[bytes], size: int) -> Iterator[bytes]:
    while size > 0 and (piece := file.read(min(MIB, size))):
        size -= len(piece)
        yield piece
