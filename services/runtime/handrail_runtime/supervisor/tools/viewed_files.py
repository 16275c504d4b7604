"""What the model has seen of each file, so that the editor replaces nothing unseen.

The record lasts as long as the sandbox. In a new one every file counts as unseen, which costs a
`view` and can never lose anything.
"""

import posixpath
from dataclasses import dataclass, field

from cachetools import FIFOCache

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_schemas.formats.json_values import digest
from handrail_schemas.limits import VIEWED_FILES


@dataclass
class _FileViewRecord:
    """How much of one version of a file the model has seen."""

    digest: str
    unseen: list[range] = field(default_factory=list)
    """The numbers of the lines that have not been shown."""
    obstacle: str = ""
    """Why no view can show the whole of this content, with what to do about it."""
    reply: bytes = b""
    """The model reply whose call showed the last of it. Only later replies know the result."""


class ViewedFileTracker:
    """Tracks which lines of which files the model has been shown."""

    def __init__(self) -> None:
        self._records = FIFOCache[str, _FileViewRecord](VIEWED_FILES)
        self.reply = b""
        """Identifies the model reply that the present call is part of. Empty if not known."""

    def note_written(self, path: str, data: bytes) -> None:
        self._keep(path, _FileViewRecord(digest(data)))

    def note_whole(self, path: str, data: bytes) -> None:
        self.note_lines(path, data, range(1, 2), 1, "")

    def note_lines(self, path: str, data: bytes, shown: range, count: int, obstacle: str) -> None:
        """Some of the file's `count` lines were shown. Views of the same content add up."""
        record = self._current(path, data) or _FileViewRecord(digest(data), [range(1, count + 1)])
        parts = (
            part
            for gap in record.unseen
            for part in (
                range(gap.start, min(gap.stop, shown.start)),
                range(max(gap.start, shown.stop), gap.stop),
            )
        )
        if record.unseen and not obstacle:
            record.unseen, record.reply = [part for part in parts if part], self.reply
        record.obstacle = obstacle
        self._keep(path, record)

    def note_edit(self, path: str, before: bytes, after: bytes, count: int) -> None:
        """The model changed a part of the file, which now has `count` lines."""
        record = self._current(path, before)
        if record and not record.unseen:
            self._keep(path, _FileViewRecord(digest(after), reply=record.reply))
        elif record:
            self._keep(path, _FileViewRecord(digest(after), [range(1, count + 1)]))

    def require_seen(self, path: str, data: bytes) -> None:
        """Raises ToolExecutionError unless the model has seen all of this content."""
        self.require_unchanged(path, data)
        record = self._current(path, data)
        if record is None:
            raise ToolExecutionError(
                f"Nothing was changed: {path} exists, and you have not viewed it with this tool "
                "in this sandbox. View it first, then change it with str_replace or replace it "
                "with create. For a new file, choose another name."
            )
        if record.unseen:
            gap = record.unseen[0]
            advice = record.obstacle or f"View lines {gap[0]} to {gap[-1]} first"
            raise ToolExecutionError(
                f"Nothing was changed: you have not seen all of {path}. {advice}, or change a "
                "part of the file with str_replace."
            )
        if self.reply and record.reply == self.reply:
            raise ToolExecutionError(
                f"Nothing was changed: you wrote this call before you saw what {path} holds. "
                "Read the result of your view, and call again if the file is still to be replaced."
            )

    def require_unchanged(self, path: str, data: bytes) -> None:
        """Raises ToolExecutionError if the file has changed since the model last saw it."""
        if posixpath.normpath(path) in self._records and not self._current(path, data):
            raise ToolExecutionError(
                f"Nothing was changed: {path} has changed since you last viewed it, perhaps by "
                "the user. View it again, and keep the changes that are not yours."
            )

    def _current(self, path: str, data: bytes) -> _FileViewRecord | None:
        record = self._records.get(posixpath.normpath(path))
        return record if record and record.digest == digest(data) else None

    def _keep(self, path: str, record: _FileViewRecord) -> None:
        self._records[posixpath.normpath(path)] = record
