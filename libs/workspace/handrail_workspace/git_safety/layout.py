"""Locates a repository's parts, and the files in and outside it that git would run or obey."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from handrail_schemas.limits import FENCED_PATHS, GIT_CONFIG_BYTES, KIB
from handrail_workspace.git_safety import settings
from handrail_workspace.git_safety.host_git import (
    ParsedGitConfigEntry,
    RepositoryInspectionLimitError,
    UntrustedGitRepositoryInspector,
)
from handrail_workspace.safe_open import open_file

_HOOK_NAME = re.compile(
    r"""(?:pre|post|p4)-[\w-]+ | applypatch-msg | commit-msg | prepare-commit-msg | update
    | proc-receive | reference-transaction | push-to-checkout | sendemail-validate
    | fsmonitor-watchman[\w-]*""",
    re.VERBOSE | re.IGNORECASE,
)


class GitRepositoryPaths(NamedTuple):
    """The location of a git repository: its work tree and its git folder."""

    tree: Path
    """Where hooks run: the work tree, or the git folder of a repository that has none."""
    git_dir: Path

    @classmethod
    def of_tree(cls, tree: Path) -> "GitRepositoryPaths":
        return cls(tree, target_of(tree / ".git"))

    @property
    def common_dir(self) -> Path:
        """The folder with the settings and hooks. For a linked work tree it is not `git_dir`."""
        pointer = self.git_dir / "commondir"
        return target_of(pointer) if os.path.isfile(pointer) else self.git_dir


class GitConfigOrHookPath(NamedTuple):
    """A path that git would obey. It need not exist."""

    kind: Literal["pointer", "settings", "hooks", "program"]
    path: Path


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


def read_start(path: Path, limit: int) -> bytes:
    """Reads up to `limit` bytes. Returns nothing unless the path leads to a regular file."""
    target = real_path(path)
    with suppress(OSError), open_file(target.parent, target.name) as file:
        return file.read(limit)
    return b""


def target_of(pointer: Path) -> Path:
    """Where a `.git` or a `commondir` leads, whether it is a folder, a link or a file."""
    if not os.path.isfile(pointer):
        return real_path(pointer)
    text = read_start(pointer, GIT_CONFIG_BYTES).rstrip(b"\r\n").partition(b"\0")[0]
    if pointer.name != "commondir":
        text = text.removeprefix(b"gitdir: ")
    return real_path(pointer.parent / os.fsdecode(text))


def read_settings(
    git: UntrustedGitRepositoryInspector, file: Path
) -> tuple[ParsedGitConfigEntry, ...]:
    text = read_start(file, GIT_CONFIG_BYTES + 1)
    if len(text) > GIT_CONFIG_BYTES:
        raise RepositoryInspectionLimitError(
            f"{file} is over {GIT_CONFIG_BYTES // KIB:,} KiB. Shorten it."
        )
    return git.settings(text)


def config_and_hook_paths(
    git: UntrustedGitRepositoryInspector, repository: GitRepositoryPaths
) -> Iterator[GitConfigOrHookPath]:
    """Yields each file before reading it, so that a caller can first make the file harmless."""
    tree, git_dir = repository
    if tree != git_dir:
        yield GitConfigOrHookPath("pointer", tree / ".git")
    yield GitConfigOrHookPath("pointer", git_dir / "commondir")
    common_dir = repository.common_dir
    yield from _hooks(common_dir / "hooks")
    files = [common_dir / "config", git_dir / "config.worktree", *map(Path, git.settings_files)]
    for file in files:
        yield GitConfigOrHookPath("settings", file)
        for setting in read_settings(git, file):
            value = os.path.expanduser(setting.value or "")
            if settings.is_include(setting):
                included = _with_real_parent(file.parent / value)
                if included not in files and len(files) < FENCED_PATHS:
                    files.append(included)
            elif setting.key == "core.hookspath" and value:
                yield from _hooks(folder := _with_real_parent(tree / value))
                if folder.name == "_":  # each of husky's hooks runs its namesake in the parent
                    yield from _hooks(folder.parent)
            elif program := settings.program_file(setting):
                yield GitConfigOrHookPath(
                    "program", _with_real_parent(tree / os.path.expanduser(program))
                )


def _hooks(folder: Path) -> Iterator[GitConfigOrHookPath]:
    yield GitConfigOrHookPath("hooks", folder)
    names: list[str] = []
    with suppress(OSError), os.scandir(folder) as entries:
        names = [entry.name for entry in entries if _HOOK_NAME.fullmatch(entry.name)]
    for name in names:
        yield GitConfigOrHookPath("program", real_path(folder) / name)


def _with_real_parent(path: Path) -> Path:
    return real_path(path) if path.name == ".." else real_path(path.parent) / path.name
