"""The record of one operation on a folder, from which another process can complete it.

A journal is a file of JSON lines in Handrail's data folder, where no agent can forge it. Each line
sets some fields of the record, and is on the disk before the step that it announces. The writer
holds a lock on the file, so a journal that can be locked belongs to a process that has died.
"""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


class FolderTransactionJournal:
    """An open, locked journal file. `record` holds the fields that its lines have set."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        file.seek(0)
        # A last line without a newline was cut short by a crash, and was never acted on.
        whole, newline, _torn = file.read().rpartition(b"\n")
        file.truncate(len(whole + newline))
        self.record: dict[str, Any] = {}
        for line in whole.splitlines():
            self.record |= json.loads(line)

    def write(self, **fields: Any) -> None:
        line = memoryview(json.dumps(fields).encode() + b"\n")
        size = self._file.seek(0, os.SEEK_END)
        try:
            while line:
                line = line[self._file.write(line) :]
            os.fsync(self._file.fileno())
        except OSError:
            self._file.truncate(size)
            raise
        self.record |= fields

    def clear(self) -> None:
        self._file.truncate(0)
        self.record = {}


@contextmanager
def open_journal(path: Path, wait: bool) -> Iterator[FolderTransactionJournal]:
    """Lock a journal, and remove it afterwards if it is empty. May raise BlockingIOError."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    while True:
        with open(path, "a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(file.fileno()).st_nlink == 0:
                continue  # The previous holder removed it while this process waited.
            journal = FolderTransactionJournal(file)
            try:
                yield journal
            finally:
                if os.fstat(file.fileno()).st_size == 0:
                    path.unlink()
            return
