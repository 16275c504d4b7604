"""Keeps the agent from planting what the user's own git would run: hooks, and settings.

What exists when a sandbox starts is mounted read-only. But no mount can keep a file from being
made, so after each action whatever is new is defused: in the workspace's repository, and in those
that git enters by itself because the index names them as submodules.
"""

import os
import re
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from handrail_runtime.checkpoints.index import read_index
from handrail_runtime.checkpoints.opening import open_folder, read_if_there
from handrail_schemas.limits import FENCED_PATHS, MIB

SETTINGS = ("config", "config.worktree", "commondir")
DISABLED = ".disabled"
_NAMED_PATHS = re.compile(rb'(?im)^\s*(hookspath|path)\s*=\s*"?([^"\r\n;#]+)')
_HARMLESS = re.compile(
    rb"""\s* (?: \[ (?: core | user | init | extensions
                 | (?:remote|branch|submodule) \ "[\w./-]+" ) \]
        | (?: repositoryformatversion | filemode | bare | logallrefupdates | ignorecase | symlinks
            | autocrlf | name | email | defaultbranch | objectformat | refstorage | url | fetch
            | remote | merge | active ) \s*=\s* (?! .*:: | - ) [^\\"\r\0]* )? \s*""",
    re.VERBOSE | re.IGNORECASE,
)


def run_by_the_host(folder: Path) -> Iterator[Path]:
    for tree in _work_trees(folder):
        if (folder / tree / ".git").is_file():
            yield folder / tree / ".git"
        if (data := _data_of(folder, tree)) is None:
            continue
        yield from (folder / data / name for name in (*SETTINGS, "hooks"))
        yield from (folder / data).glob("hooks/*")  # one may be a link to a file of the project
        yield from (
            each for name in SETTINGS for each in (folder / data).glob(f"worktrees/*/{name}")
        )
        for key, value in _NAMED_PATHS.findall(read_if_there(folder, f"{data}/config", MIB)):
            base = data if key.lower() == b"path" else tree
            if (named := folder / base / os.fsdecode(value.strip())).resolve() != folder:
                yield named


def defuse(folder: Path, guarded: Container[int]) -> list[str]:
    """`guarded` has the inodes that are mounted read-only. Gives the paths that were disabled."""
    done = []

    def unguarded(path: str) -> bool:
        with suppress(OSError):
            return (folder / path).lstat().st_ino not in guarded
        return False

    def disable(path: str, instead: bytes | None = None) -> None:
        around, _, name = path.rpartition("/")
        with open_folder(folder, around) as at:
            os.chmod(at, os.stat(at).st_mode | 0o700)
            aside = f"{name}{DISABLED}-{os.lstat(name, dir_fd=at).st_ino}"
            os.rename(name, aside, src_dir_fd=at, dst_dir_fd=at)
            if instead is not None:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(name, flags, 0o644, dir_fd=at), "wb") as file:
                    file.write(instead)
        done.append(path)

    for tree in _work_trees(folder):
        with suppress(OSError):
            link = os.path.join(tree, ".git")
            if (folder / link).is_file() and unguarded(link):
                disable(link)
            if (data := _data_of(folder, tree)) is None:
                continue
            for path in filter(unguarded, (f"{data}/{name}" for name in SETTINGS)):
                lines = read_if_there(folder, path, MIB).split(b"\n")
                kept = [line for line in lines if len(line) < 1000 and _HARMLESS.fullmatch(line)]
                if not path.endswith("/config") or (folder / path).is_symlink():
                    disable(path)
                elif kept != lines or (folder / path).stat().st_size > MIB:
                    disable(path, instead=b"\n".join(kept))
            if unguarded(hooks := f"{data}/hooks") and (
                (folder / hooks).is_symlink()
                or not os.access(folder / hooks, os.R_OK)
                or any(not name.endswith(".sample") for name in os.listdir(folder / hooks))
            ):
                disable(hooks)
    return done


def _work_trees(folder: Path) -> Iterator[str]:
    trees = [""]
    for tree in trees:
        if os.path.lexists(folder / tree / ".git"):
            yield tree
            with suppress(OSError):
                if (data := _data_of(folder, tree)) and len(trees) < FENCED_PATHS:
                    info = (folder / data / "index").stat()
                    inner = _submodules(folder, f"{data}/index", (info.st_ino, info.st_ctime_ns))
                    trees += (os.path.join(tree, each) for each in inner)


@lru_cache(maxsize=4096)
def _submodules(folder: Path, index: str, _version: object) -> list[str]:
    found = (
        path
        for mode, path in read_index(read_if_there(folder, index, 64 * MIB))
        if mode >> 12 == 0o16
    )
    return [path for path in found if {"", ".", ".."}.isdisjoint(path.split("/"))][:FENCED_PATHS]


def _data_of(folder: Path, tree: str) -> str | None:
    """The git folder of a work tree, if that is inside the workspace."""
    where = folder / tree / ".git"
    if pointer := read_if_there(folder, os.path.join(tree, ".git"), 4096):
        where = where.parent / os.fsdecode(
            pointer.removeprefix(b"gitdir:").strip().replace(b"\0", b"")
        )
    real = Path(os.path.realpath(where))
    return str(real.relative_to(folder)) if real.is_relative_to(folder) and real.is_dir() else None
