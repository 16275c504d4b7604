"""Moves large files to and from a user: atomically for a path, or through a spool for a pipe."""

import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import IO

from handrail_common.disk_space import data_folder
from handrail_common.tasks import run_in_thread
from handrail_schemas.errors import HandrailError, InvalidInputError
from handrail_schemas.formats.json_values import new_id


@contextmanager
def atomic_file(path: Path, what: str) -> Iterator[IO[bytes]]:
    """Yield a private file that gets its name only once it is complete and on the disk.

    Until then it has no name where the file system allows, so a killed process leaves nothing.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InvalidInputError(f"{path} is not a plain file. Name one, or use - for stdout.")
    try:
        draft = target.with_name(f".handrail-{what}-{new_id()}.partial")
        try:
            descriptor = os.open(target.parent, os.O_TMPFILE | os.O_RDWR, 0o600)
        except (AttributeError, OSError):
            descriptor = os.open(draft, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
        try:
            with open(descriptor, "w+b") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
                if not draft.exists():
                    # With a directory descriptor, Python asks the kernel to follow the link.
                    os.link(f"/proc/self/fd/{descriptor}", draft, src_dir_fd=descriptor)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise HandrailError(
            f"Cannot write {path}: {error.strerror}. Choose another place for the {what}."
        ) from None


def spool(home: Path) -> IO[bytes]:
    with data_folder(home):
        return tempfile.TemporaryFile(dir=home)


@asynccontextmanager
async def seekable_input(
    file: str, open_file: Callable[[str], IO[bytes]], home: Path
) -> AsyncIterator[IO[bytes]]:
    """Open a file, or stdin for `-`. Stdin and pipes are first copied to a spool."""
    with ExitStack() as exits:
        source = sys.stdin.buffer if file == "-" else exits.enter_context(open_file(file))
        if file == "-" or not source.seekable():
            pipe, source = source, exits.enter_context(spool(home))
            await _copy(pipe, source)
            source.seek(0)
        yield source


async def copy_to_stdout(file: IO[bytes]) -> None:
    file.flush()
    os.lseek(file.fileno(), 0, os.SEEK_SET)  # `_copy` bypasses the file's buffer.
    await _copy(file, sys.stdout.buffer)


async def _copy(source: IO[bytes], target: IO[bytes]) -> None:
    """Copy by file descriptor. A thread stuck on a pipe would hold the buffers' locks at exit."""

    def work() -> None:
        with (
            open(source.fileno(), "rb", closefd=False) as reader,
            open(target.fileno(), "wb", closefd=False) as writer,
        ):
            shutil.copyfileobj(reader, writer)

    await run_in_thread(work)
