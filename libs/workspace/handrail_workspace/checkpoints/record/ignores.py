"""Finds the untracked paths that `.gitignore`, `info/exclude` or the user's own list ignore."""

import os
import re
import stat
import subprocess
from collections import defaultdict
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from handrail_schemas import limits
from handrail_schemas.limits import CHECKPOINT_PATHS, KIB, MIB
from handrail_workspace.checkpoints.layout import path_and_parents
from handrail_workspace.checkpoints.record.git_index import read_index
from handrail_workspace.checkpoints.store import CheckpointError, CheckpointGitTreeStore
from handrail_workspace.safe_open import read_if_there

EXCLUDE = ".git/info/exclude"
INHERITED = "inherited-rules"
MATCH_SECONDS = 30
_UNANCHORED = re.compile(rb"(?m)^!?(?:\*\*/)?[^/#\r\n][^/\r\n]*/?(?=\r?$)")
_COMMENTS = re.compile(rb"(?m)^(?:#.*|\r?)\n")


class GitIgnoreRules:
    """The git ignore rules that apply to one folder, including those of nested repositories."""

    def __init__(self, store: CheckpointGitTreeStore, root: Path, is_copy: bool) -> None:
        self.outer_rules = ""
        """The rules that come from outside the folder. A copy of the folder follows them too."""
        self._store = store
        self._root = self._top = root
        self._is_copy = is_copy
        self._nested: set[str] = set()
        self._matched: dict[str, bool] = {}
        """Maps each path that a rule matches to whether git tracks it anyway."""
        self._tracked: dict[Path, set[str]] = {}

    def reload(self) -> None:
        self._matched, self._tracked, self._nested = {}, {}, set()
        ancestors = () if self._is_copy else (self._root, *self._root.parents)
        self._use(next((top for top in ancestors if os.path.lexists(top / ".git")), self._root))
        if self._top != self._root and self._match(self._top, [f"../{self._root.name}"]):
            self._use(self._root)  # as when a home folder is a repository that ignores all

    def note_repository(self, folder: str, exists: bool) -> None:
        """Records whether a folder is a nested repository, in which outer rules do not apply."""
        (self._nested.add if exists and folder else self._nested.discard)(folder)

    def ignored_among(self, paths: list[str]) -> set[str]:
        by_top = defaultdict(list)
        for path in paths:
            by_top[self._top_of(path)].append(path)
        matched = [path for top, group in by_top.items() for path in self._match(top, group)]
        self._matched |= {path: self._is_tracked(path) for path in matched}
        return {path for path in matched if not self._matched[path]}

    def after_new_index(self) -> set[str]:
        """Rereads the index. Returns the matched paths that became tracked or untracked."""
        self._tracked = {}
        return {path for path, was in self._matched.items() if self._is_tracked(path) != was}

    def _top_of(self, path: str) -> Path:
        while self._nested and (path := path.rpartition("/")[0]):
            if path in self._nested:
                return self._root / path
        return self._top

    def _use(self, top: Path) -> None:
        self._top = top
        if self._is_copy:
            own = outer = read_if_there(self._store.folder, INHERITED, MIB)
        else:
            own = _users_own(self._store.find_git())
            above = [each for each in reversed(self._root.parents) if each.is_relative_to(top)]
            lists = [self._read_rules(each, ".gitignore") for each in above]
            outer = b"\n".join([own, *_UNANCHORED.findall(b"\n".join(lists))]).strip()
        self.outer_rules = _for_a_snapshot(outer)
        self._store.write_file("info/exclude", b"\n".join([own, self._read_rules(top, EXCLUDE)]))

    def _read_rules(self, folder: Path, path: str) -> bytes:
        """Reads a whole rule file or raises. Partial rules would let ignored files be recorded."""
        rules = read_if_there(folder, path, limits.IGNORE_FILE_BYTES + 1)
        _check_size(os.path.relpath(folder / path, self._root), len(rules))
        return rules

    def _match(self, top: Path, paths: list[str]) -> list[str]:
        base = max(top, self._root)
        prefix = "" if base == self._root else f"{base.relative_to(self._root)}/"
        self._check_rule_files(top, paths)
        matched = self._store.run(
            f"--work-tree={top}",
            *("check-ignore", "--no-index", "--stdin", "-z"),
            given=os.fsencode("".join(f"./{path.removeprefix(prefix)}\0" for path in paths)),
            cwd=base,
            ok=(0, 1),
            seconds=MATCH_SECONDS,
        )
        return [prefix + path.removeprefix("./") for path in os.fsdecode(matched).split("\0")[:-1]]

    def _check_rule_files(self, top: Path, paths: list[str]) -> None:
        """Checks each `.gitignore` on the way to these paths, as git reads them with no limit."""
        inner = {
            outer
            for folder in set(map(os.path.dirname, paths))
            for outer in path_and_parents(folder)
        }
        above = [each for each in self._root.parents if each.is_relative_to(top)]
        for folder in (self._root, *above, *(self._root / each for each in inner - {".."})):
            try:
                info = os.lstat(folder / ".gitignore")
            except OSError:
                continue
            name = os.path.relpath(folder / ".gitignore", self._root)
            if stat.S_ISFIFO(info.st_mode):  # git would wait for a writer
                raise CheckpointError(f"{name} is a pipe")
            _check_size(name, info.st_size)

    def _is_tracked(self, path: str) -> bool:
        """A folder counts as tracked if any path in it is tracked."""
        if (top := self._top_of(path)) not in self._tracked:
            self._tracked[top] = _tracked_in(top)
        return str((self._root / path).relative_to(top)) in self._tracked[top]


def _check_size(name: str, size: int) -> None:
    if size > limits.IGNORE_FILE_BYTES:
        raise CheckpointError(f"{name} is over {limits.IGNORE_FILE_BYTES // MIB} MiB")


def _for_a_snapshot(rules: bytes) -> str:
    if len(rules) > limits.OUTER_IGNORE_BYTES:
        rules = _COMMENTS.sub(b"", rules)
    if len(rules) > limits.OUTER_IGNORE_BYTES:
        limit = limits.OUTER_IGNORE_BYTES // KIB
        raise CheckpointError(f"the ignore rules from outside the folder are over {limit} KiB")
    return rules.decode(errors="replace")


def _tracked_in(top: Path) -> set[str]:
    pointer = read_if_there(top, ".git", 4096).removeprefix(b"gitdir:").strip().replace(b"\0", b"")
    data, tracked = Path(os.path.realpath(top / (os.fsdecode(pointer) or ".git"))), set[str]()
    id_bytes = 32 if b"objectformat = sha256" in read_if_there(data, "config", MIB) else 20
    entries = read_index(read_if_there(data, "index", 64 * MIB), id_bytes)
    for _, path in islice(entries, CHECKPOINT_PATHS):
        while path and path not in tracked and len(tracked) < CHECKPOINT_PATHS:
            tracked.add(path)
            path = path.rpartition("/")[0]
    return tracked


@cache
def _users_own(git: str) -> bytes:
    with suppress(OSError, subprocess.SubprocessError):
        asking = [git, "config", "--global", "--includes", "--type=path", "core.excludesFile"]
        named = subprocess.run(asking, capture_output=True, cwd="/", timeout=5).stdout.strip()
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git/ignore"
        with open(os.fsdecode(named) or usual, "rb") as file:
            rules = file.read(limits.IGNORE_FILE_BYTES + 1)
        _check_size(str(file.name), len(rules))
        return rules
    return b""
