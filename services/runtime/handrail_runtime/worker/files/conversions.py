"""Converts a workspace's files as git would, to compare them with a commit. It does blocking I/O.

A checkpoint has files as they are on disk. Git stores text with LF line endings where it is asked
to, and a pointer in place of a file of Git LFS. Both are worked out here, so no filter runs.
"""

import hashlib
import os
import posixpath
import tempfile
from collections.abc import Iterator
from pathlib import Path

from handrail_runtime.worker.files.views import CheckpointFileTreeReader
from handrail_schemas.limits import FILE_BYTES, GIT_CONFIG_BYTES
from handrail_workspace.checkpoints.git_history.git_objects import pieces_of
from handrail_workspace.checkpoints.layout import LINK, SnapshotMetadataEntryPrefix
from handrail_workspace.checkpoints.store import CheckpointGitBlobToWrite, CheckpointGitTreeStore

_ATTRIBUTES = ("filter", "text", "eol")
_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n"


def as_committed(
    store: CheckpointGitTreeStore, view: CheckpointFileTreeReader, head: str, files: str
) -> str:
    """The tree `files`, which holds the ordinary files of `view`, as git would store it."""
    plain = {
        p: entry
        for p, entry in view.items.items()
        if entry.kind is SnapshotMetadataEntryPrefix.FILE and entry.mode != LINK
    }
    rules = [path for path in plain if posixpath.basename(path) == ".gitattributes"]
    autocrlf = ".git/config" in plain and _has_autocrlf(store, view)
    if not (rules or autocrlf):
        return files
    changed = (each for each in store.differences(head, files) if each.new)
    old_ids = {each.place: each.old for each in changed if each.place in plain}
    attributes = _attributes(store, view, rules, list(old_ids))

    with store.start("cat-file", "--batch") as (asking, answers):

        def was_committed_with_crlf(path: str) -> bool:
            if (id := old_ids[path]) is None:
                return False
            asking.write(f"{id}\n".encode())
            asking.flush()
            _, *kind_and_size = answers.readline().split()
            if kind_and_size == [b"missing"]:
                return False
            return b"\r\n" in b"".join(pieces_of(answers, int(kind_and_size[1])))

        def converted() -> Iterator[CheckpointGitBlobToWrite]:
            for path, (filter_, text, eol) in attributes.items():
                item, data = plain[path], None
                if filter_ == "lfs" and item.size:
                    data = _pointer(view, path)
                elif item.size <= FILE_BYTES and (mode := _text_mode(text, eol, autocrlf)):
                    whole = b"".join(view.read(path))
                    if b"\r\n" in whole and (
                        mode == "always" or not (b"\0" in whole or was_committed_with_crlf(path))
                    ):
                        data = whole.replace(b"\r\n", b"\n")
                if data is not None:
                    yield CheckpointGitBlobToWrite(path, item.mode, len(data), [data])

        return store.write(files, converted())


def _text_mode(text: str, eol: str, autocrlf: bool) -> str | None:
    if text == "set" or (text == "unspecified" and eol in ("lf", "crlf")):
        return "always"
    return "auto" if text == "auto" or (text == "unspecified" and autocrlf) else None


def _pointer(view: CheckpointFileTreeReader, path: str) -> bytes | None:
    """Returns the file's Git LFS pointer, or None if it is one already (it was not fetched)."""
    digest, start = hashlib.sha256(), b""
    for piece in view.read(path):
        digest.update(piece)
        start = start or piece[:100]
    if start.startswith(b"version https://git-lfs"):
        return None
    return _POINTER.format(digest.hexdigest(), view.items[path].size).encode()


def _has_autocrlf(store: CheckpointGitTreeStore, view: CheckpointFileTreeReader) -> bool:
    text = os.fsencode(view.text(view.items[".git/config"], GIT_CONFIG_BYTES))
    ask = "config", "--file", "-", "--no-includes", "--get", "core.autocrlf"
    value = store.run(*ask, given=text, ok=(0, 1, 3, 128)).strip().lower()
    return value in (b"true", b"input", b"yes", b"on", b"1")


def _attributes(
    store: CheckpointGitTreeStore,
    view: CheckpointFileTreeReader,
    rules: list[str],
    paths: list[str],
) -> dict[str, list[str]]:
    """Has git read copies of the rules in an empty repository, as a store overrides attributes."""
    with tempfile.TemporaryDirectory(prefix="handrail-attributes-") as folder:
        (tree := Path(folder, "files")).mkdir()
        for path in rules:
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            (tree / path).write_bytes(os.fsencode(view.text(view.items[path], GIT_CONFIG_BYTES)))
        where = f"--git-dir={folder}/git", f"--work-tree={tree}"
        store.run(*where, "init", "--quiet", "--template=", cwd=tree)
        stdin = b"".join(os.fsencode(path) + b"\0" for path in paths)
        ask = "check-attr", "-z", "--stdin", *_ATTRIBUTES
        answer = store.run(*where, *ask, given=stdin, cwd=tree)
    values, count = os.fsdecode(answer).split("\0")[2::3], len(_ATTRIBUTES)
    return {path: values[n * count : (n + 1) * count] for n, path in enumerate(paths)}
