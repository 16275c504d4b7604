"""Finds the repositories in a workspace, and the folders that git would take for bare ones."""

import os
import stat
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from handrail_schemas.limits import GIT_SEARCH_FOLDERS
from handrail_workspace.git_safety.layout import GitRepositoryPaths

MARKERS = frozenset({".git", "head", "objects", "refs", "commondir"})
"""The names, in lower case, whose appearance can make a repository of a folder."""
_DEPENDENCIES = ("node_modules", "site-packages")
_GIT_DATA = ("objects", "refs", "logs", "lfs", "rr-cache")


def enclosing(workspace: Path) -> GitRepositoryPaths:
    """Returns the repository that holds the workspace, or the one `git init` would make there."""
    trees = (each for each in (workspace, *workspace.parents) if os.path.lexists(each / ".git"))
    return GitRepositoryPaths.of_tree(next(trees, workspace))


def search(
    start: Path, before_listing: Callable[[Path], None] | None = None
) -> Iterator[GitRepositoryPaths]:
    """Yields the repositories under a folder, shallowest first. Links are not followed."""
    folders = deque([start])
    for _ in range(GIT_SEARCH_FOLDERS):
        if not folders:
            return
        folder = folders.popleft()
        if before_listing:
            before_listing(folder)
        yield from repositories_at(folder)
        with suppress(OSError), os.scandir(folder) as entries:
            inner = (Path(each.path) for each in entries if each.is_dir(follow_symlinks=False))
            folders.extend(filter(is_searched, inner))


def is_searched(folder: Path) -> bool:
    if folder.name in _GIT_DATA and ".git" in folder.parts:
        return not _is_git_dir(folder.parent)
    return folder.name not in _DEPENDENCIES


def repositories_at(folder: Path) -> Iterator[GitRepositoryPaths]:
    if os.path.lexists(f"{folder}/.git"):
        yield GitRepositoryPaths.of_tree(folder)
    if folder.name != ".git" and _is_git_dir(folder):
        yield GitRepositoryPaths(folder, folder)


def is_folder(path: Path) -> bool:
    with suppress(OSError):
        return stat.S_ISDIR(path.lstat().st_mode)
    return False


def _is_git_dir(folder: Path) -> bool:
    def has(name: str) -> bool:
        return os.path.lexists(f"{folder}/{name}")

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))
