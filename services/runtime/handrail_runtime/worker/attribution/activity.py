"""Records on disk what each conversation is doing in a folder, for all of a host's workers."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import suppress

from pydantic import Field, ValidationError

from handrail_runtime.worker.attribution.processes import CpuTimes
from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.limits import TIMEOUT_SECONDS
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore

FOLDER = "activity"


class ConversationWriteActivityRecord(LazyPydanticModel):
    """What one conversation is doing in a folder: its running action, its jobs, its sub-agents."""

    sandbox: str = ""
    children: list[str] = Field(default_factory=list)
    acting: bool = False
    """An action that may write is running."""
    acted_at: float = 0
    """When such an action last began or ended."""
    jobs: CpuTimes = Field(default_factory=dict)
    """The CPU times of its own and its sub-agents' jobs, when all changes were last attributed."""
    hidden_jobs: bool = False
    """A job was started in a sandbox whose processes cannot be listed."""
    appended: list[str] = Field(default_factory=list)
    """The files that the jobs were told to append to."""


class FileChangeAttributionActivityStore:
    """Reads and writes the activity records of one folder, with a file for each conversation."""

    def __init__(self, store: CheckpointGitTreeStore) -> None:
        self._store, self._folder = store, store.folder / FOLDER

    def read(self, conversation: str) -> ConversationWriteActivityRecord:
        with suppress(OSError, ValidationError), open(self._folder / conversation, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            return ConversationWriteActivityRecord.model_validate_json(file.read())
        return ConversationWriteActivityRecord()

    def write(self, conversation: str, activity: ConversationWriteActivityRecord) -> None:
        """Writes in place, because ext4 starts a disk write for a file that replaces another."""
        path, data = self._folder / conversation, activity.model_dump_json().encode()
        with suppress(OSError):  # a full disk also fails the checkpoint, which says so
            if not path.exists():
                self._store.write_file(f"{FOLDER}/{conversation}", data)
                return
            with open(path, "r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                file.write(data.ljust(os.fstat(file.fileno()).st_size))

    def descendants(
        self, activity: ConversationWriteActivityRecord
    ) -> Iterator[tuple[str, ConversationWriteActivityRecord]]:
        """The sub-agents, at any depth, that have worked in this folder."""
        for child in activity.children:
            if (child_activity := self.read(child)).sandbox:
                yield child, child_activity
                yield from self.descendants(child_activity)

    def others(self, excluded: set[str]) -> Iterator[ConversationWriteActivityRecord]:
        """Yields the other conversations' records, and deletes those that have expired."""
        with suppress(OSError), os.scandir(self._folder) as entries:
            for entry in entries:
                with suppress(OSError):
                    if entry.stat().st_mtime < time.time() - 2 * TIMEOUT_SECONDS:
                        os.unlink(entry.path)
                    elif entry.name not in excluded:
                        yield self.read(entry.name)
