"""What git would ignore by `.gitignore`, `info/exclude` and the user's list, unless tracked."""

import os
import subprocess
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from handrail_runtime.checkpoints.index import tracked_paths
from handrail_runtime.checkpoints.opening import read_if_there
from handrail_runtime.checkpoints.store import Store
from handrail_schemas.limits import CHECKPOINT_PATHS, MIB

INDEX, EXCLUDE = ".git/index", ".git/info/exclude"
MATCH_SECONDS = 30


class Ignores:
    def __init__(self, store: Store, root: Path, alone: bool) -> None:
        """Unless `alone`, the rules of a repository around the folder apply too."""
        self._store = store
        self._root = self._top = root
        self._alone = alone
        self._matched: dict[str, bool] = {}
        """What the rules match, and whether it is tracked all the same."""
        self._tracked: set[str] | None = None

    def reload(self) -> None:
        self._matched, self._tracked = {}, None
        around = () if self._alone else (self._root, *self._root.parents)
        self._use(next((top for top in around if os.path.lexists(top / ".git")), self._root))
        if self._top != self._root and self._match([f"../{self._root.name}"]):
            self._use(self._root)  # as when a home folder is a repository that ignores all

    def among(self, paths: list[str]) -> set[str]:
        for path in (matched := self._match(paths)):
            self._matched[path] = self._is_tracked(path)
        return {path for path in matched if not self._matched[path]}

    def after_new_index(self) -> set[str]:
        """The paths that became tracked, or ceased to be, in spite of a rule."""
        self._tracked = None
        return {path for path, was in self._matched.items() if self._is_tracked(path) != was}

    def _use(self, top: Path) -> None:
        self._top = top
        rules = [_users_own(self._store.find_git()), read_if_there(top, EXCLUDE, MIB)]
        self._store.keep("info/exclude", b"\n".join(rules))

    def _match(self, paths: list[str]) -> list[str]:
        if not paths:
            return []
        matched = self._store.run(
            f"--work-tree={self._top}",
            *("check-ignore", "--no-index", "--stdin", "-z"),
            given=os.fsencode("".join(f"./{path}\0" for path in paths)),
            cwd=self._root,
            ok=(0, 1),
            seconds=MATCH_SECONDS,
        )
        return [path.removeprefix("./") for path in os.fsdecode(matched).split("\0")[:-1]]

    def _is_tracked(self, path: str) -> bool:
        """A folder is if anything in it is."""
        if self._tracked is None:
            sha256 = b"objectformat = sha256" in read_if_there(self._top, ".git/config", MIB)
            index, self._tracked = read_if_there(self._top, INDEX, 64 * MIB), set()
            for each in islice(tracked_paths(index, 32 if sha256 else 20), CHECKPOINT_PATHS):
                while each and each not in self._tracked and len(self._tracked) < CHECKPOINT_PATHS:
                    self._tracked.add(each)
                    each = each.rpartition("/")[0]
        return str(self._root.relative_to(self._top) / path) in self._tracked


@cache
def _users_own(git: str) -> bytes:
    with suppress(OSError, subprocess.SubprocessError):
        asking = [git, "config", "--global", "--includes", "--type=path", "core.excludesFile"]
        named = subprocess.run(asking, capture_output=True, cwd="/", timeout=5).stdout.strip()
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git/ignore"
        return Path(os.fsdecode(named) or usual).read_bytes()
    return b""
