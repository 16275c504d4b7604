"""Asks the host's git about a repository, without running anything that the repository names."""

import os
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from handrail_schemas.errors import HandrailError
from handrail_schemas.limits import GIT_ANSWER_BYTES, GIT_QUERY_SECONDS, MIB

_ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ALLOW_PROTOCOL": "none",  # a partial clone would fetch what it lacks, by its own commands
    "GIT_OPTIONAL_LOCKS": "0",
}
# Reading the index runs the file system monitor, and no other program.
_RUN_NOTHING = ("--no-pager", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_SUBMODULE = re.compile(rb"(?:^|(?<=\0))160000 \w+ \d\t([^\0]+)")


class RepositoryInspectionLimitError(HandrailError):
    """A repository is too large or too slow to inspect, so it cannot be protected."""

    code = "repository"


class ParsedGitConfigEntry(NamedTuple):
    """One key and value from a git configuration file."""

    key: str
    """The section and the name are in lower case, and a subsection is as it was written."""
    value: str | None


@dataclass(frozen=True)
class UntrustedGitRepositoryInspector:
    """Queries the host's git program. It is plain data, so it can be sent to the supervisor."""

    program: str
    """Empty if the host has no git."""
    settings_files: tuple[str, ...]
    """The system's and the user's configuration files, which apply to every repository."""

    @classmethod
    def find(cls, workspace: Path, program: str | None = None) -> "UntrustedGitRepositoryInspector":
        folders = [each for each in os.get_exec_path() if os.path.isabs(each)]
        outside = [each for each in folders if not Path(each).resolve().is_relative_to(workspace)]
        config_home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
        files = (
            os.environ.get("GIT_CONFIG_SYSTEM") or "/etc/gitconfig",
            os.environ.get("GIT_CONFIG_GLOBAL") or str(Path.home() / ".gitconfig"),
            f"{config_home}/git/config",
        )
        return cls(program or shutil.which("git", path=os.pathsep.join(outside)) or "", files)

    def settings(self, text: bytes) -> tuple[ParsedGitConfigEntry, ...]:
        """Parses one configuration file, without its includes, as far as git can read it."""
        return _settings(self.program, text)

    def submodules(self, tree: Path, git_dir: Path) -> list[Path]:
        """The folders that the index names as repositories, which git enters by itself."""
        try:
            index = (git_dir / "index").stat()
        except OSError:
            return []
        return _submodules(self.program, tree, git_dir, (index.st_ino, index.st_ctime_ns))

    def ignored(self, tree: Path, git_dir: Path, paths: Sequence[Path]) -> set[Path]:
        stdin = b"".join(b"./" + os.fsencode(path.relative_to(tree)) + b"\0" for path in paths)
        command = ["check-ignore", "--no-index", "--stdin", "-z"]
        answer = _ask(self.program, command, stdin, (tree, git_dir)) if paths else b""
        return {tree / os.fsdecode(path) for path in answer.split(b"\0") if path}


@lru_cache(maxsize=256)
def _settings(program: str, text: bytes) -> tuple[ParsedGitConfigEntry, ...]:
    command = ["config", "--file", "-", "--no-includes", "--null", "--list"]
    entries = os.fsdecode(_ask(program, command, text) if text else b"").split("\0")[:-1]
    parts = (entry.partition("\n") for entry in entries)
    return tuple(
        ParsedGitConfigEntry(key, value if newline else None) for key, newline, value in parts
    )


@lru_cache(maxsize=4096)
def _submodules(program: str, tree: Path, git_dir: Path, _version: object) -> list[Path]:
    answer = _ask(program, ["ls-files", "--stage", "-z"], b"", (tree, git_dir))
    names = map(os.fsdecode, _SUBMODULE.findall(answer))
    return [tree / name for name in names if {"", ".", ".."}.isdisjoint(name.split("/"))]


def _ask(
    program: str, command: list[str], given: bytes, repository: tuple[Path, Path] | None = None
) -> bytes:
    """Returns git's output. Failure is no error: a repository git cannot read runs nothing."""
    if not program:
        return b""
    where = ["--git-dir", os.devnull]
    if repository:
        tree, git_dir = map(str, repository)
        where = ["-C", tree, "--work-tree", tree, "--git-dir", git_dir]
    with tempfile.TemporaryFile() as stdin:
        stdin.write(given)
        stdin.seek(0)
        with subprocess.Popen(
            [program, *_RUN_NOTHING, *where, *command],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=_ENVIRONMENT,
        ) as process:
            assert process.stdout
            deadline = time.monotonic() + GIT_QUERY_SECONDS
            timer = threading.Timer(GIT_QUERY_SECONDS, process.kill)
            timer.start()
            answer = process.stdout.read(GIT_ANSWER_BYTES + 1)
            late = time.monotonic() >= deadline
            timer.cancel()
            process.kill()
    if late or len(answer) > GIT_ANSWER_BYTES:
        limit = f"{GIT_QUERY_SECONDS} s" if late else f"{GIT_ANSWER_BYTES // MIB} MiB"
        place = f" in {repository[0]}" if repository else ""
        raise RepositoryInspectionLimitError(
            f"`git {command[0]}`{place} took over {limit}, so the repository cannot be protected. "
            "Repair it, or use --upload."
        )
    return answer
