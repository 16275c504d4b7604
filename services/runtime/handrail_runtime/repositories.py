"""Keeps the agent from planting what the user's own git would run: hooks, and settings.

What exists when a sandbox starts is mounted read-only. But no mount can keep a file from being
made, so after each action whatever is new is defused: in the workspace's repository, and in those
that git enters by itself because the index names them as submodules.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from handrail_runtime.checkpoints.index import read_index
from handrail_runtime.checkpoints.opening import open_folder, read_if_there
from handrail_schemas.limits import FENCED_PATHS, MIB

SETTINGS = ("config", "config.worktree", "commondir")
DISABLED = ".disabled-"
_NAMED_PATHS = re.compile(rb'(?im)^\s*(hookspath|path)\s*=\s*"?([^"\r\n;#\0]+)')
_SECTION = re.compile(r'\[(\w+)(?: "[\w./-]+")?\]', re.ASCII)
_SETTING = re.compile(r'(\w+)\s*=\s*(?!.*::|-)[^\\"\r\0]*', re.ASCII)
_HARMLESS = {
    "core": "repositoryformatversion filemode bare logallrefupdates ignorecase symlinks autocrlf",
    "extensions": "objectformat refstorage",
    "user": "name email",
    "init": "defaultbranch",
    "remote": "url pushurl fetch",
    "branch": "remote merge rebase",
    "submodule": "url active",
    "pull": "rebase ff",
    "push": "default",
    "commit": "gpgsign",
}


def run_by_the_host(folder: Path) -> Iterator[Path]:
    for tree in _work_trees(folder):
        if (folder / tree / ".git").is_file():
            yield folder / tree / ".git"
        if (data := _data_of(folder, tree)) is None:
            continue
        yield from (folder / data / name for name in (*SETTINGS, "hooks"))
        yield from (folder / data).glob("hooks/*")  # one may be a link to a file of the project
        for name in SETTINGS:
            yield from (folder / data).glob(f"worktrees/*/{name}")
        yield from _named_in_settings(folder, tree, data)


def defuse(folder: Path, fenced: Sequence[Path], since: float) -> list[Path]:
    """Disable what was written after `since` and is behind no fence. Gives those paths."""
    done = []

    def suspect(path: Path) -> bool:
        with suppress(OSError):
            real = path.parent.resolve() / path.name
            ours = real.is_relative_to(folder) and not any(map(real.is_relative_to, fenced))
            return ours and real.lstat().st_ctime >= since
        return False

    def disable(path: Path, instead: str | None = None) -> None:
        with open_folder(folder, str(path.parent.resolve().relative_to(folder))) as at:
            os.chmod(at, os.stat(at).st_mode | 0o700)
            aside = f"{path.name}{DISABLED}{os.lstat(path.name, dir_fd=at).st_ino}"
            os.rename(path.name, aside, src_dir_fd=at, dst_dir_fd=at)
            if instead is not None:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(path.name, flags, 0o644, dir_fd=at), "wb") as file:
                    file.write(instead.encode("latin-1"))
        done.append(path.relative_to(folder))

    def clear(path: Path) -> None:
        """A file that git would obey, or a folder of hooks."""
        if suspect(path) and (
            path.is_symlink() or not path.is_dir() or not os.access(path, os.R_OK)
        ):
            disable(path)
        elif path.is_dir() and not any(map(path.is_relative_to, fenced)):
            for hook in path.iterdir():  # git runs none with a dot in its name
                if "." not in hook.name and not hook.is_dir() and suspect(hook):
                    disable(hook)

    for tree in _work_trees(folder):
        with suppress(OSError, ValueError, RuntimeError):
            link = folder / tree / ".git"
            if (link.is_symlink() or link.is_file()) and suspect(link):
                disable(link)
            if (data := _data_of(folder, tree)) is None:
                continue
            if suspect(config := folder / data / "config"):
                lines = read_if_there(folder, f"{data}/config", MIB).decode("latin-1").split("\n")
                kept = list(_harmless(lines))
                if kept != lines or config.is_symlink() or config.stat().st_size > MIB:
                    disable(config, instead="\n".join(kept))
            for name in ("config.worktree", "commondir", "hooks"):
                clear(folder / data / name)
            for named in _named_in_settings(folder, tree, data):
                clear(named)
    return done


def _harmless(lines: list[str]) -> Iterator[str]:
    allowed: list[str] = []
    for line in lines:
        if (text := line.strip(" \t")).startswith("["):
            section = _SECTION.fullmatch(text)
            allowed = _HARMLESS.get(section[1].lower(), "").split() if section else []
            yield from [line] * bool(allowed)
        elif not text or ((setting := _SETTING.fullmatch(text)) and setting[1].lower() in allowed):
            yield line


def _named_in_settings(folder: Path, tree: str, data: str) -> Iterator[Path]:
    for key, value in _NAMED_PATHS.findall(read_if_there(folder, f"{data}/config", MIB)):
        base = data if key.lower() == b"path" else tree
        named = Path(os.path.normpath(folder / base / os.fsdecode(value.strip())))
        if named != folder and named.is_relative_to(folder):
            yield named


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
