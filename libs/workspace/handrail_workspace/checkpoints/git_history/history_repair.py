"""Makes a restored repository valid when its snapshot withheld objects. These functions block.

Each withheld object gets a stand-in: a placeholder for a file, and the masked text for a commit or
a tag. Every object that refers to one is written again under a new id, and the refs and the index
are updated. The repair runs in a new copy before its links are made, so no path can lead out of the
copy.
"""

import hashlib
import os
import re
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ahocorasick_rs import BytesAhoCorasick

from handrail_schemas.limits import MIB
from handrail_workspace.checkpoints.git_history.git_objects import (
    LARGEST_RECORD_BYTES,
    SHA256_DIGITS,
    pieces_of,
    scratch_repository,
)
from handrail_workspace.checkpoints.git_history.history_filter import WithheldObjects
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore
from handrail_workspace.git_safety.settings import git_quoted

PLACEHOLDER = b"Handrail left this file out of its checkpoint, because it holds a secret.\n"
LARGEST_INDEX_BYTES = 64 * MIB

_LINK = re.compile(rb"(?m)^(tree|parent|object) ([0-9a-f]+)$")
_LINKED_TYPES = {b"tree": "tree", b"parent": "commit", b"object": "commit"}
_ID = re.compile(rb"\b[0-9a-f]{40,64}\b")
_HOLD_IDS = ("*HEAD", "packed-refs", "shallow", "refs/**/*", "logs/**/*", "rebase-*/*")
_DERIVED = ("info/commit-graph", "info/commit-graphs/*", "pack/multi-pack-index*", "pack/*.bitmap")


def repair(
    store: CheckpointGitTreeStore,
    repository: Path,
    withheld: WithheldObjects,
    packs: list[Path],
    submodule_commits: Mapping[str, str],
) -> dict[str, str]:
    """`repository` is a `.git` folder. `packs` are those of its packs that were filtered.

    Returns the new ids of its commits, which its superproject needs as `submodule_commits`.
    A snapshot of the first release does not say what a withheld object was: its type is empty.
    """
    objects = repository / "objects"
    sha256 = len(next(iter(withheld or submodule_commits))) == SHA256_DIGITS
    for derived in (path for pattern in _DERIVED for path in objects.glob(pattern)):
        derived.unlink()
    with scratch_repository(store, sha256) as scratch, _without_alternates(objects):
        for pack in packs:
            for suffix in (".idx", ".rev", ".mtimes"):
                pack.with_suffix(suffix).unlink(missing_ok=True)
            scratch.run("index-pack", str(pack))
        scratch.write_file("objects/info/alternates", os.fsencode(git_quoted(str(objects)) + "\n"))
        listed = scratch.run("cat-file", "--batch-all-objects", "--batch-check").splitlines()
        with scratch.start("cat-file", "--batch") as pipes:
            hash = "sha256" if sha256 else "sha1"
            rewriter = _RestoredGitHistoryRepairer(
                objects, hash, withheld, submodule_commits, *pipes
            )
            for id, type, _size in map(bytes.split, listed):
                if type != b"blob":
                    rewriter.rewrite(id.decode(), type.decode())
            rewriter.rewrite_pointers(repository)
    return rewriter.new_commits


def superproject(root: Path, repository: str) -> str | None:
    """Returns the repository that may have this one as a submodule, also relative to `root`."""
    path = Path(repository)
    if path.name == ".git":
        ancestors = [folder / ".git" for folder in path.parent.parents]
    else:
        ancestors = [folder.parent for folder in path.parents if folder.name == "modules"]
    return next((str(each) for each in ancestors if (root / each / "objects").is_dir()), None)


class _RestoredGitHistoryRepairer:
    """Writes stand-ins for withheld objects, and rewrites the objects and refs that name them."""

    def __init__(
        self,
        objects: Path,
        hash: str,
        withheld: WithheldObjects,
        submodule_commits: Mapping[str, str],
        asking: IO[bytes],
        answers: IO[bytes],
    ) -> None:
        self.new_commits: dict[str, str] = {}
        self._submodule_commits = submodule_commits
        self._objects, self._hash, self._withheld = objects, hash, withheld
        self._asking, self._answers = asking, answers
        self._entry = re.compile(rb"([0-7]+) [^\0]*\0(.{%d})" % hashlib.new(hash).digest_size, re.S)
        self._done: set[str] = set()
        self._new_ids: dict[str, str] = {}

    def rewrite(self, id: str, type: str) -> None:
        """Rewrites depth first, without recursion, as a history can overflow Python's stack."""
        stack, entered = [(id, type)], set()
        while stack:
            id, type = stack[-1]
            if id in self._done:
                stack.pop()
                continue
            type, data = self._read(id, type)
            links = [link for link in self._links(type, data) if link[0] not in self._done]
            if links and id not in entered:
                entered.add(id)
                stack += links
                continue
            new = self._with_new_ids(type, data)
            if new != data or id in self._withheld:
                self._new_ids[id] = self._write(type, new)
                if type == "commit":
                    self.new_commits[id] = self._new_ids[id]
            self._done.add(id)

    def rewrite_pointers(self, repository: Path) -> None:
        for folder in (repository, *repository.glob("worktrees/*")):
            for path in (path for pattern in _HOLD_IDS for path in folder.glob(pattern)):
                if path.is_file() and path.stat().st_size <= LARGEST_INDEX_BYTES:
                    path.write_bytes(_ID.sub(self._new_pointer, path.read_bytes()))
            index = folder / "index"
            if index.is_file() and index.stat().st_size <= LARGEST_INDEX_BYTES:
                for id in self._withheld:  # a file may be staged, and in no tree yet
                    self.rewrite(id, "blob")
                body = index.read_bytes()[: -hashlib.new(self._hash).digest_size]
                body = _substituted(body, {**self._submodule_commits, **self._new_ids})
                index.write_bytes(body + hashlib.new(self._hash, body).digest())

    def _new_pointer(self, found: re.Match[bytes]) -> bytes:
        if (id := found[0].decode()) in self._withheld:
            self.rewrite(id, "commit")
        return self._new_ids.get(id, id).encode()

    def _read(self, id: str, expected: str) -> tuple[str, bytes]:
        """Returns the type and content. The content is empty for an object that cannot be read,
        such as the parent of a shallow commit.
        """
        if id in self._withheld:
            type, text = self._withheld[id]
            return type or expected, text.encode("latin-1") or self._stand_in(type or expected)
        self._asking.write(f"{id}\n".encode())
        self._asking.flush()
        match self._answers.readline().split():
            case [_, found, size] if int(size) <= LARGEST_RECORD_BYTES:
                return found.decode(), b"".join(pieces_of(self._answers, int(size)))
            case [_, _, size]:
                deque(pieces_of(self._answers, int(size)), 0)
        return expected, b""

    def _stand_in(self, type: str) -> bytes:
        if type != "commit":
            return b"" if type == "tree" else PLACEHOLDER
        identity = b"Handrail <> 0 +0000"
        tree = self._write("tree", b"").encode()
        return b"tree %s\nauthor %s\ncommitter %s\n\n%s" % (tree, identity, identity, PLACEHOLDER)

    def _links(self, type: str, data: bytes) -> Iterator[tuple[str, str]]:
        if type == "tree":
            for mode, raw in self._entry.findall(data):
                if mode == b"40000":
                    yield raw.hex(), "tree"
                elif raw.hex() in self._withheld:
                    yield raw.hex(), "blob"
        elif type != "blob":
            for key, id in _LINK.findall(data.partition(b"\n\n")[0]):
                yield id.decode(), _LINKED_TYPES[key]

    def _with_new_ids(self, type: str, data: bytes) -> bytes:
        for old, _ in self._links(type, data):
            if new := self._new_ids.get(old):
                spell = bytes.fromhex if type == "tree" else str.encode
                data = data.replace(spell(old), spell(new))
        if type == "tree" and self._submodule_commits:
            for mode, raw in self._entry.findall(data):
                if mode == b"160000" and (new := self._submodule_commits.get(raw.hex())):
                    data = data.replace(raw, bytes.fromhex(new))
        return data

    def _write(self, type: str, content: bytes) -> str:
        data = b"%s %d\0%s" % (type.encode(), len(content), content)
        id = hashlib.new(self._hash, data).hexdigest()
        if not (path := self._objects / id[:2] / id[2:]).exists():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(zlib.compress(data))
        return id


def _substituted(data: bytes, new_ids: Mapping[str, str]) -> bytes:
    """Replaces the binary ids in a git index, both in its entries and in its extensions."""
    pairs = [(bytes.fromhex(old), bytes.fromhex(new)) for old, new in new_ids.items()]
    result, matcher = bytearray(data), BytesAhoCorasick([old for old, _ in pairs])
    for number, start, end in matcher.find_matches_as_indexes(data):
        result[start:end] = pairs[number][1]
    return bytes(result)


@contextmanager
def _without_alternates(objects: Path) -> Iterator[None]:
    """A snapshot may come from anybody, and must not make git read this host's repositories."""
    alternates, moved_path = objects / "info/alternates", objects / "info/alternates.aside"
    if not alternates.exists():
        yield
        return
    alternates.rename(moved_path)
    try:
        yield
    finally:
        moved_path.rename(alternates)
