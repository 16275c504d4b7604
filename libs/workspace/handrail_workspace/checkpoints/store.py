"""The checkpoint store, which is a bare git repository with trees and blobs but no commits."""

import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from handrail_common.files import replace_file
from handrail_schemas.errors import one_line
from handrail_schemas.events.snapshots import EMPTY_TREE
from handrail_schemas.limits import CHECKPOINT_SECONDS, MIB
from handrail_workspace.checkpoints.disk_space import DiskSpaceGuard
from handrail_workspace.checkpoints.errors import CheckpointError, GitCommandFailedError
from handrail_workspace.checkpoints.local_copies import IgnoredAndSecretFileBackupStore
from handrail_workspace.git_safety.settings import git_quoted

__all__ = [
    "CheckpointError",
    "CheckpointGitBlobToWrite",
    "CheckpointGitTreeStore",
    "GitCommandFailedError",
    "GitTreeEntryDifference",
]

_SKELETON = {
    "config": """\
[core]
    compression = 1
    bigFileThreshold = 16m
    fsync = none
    quotePath = false
    protectNTFS = false
    precomposeUnicode = false
[pack]
    threads = 1
""",
    "info/attributes": "* -text -eol -filter -ident -working-tree-encoding\n",
    "HEAD": "ref: refs/heads/none\n",
}


@dataclass(frozen=True, slots=True)
class CheckpointGitBlobToWrite:
    """A blob to be written at one place in a tree."""

    place: str
    mode: str
    size: int
    pieces: Iterable[bytes]


@dataclass(frozen=True, slots=True)
class GitTreeEntryDifference:
    """A place at which two trees differ, with its object id in each. None means absent."""

    place: str
    old: str | None
    new: str | None


class CheckpointGitTreeStore:
    """Runs git on Handrail's own repository of recorded trees, and holds the local copies."""

    def __init__(
        self, folder: Path, find_git: Callable[[], str], within: Path | None = None
    ) -> None:
        """A store `within` a folder is deleted with that folder, and never creates it again."""
        self.folder = folder
        self.find_git = find_git
        self.within = within
        self.local = IgnoredAndSecretFileBackupStore(folder / "local", self._make_folder)
        self._running: set[subprocess.Popen[bytes]] = set()
        self._closed = False

    def close(self) -> None:
        """Kills the store's git processes, so that work in other threads fails soon."""
        self._closed = True
        for process in list(self._running):
            process.kill()

    def nested(self, folder: Path) -> "CheckpointGitTreeStore":
        """Returns a store in another folder, whose processes end when this store is closed."""
        self.check_open()
        inner = CheckpointGitTreeStore(folder, self.find_git)
        inner._running = self._running
        return inner

    def check_open(self) -> None:
        if self._closed:
            raise CheckpointError("Handrail is stopping.")

    def discard(self) -> None:
        """Deletes the git objects, which the bus can supply again. The local copies stay."""
        (self.folder / "HEAD").unlink(missing_ok=True)
        for name in ("objects", "refs", "history"):
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def packs(self) -> set[Path]:
        """The files of all packs, finished or not."""
        return set(self.folder.glob("objects/pack/*"))

    def write_file(self, name: str, data: bytes) -> Path:
        """Writes a file of the store atomically, because other processes may share the store."""
        path = self.folder / name
        self._make_folder()
        path.parent.mkdir(exist_ok=True)
        replace_file(path, data)
        return path

    def temporary_file(self) -> IO[bytes]:
        self._ensure()
        return tempfile.TemporaryFile(dir=self.folder)

    def has(self, *trees: str) -> set[str]:
        stdin = "".join(f"{tree}\n" for tree in trees).encode()
        found = self.run("cat-file", "--batch-check=%(objectname) %(objecttype)", given=stdin)
        return {line[:40] for line in found.decode().splitlines() if line.endswith(" tree")}

    def write(
        self, tree: str, edits: Iterable[CheckpointGitBlobToWrite | str], large: bool = False
    ) -> str:
        """Returns the tree that results from the edits. An edit that is a string removes a place.

        A `large` write stays one pack. Unpacking it would need as much space again.
        """
        options = ["-c", "fastimport.unpackLimit=0"] if large else []
        space = DiskSpaceGuard(self.folder)
        with self.start(*options, "fast-import", "--quiet", "--done") as (pipe, answer):
            pipe.write(b"commit refs/heads/none\ncommitter - <> 0 +0000\ndata 0\n")
            pipe.write(f'M 040000 {tree} ""\n'.encode())
            for edit in edits:
                if isinstance(edit, str):
                    pipe.write(b"D %s\n" % _quoted(edit))
                else:
                    head = (edit.mode.encode(), _quoted(edit.place), edit.size)
                    pipe.write(b"M %s inline %s\ndata %d\n" % head)
                    pipe.writelines(space.guard_stream(edit.pieces))
            pipe.write(b'ls ""\n\nreset refs/heads/none\n\ndone\n')
            pipe.close()
            output = answer.read()
        return output.split()[2].decode() if output.startswith(b"040000") else EMPTY_TREE

    def differences(self, old: str, new: str, *options: str) -> list[GitTreeEntryDifference]:
        fields = self.run("diff-tree", "-r", "-z", "--raw", *options, old, new).split(b"\0")
        found = []
        for head, place in zip(fields[::2], fields[1::2], strict=False):
            before, after = (id if id.strip("0") else None for id in head.decode().split()[2:4])
            found.append(GitTreeEntryDifference(os.fsdecode(place), before, after))
        return found

    def pack(self, old: str, new: str, into: IO[bytes]) -> None:
        """Writes a pack of the objects in `new` that `old` lacks, as deltas where smaller."""
        differences = self.differences(old, new, "-t")
        old_ids = {each.old for each in differences}
        lines = [f"{new} "] if old == EMPTY_TREE else [f"-{old}", f"{new} "]
        for each in differences:
            if each.new and each.new not in old_ids:
                lines.append(f"{each.new} {'' if chr(10) in each.place else each.place[-3000:]}")
        window = f"--window={0 if old == EMPTY_TREE else 4}"  # A first pack has no base for deltas.
        self.pack_objects(os.fsencode("\n".join(lines) + "\n"), into, window)

    def pack_objects(self, listed: bytes, into: IO[bytes], *options: str) -> None:
        with self.start("pack-objects", "--stdout", "-q", *options) as (pipe, output):
            pipe.write(listed)
            pipe.close()
            self._copy(output, into)

    def unpack(self, pack: IO[bytes]) -> None:
        with self.start("index-pack", "--stdin", "--fix-thin") as (pipe, _):
            self._copy(pack, pipe)

    def _copy(self, source: IO[bytes], target: IO[bytes]) -> None:
        target.writelines(
            DiskSpaceGuard(self.folder).guard_stream(iter(lambda: source.read(MIB), b""))
        )

    def run(
        self,
        *arguments: str,
        given: bytes = b"",
        cwd: Path | None = None,
        ok: tuple[int, ...] = (0,),
        seconds: float = CHECKPOINT_SECONDS,
    ) -> bytes:
        with self.temporary_file() as output:
            with self.start(*arguments, output=output, cwd=cwd, ok=ok, seconds=seconds) as pipes:
                pipes[0].write(given)
            output.seek(0)
            return output.read()

    @contextmanager
    def start(
        self,
        *arguments: str,
        output: IO[bytes] | None = None,
        cwd: Path | None = None,
        ok: tuple[int, ...] = (0,),
        seconds: float = CHECKPOINT_SECONDS,
    ) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Starts git without the user's or system's settings. Yields its stdin and stdout."""
        self.check_open()
        git = self.find_git()
        env = {"GIT_DIR": str(self.folder), "PATH": os.path.dirname(git), "LC_ALL": "C"}
        env |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
        with (
            self.temporary_file() as stderr_file,
            subprocess.Popen(
                [git, *arguments],
                stdin=subprocess.PIPE,
                stdout=output or subprocess.PIPE,
                stderr=stderr_file,
                cwd=cwd or self.folder,
                env=env,
                start_new_session=True,  # Ctrl-C is for Handrail to act on
            ) as process,
        ):
            stdin, stdout = process.stdin, output or process.stdout
            assert stdin
            assert stdout
            deadline = threading.Timer(seconds, process.kill)
            deadline.daemon = True
            deadline.start()
            self._running.add(process)
            try:
                with suppress(BrokenPipeError):  # git's exit status and stderr say more
                    yield stdin, stdout
                    stdin.close()
                status = process.wait()
            finally:
                deadline.cancel()
                process.kill()
                self._running.discard(process)
                with suppress(OSError):
                    stdin.close()
            if status not in ok:
                self.check_open()
                stderr_file.seek(0)
                output_text = one_line(stderr_file.read(4000).decode(errors="replace"))
                raise GitCommandFailedError(
                    output_text or f"git was stopped, or took over {seconds:.0f} seconds"
                )

    def _make_folder(self) -> None:
        if self.within is None:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            return
        folder = self.within
        for name in self.folder.relative_to(self.within).parts:
            (folder := folder / name).mkdir(mode=0o700, exist_ok=True)

    def _ensure(self) -> None:
        if not (self.folder / "HEAD").exists():
            self._make_folder()
            for name in ("objects", "refs"):
                (self.folder / name).mkdir(exist_ok=True)
            for name, text in _SKELETON.items():
                self.write_file(name, text.encode())


def _quoted(place: str) -> bytes:
    return os.fsencode(git_quoted(place))
