"""Keeps track of a workspace's repositories as files change. It does blocking I/O."""

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from handrail_workspace.git_safety import finder
from handrail_workspace.git_safety.host_git import (
    RepositoryInspectionLimitError,
    UntrustedGitRepositoryInspector,
)
from handrail_workspace.git_safety.layout import GitRepositoryPaths, real_path
from handrail_workspace.git_safety.quarantine import UNFINISHED, GitHookQuarantine, SuspectCheck
from handrail_workspace.safe_open import open_folder
from handrail_workspace.watcher import WorkspaceWatch


class GitRepositoryHookSafetyMonitor:
    """Finds a workspace's repositories, and has the quarantine inspect them after each change."""

    def __init__(
        self,
        workspace: Path,
        git: UntrustedGitRepositoryInspector,
        read_only: Sequence[Path],
        watch: WorkspaceWatch | None,
    ) -> None:
        self.quarantine = GitHookQuarantine(workspace, git, read_only)
        self._workspace, self._git, self._watch = workspace, git, watch
        self._folders: set[Path] = set()
        """The folders that are a repository or hold a `.git`."""
        self._control_paths: set[Path] = set()
        self._control_path_parents: set[Path] = set()
        """The folders around the control paths. Moving one puts other files in their place."""
        self._searched: set[Path] = set()

    def update(self, changed: set[str] | None, suspect: SuspectCheck) -> None:
        """Inspects the repositories if a change may concern one. None means any path may have."""
        paths = [self._workspace / each for each in changed or ()]
        known = len(self._folders)
        if changed is None:
            self._search(self._workspace, suspect)
        for path in paths:
            if finder.is_folder(path) and finder.is_searched(path):
                self._search(path, suspect)
            if path.name.lower() in finder.MARKERS and any(finder.repositories_at(path.parent)):
                self._folders.add(path.parent)
        if changed is None or len(self._folders) > known or any(map(self._concerns_git, paths)):
            self._inspect(suspect)

    def inspect_unfinished(self, suspect: SuspectCheck) -> None:
        for repository in self._repositories():
            self.quarantine.inspect_unfinished(repository, suspect)

    def _concerns_git(self, path: Path) -> bool:
        in_a_repository = path.name.lower() in finder.MARKERS and path.parent in self._folders
        is_control_path = (
            path in self._control_paths
            or path.parent in self._control_paths
            or path in self._control_path_parents
        )
        return in_a_repository or is_control_path or os.path.islink(path)

    def _repositories(self) -> list[GitRepositoryPaths]:
        found = [each for folder in self._folders for each in finder.repositories_at(folder)]
        return list(dict.fromkeys([finder.enclosing(self._workspace), *found]))

    def _inspect(self, suspect: SuspectCheck) -> None:
        control_paths: set[Path] = set()
        done: set[GitRepositoryPaths] = set()
        while todo := [each for each in self._repositories() if each not in done]:
            for repository in todo:
                # This comes first, because git reads the settings when it is asked about the index.
                control_paths |= self.quarantine.inspect(repository, suspect)
                control_paths |= {repository.git_dir / name for name in ("index", *UNFINISHED)}
            for repository in todo:
                if self._search_unseen(self._entered_from(repository), suspect):
                    control_paths |= self.quarantine.inspect(repository, suspect)
            done.update(todo)
        self._control_paths = {
            path for path in control_paths if path.is_relative_to(self._workspace)
        }
        self._control_path_parents = {
            outer for path in self._control_paths for outer in path.parents
        }
        for folder in (self._control_path_parents | self._control_paths) - self._searched:
            if folder.is_relative_to(self._workspace) and finder.is_folder(folder):
                self._prepare(folder, suspect)

    def _entered_from(self, repository: GitRepositoryPaths) -> list[Path]:
        """Lists the folders that git enters by itself. The normal search may skip them."""
        folders = [repository.git_dir]
        if repository.tree != repository.git_dir:
            with suppress(
                RepositoryInspectionLimitError
            ):  # the user's git cannot read that index either
                folders += map(real_path, self._git.submodules(*repository))
        return folders

    def _search_unseen(self, folders: Iterable[Path], suspect: SuspectCheck) -> bool:
        inside = [each for each in folders if each.is_relative_to(self._workspace)]
        unseen = [each for each in inside if each not in self._searched and finder.is_folder(each)]
        for folder in unseen:
            for outer in reversed(folder.relative_to(self._workspace).parents):
                self._prepare(self._workspace / outer, suspect)
            self._search(folder, suspect)
        return bool(unseen)

    def _search(self, start: Path, suspect: SuspectCheck) -> None:
        found = finder.search(start, lambda folder: self._prepare(folder, suspect))
        self._folders.update(repository.tree for repository in found)

    def _prepare(self, folder: Path, suspect: SuspectCheck) -> None:
        """Starts watching a folder. Do this before listing it, so that no change is missed."""
        self._searched.add(folder)
        with suppress(OSError):
            # Git can pass through a folder that cannot be listed.
            if not os.access(folder, os.R_OK) and os.access(folder, os.X_OK) and suspect(folder):
                folder.chmod(folder.lstat().st_mode | stat.S_IRUSR)
            if self._watch:
                name = "/".join(folder.relative_to(self._workspace).parts)
                with open_folder(folder, "") as descriptor:
                    self._watch.add(descriptor, name)
