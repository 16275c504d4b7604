"""Large files on their way to or from a user: whole or not at all, and at a pipe's own pace."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from handrail._stack.bus import data_folder
from handrail_bus.tasks import apart
from handrail_schemas.errors import HandrailError, Invalid


@contextmanager
def staged(path: Path, what: str) -> Iterator[IO[bytes]]:
    """A file for its owner alone, which gets its name only once it is whole and on the disk."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise Invalid(f"{path} is not a plain file. Name one, or use - for stdout.")
    try:
        descriptor, name = tempfile.mkstemp(".partial", f".handrail-{what}-", target.parent)
        try:
            with open(descriptor, "w+b") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            os.replace(name, target)
        finally:
            Path(name).unlink(missing_ok=True)
    except OSError as error:
        raise HandrailError(
            f"Cannot write {path}: {error.strerror}. Choose another place for the {what}."
        ) from None


def spool(home: Path) -> IO[bytes]:
    with data_folder(home):
        return tempfile.TemporaryFile(dir=home)


async def copy(source: IO[bytes], target: IO[bytes]) -> None:
    """Past their buffers, whose locks a thread that is stuck on a pipe would hold at exit."""

    def work() -> None:
        with (
            open(source.fileno(), "rb", closefd=False) as reader,
            open(target.fileno(), "wb", closefd=False) as writer,
        ):
            shutil.copyfileobj(reader, writer)

    await apart(work)
