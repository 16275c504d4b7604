"""Sets aside the hooks and settings of a repository that are not known to be the user's."""

import hashlib
import os
import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from pathlib import Path

from handrail_schemas.limits import GIT_CONFIG_BYTES
from handrail_workspace.git_safety import layout, settings
from handrail_workspace.git_safety.host_git import (
    ParsedGitConfigEntry,
    RepositoryInspectionLimitError,
    UntrustedGitRepositoryInspector,
)
from handrail_workspace.git_safety.layout import GitConfigOrHookPath, GitRepositoryPaths, real_path
from handrail_workspace.safe_open import open_folder

DISABLED = ".disabled-"
UNFINISHED = ("rebase-merge/git-rebase-todo", "rebase-merge/strategy", "sequencer/opts")
"""The files that `git rebase --continue` and similar commands take their next steps from."""
_EXEC_STEP = re.compile(rb"(?m)^[ \t\r]*(?:x|exec)[ \t\r].*\n?")

SuspectCheck = Callable[[Path], bool]
"""Says whether the agent may be the author of a file that has changed."""


class GitHookQuarantine:
    """Disables new git hooks and settings. It remembers the user's own, to tell which are new."""

    def __init__(
        self, workspace: Path, git: UntrustedGitRepositoryInspector, read_only: Sequence[Path]
    ) -> None:
        self.disabled: list[Path] = []
        """Relative to the workspace."""
        self._workspace, self._git, self._read_only = workspace, git, frozenset(read_only)
        self._trusted: set[Hashable] = set()

    def inspect(self, repository: GitRepositoryPaths, suspect: SuspectCheck) -> set[Path]:
        """Inspects a repository. Returns the paths whose change calls for another inspection."""
        paths: set[Path] = set()
        # If the agent wrote the unreadable file, it was set aside before it was read.
        with suppress(RepositoryInspectionLimitError):
            for each in layout.config_and_hook_paths(self._git, repository):
                paths |= {each.path, real_path(each.path)}
                # The file was moved or removed meanwhile, which is a change too.
                with suppress(OSError):
                    self._inspect(each, repository, suspect)
        return paths

    def inspect_unfinished(self, repository: GitRepositoryPaths, suspect: SuspectCheck) -> None:
        """Disables the commands, or the merge strategy program, that a paused rebase would run."""
        for name in UNFINISHED:
            path = real_path(repository.git_dir / name)
            text = layout.read_start(path, GIT_CONFIG_BYTES + 1)
            with suppress(OSError):
                if len(text) > GIT_CONFIG_BYTES or (b"/" in text and not name.endswith("todo")):
                    self._check_file(path, suspect)
                elif name.endswith("todo"):
                    steps = _EXEC_STEP.findall(text)
                    if not all([self._accepts(step, path, suspect) for step in steps]):  # noqa: C419
                        self._disable(path, replacement=_EXEC_STEP.sub(b"", text))

    def _inspect(
        self,
        control_path: GitConfigOrHookPath,
        repository: GitRepositoryPaths,
        suspect: SuspectCheck,
    ) -> None:
        kind, path = control_path
        if not os.path.lexists(path):
            return
        if kind == "pointer":
            if not self._leads_to_an_inspected_place(path, repository):
                self._check_file(path, suspect)
            return
        if path.is_symlink():
            self._check_file(path, suspect)
            path = real_path(path)
        if not (self._is_writable(path) and os.path.exists(path)):
            return
        if kind == "settings":
            self._check_settings(path, repository, suspect)
        elif not path.is_dir() or not os.access(path, os.R_OK):
            self._check_file(path, suspect)

    def _leads_to_an_inspected_place(self, pointer: Path, repository: GitRepositoryPaths) -> bool:
        if pointer.name == ".git":
            return layout.target_of(pointer).is_relative_to(self._workspace)
        # Git makes the file before it writes it, and refuses to work while it is empty.
        linked = repository.git_dir.parent.name == "worktrees" and not pointer.is_symlink()
        return linked and layout.read_start(pointer, 16) in (b"", b"../..\n")

    def _check_file(self, path: Path, suspect: SuspectCheck) -> None:
        if not self._accepts(_fingerprint(path), path, suspect):
            self._disable(path)

    def _check_settings(
        self, path: Path, repository: GitRepositoryPaths, suspect: SuspectCheck
    ) -> None:
        try:
            found = layout.read_settings(self._git, path) if path.is_file() else None
        except RepositoryInspectionLimitError:
            found = None
        if found is None:
            self._check_file(path, suspect)
            return
        # A setting that is the user's in one repository would run other files in another.
        inode = path.parent.stat().st_ino
        kept = [
            setting
            for setting in found
            if self._is_harmless(setting, repository)
            or self._accepts((inode, path.name, setting), path, suspect)
        ]
        if len(kept) < len(found):
            self._disable(path, replacement=os.fsencode(settings.as_file(kept)))

    def _is_harmless(self, setting: ParsedGitConfigEntry, repository: GitRepositoryPaths) -> bool:
        if setting.key == "core.worktree":  # a submodule has it
            tree = real_path(repository.git_dir / (setting.value or ""))
            return tree.is_relative_to(self._workspace)
        return settings.is_harmless(setting)

    def _accepts(self, identity: Hashable, path: Path, suspect: SuspectCheck) -> bool:
        if identity in self._trusted or not self._is_writable(path):
            return True
        if suspect(path):
            return False
        self._trusted.add(identity)
        return True

    def _is_writable(self, path: Path) -> bool:
        inside = path != self._workspace and path.is_relative_to(self._workspace)
        return inside and self._read_only.isdisjoint([path, *path.parents])

    def _disable(self, path: Path, replacement: bytes | None = None) -> None:
        relative = path.relative_to(self._workspace)
        with open_folder(self._workspace, "/".join(relative.parts[:-1])) as folder:
            os.chmod(folder, os.stat(folder).st_mode | 0o700)
            disabled_name = f"{path.name[:200]}{DISABLED}{os.urandom(4).hex()}"
            os.rename(path.name, disabled_name, src_dir_fd=folder, dst_dir_fd=folder)
            self.disabled.append(relative)
            if replacement is not None:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(path.name, flags, 0o644, dir_fd=folder), "wb") as file:
                    file.write(replacement)


def _fingerprint(path: Path) -> Hashable:
    """Identifies a file by content where that is cheap, so it is still known after a checkout."""
    info = path.lstat()
    if path.is_symlink():
        return path.name, os.readlink(path)
    if path.is_file() and info.st_size <= GIT_CONFIG_BYTES and os.access(path, os.R_OK):
        return path.name, hashlib.sha256(layout.read_start(path, GIT_CONFIG_BYTES + 1)).digest()
    return path.name, info.st_ino, info.st_ctime_ns
