"""Reads the paths and contents of snapshots, for planning a merge or an undo.

It does blocking I/O.
"""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import IO, Self

from handrail_workspace.changesets.path_state import UNKNOWN, PathChange, PathState
from handrail_workspace.checkpoints.layout import META, blob_id, path_and_parents
from handrail_workspace.checkpoints.listing import list_tree
from handrail_workspace.checkpoints.store import CheckpointError, CheckpointGitTreeStore
from handrail_workspace.checkpoints.versions import PathVersion, SnapshotFileVersionReader


@dataclass(frozen=True)
class SnapshotPathStates:
    """The paths of one snapshot, without git's own data."""

    paths: dict[str, PathState]
    unprotected: frozenset[str]

    def get(self, path: str) -> PathState | None:
        if path in self.paths:
            return self.paths[path]
        return None if self.unprotected.isdisjoint(path_and_parents(path)) else UNKNOWN

    def inside(self, folder: str) -> list[str]:
        return [path for path in (*self.paths, *self.unprotected) if path.startswith(f"{folder}/")]


class SnapshotReader:
    """Reads snapshots through one git process. Use it as a context manager, which ends git."""

    def __init__(self, store: CheckpointGitTreeStore) -> None:
        self.store = store
        self.local_paths: set[str] = set()
        """The paths with a local copy, which may hold credentials and is never shown."""
        self._versions = SnapshotFileVersionReader(store)
        self._seen: dict[str, PathVersion] = {}
        self._added: dict[str, bytes] = {}
        self._exits = ExitStack()
        self._pipes: tuple[IO[bytes], IO[bytes]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Each answer was checked when it was read, so git's exit status adds nothing.
        with suppress(CheckpointError):
            self._exits.close()

    def listing(self, tree: str, local: bool = True) -> SnapshotPathStates:
        """Without `local`, the files that only this host has a copy of count as unprotected."""
        contents = self._versions.read(tree)
        hidden = {path for path, each in contents.paths.items() if each.local and not local}
        return SnapshotPathStates(
            {p: self._state(p, each) for p, each in contents.paths.items() if p not in hidden},
            frozenset(hidden | contents.unprotected.keys()),
        )

    def repositories(self, tree: str) -> set[str]:
        """The `.git` folders that the snapshot has."""
        paths = (item.path for item in list_tree(self.store, tree, [META]).items)
        return {path.removesuffix("/HEAD") for path in paths if f"/{path}".endswith("/.git/HEAD")}

    def changes(self, old: str, new: str) -> list[PathChange]:
        """Lists the changes, except at paths that either snapshot does not protect."""
        return [
            PathChange(path, *(self._state(path, each) if each else None for each in versions))
            for path, versions in self._versions.differences(old, new).items()
        ]

    def read(self, id: str) -> bytes:
        if id in self._added:
            return self._added[id]
        if (version := self._seen[id]).local:
            return self._versions.data(version)
        if self._pipes is None:
            self._pipes = self._exits.enter_context(self.store.start("cat-file", "--batch"))
        asking, answers = self._pipes
        asking.write(f"{id}\n".encode())
        asking.flush()
        found = answers.readline().split()[1:2] == [b"blob"]
        if not found or blob_id(data := answers.read(version.size + 1)[:-1]) != id:
            raise CheckpointError("the content of a file is missing or damaged")
        return data

    def add(self, data: bytes) -> str:
        """Holds content that is in no snapshot, such as the result of a merge. Returns its id."""
        self._added[id := blob_id(data)] = data
        return id

    def has(self, id: str) -> bool:
        return id in self._added or id in self._seen

    def _state(self, path: str, version: PathVersion) -> PathState:
        self._seen[version.id] = version
        if version.local:
            self.local_paths.add(path)
        return PathState(version.kind, version.id, version.executable, version.mode)
