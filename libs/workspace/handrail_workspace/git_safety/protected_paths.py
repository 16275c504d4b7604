"""The paths in a workspace that the user's own git would run or obey. See `git_safety`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from handrail_schemas.limits import READ_ONLY_REPOSITORIES
from handrail_workspace.git_safety import finder, layout
from handrail_workspace.git_safety.host_git import UntrustedGitRepositoryInspector
from handrail_workspace.git_safety.layout import GitRepositoryPaths, real_path
from handrail_workspace.safe_open import open_folder


def paths_run_by_host_git(folder: Path) -> Iterator[Path]:
    """Yield those paths for every repository in the folder. The paths need not exist."""
    git = UntrustedGitRepositoryInspector.find(folder)
    for repository in dict.fromkeys([finder.enclosing(folder), *finder.search(folder)]):
        yield from _obeyed(git, repository, folder)


def read_only_paths(
    folder: Path, git: UntrustedGitRepositoryInspector, since: float, make: bool
) -> Iterator[Path]:
    """Yield those paths for the user's own repositories. `since` is when the conversation began.

    Only what exists can be mounted. So with `make`, a missing folder of hooks is made, empty.
    """
    for repository in _users_repositories(folder, git, since):
        has_a_tree = repository.tree != repository.git_dir
        if make and has_a_tree and os.path.lexists(repository.git_dir / "HEAD"):
            for kind, path in layout.config_and_hook_paths(git, repository):
                if kind == "hooks" and path.is_relative_to(folder) and not os.path.lexists(path):
                    _make_folder(folder, path)
        yield from _obeyed(git, repository, folder)


def _obeyed(
    git: UntrustedGitRepositoryInspector, repository: GitRepositoryPaths, folder: Path
) -> Iterator[Path]:
    for kind, path in layout.config_and_hook_paths(git, repository):
        whole_repository = kind != "hooks" and os.path.isdir(path)
        if not whole_repository and real_path(path) not in (folder, repository.tree):
            yield path


def _users_repositories(
    folder: Path, git: UntrustedGitRepositoryInspector, since: float
) -> list[GitRepositoryPaths]:
    """List the workspace's repository, older ones in it, and their submodules and work trees.

    A mount cannot be moved or removed. So a repository that the agent made, or that the outer one
    ignores as it does a build's downloads, is only watched.
    """
    outer, found = finder.enclosing(folder), list(finder.search(folder))
    older = [each for each in found if each != outer and _is_older(each, since)]
    nested = [each for each in older if each.tree != each.git_dir]
    ignored = git.ignored(*outer, [each.tree for each in nested])
    repositories = [outer, *(each for each in nested if each.tree not in ignored)]
    # The workspace may be a bare repository, and a work tree's data may be here while it is not.
    repositories += [each for each in older if each.git_dir == folder]
    repositories += [each for each in found if _is_data_of(each, outer) and each in older]
    for repository in repositories:
        if repository.tree != repository.git_dir and len(repositories) < READ_ONLY_REPOSITORIES:
            trees = [real_path(tree) for tree in git.submodules(*repository)]
            inside = [tree for tree in trees if tree.is_relative_to(folder)]
            inner = [
                GitRepositoryPaths.of_tree(each)
                for each in inside
                if os.path.lexists(each / ".git")
            ]
            repositories += [each for each in inner if each not in repositories]
    return repositories[:READ_ONLY_REPOSITORIES]


def _is_data_of(repository: GitRepositoryPaths, outer: GitRepositoryPaths) -> bool:
    return repository.tree == repository.git_dir and repository.tree.is_relative_to(outer.git_dir)


def _is_older(repository: GitRepositoryPaths, since: float) -> bool:
    for name in ("config", "description", "hooks", "commondir"):
        with suppress(OSError):
            if (repository.git_dir / name).lstat().st_ctime < since:
                return True
    return False


def _make_folder(folder: Path, path: Path) -> None:
    names = path.relative_to(folder).parts
    for depth, name in enumerate(names):
        with suppress(OSError), open_folder(folder, "/".join(names[:depth])) as parent_fd:
            os.mkdir(name, dir_fd=parent_fd)
