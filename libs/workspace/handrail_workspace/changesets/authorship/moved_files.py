"""Finds the files that hold the only copy of something that the agent moved. It does blocking I/O.

A rewind undoes a move by restoring one path and removing another. Where the first cannot be
restored, removing the second would lose the file.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from handrail_schemas import tools
from handrail_workspace.changesets.authorship.intervals import SpanBetweenCheckpoints
from handrail_workspace.changesets.path_state import PathChange, PathState
from handrail_workspace.changesets.snapshot_reader import SnapshotReader

_MOVES = re.compile(
    r"\bmv\b|\.(?:move|rename\w*)\(|\bos\.replace\(|--remove-source-files|\bcp\b.*\brm\b", re.S
)


def moving_commands(interval: SpanBetweenCheckpoints) -> list[str]:
    texts = [
        str(call.arguments.get("command") or call.arguments.get("code"))
        for call in interval.calls
        if call.tool in (tools.TerminalTool.name, tools.PythonTool.name)
        and isinstance(call.arguments, dict)
    ]
    return [text for text in texts if _MOVES.search(text)]


def from_unprotected(
    interval: SpanBetweenCheckpoints, changes: Sequence[PathChange], unprotected: Collection[str]
) -> set[str]:
    """The changed paths whose content may have come from where no checkpoint has it."""
    previous, checkpoint = interval.previous, interval.checkpoint
    if not (previous and checkpoint):
        return set()
    vanished = any(path in unprotected for path in previous.left_out.keys() - checkpoint.left_out)
    words = {
        word for text in moving_commands(interval) for word in re.split(r"[\s/'\"(),;&|]+", text)
    }
    named = any(
        # After a `cd` into such a folder, a command names only the way out of it.
        ".." in words or words.issuperset(posixpath.basename(path).split())
        for path in (*unprotected, *previous.left_out)
    )
    if not (vanished or named):
        return set()
    recorded = {change.before.id for change in changes if change.before}
    return {
        change.path
        for change in changes
        if change.after and change.after.id and change.after.id not in recorded
        if named or change.before is None
    }


class MovedFileSimilarityIndex:
    """An index of file versions, which recognizes them after a move and some edits."""

    def __init__(self, reader: SnapshotReader, versions: Iterable[PathState | None]) -> None:
        self._reader = reader
        self._ids = {each.id for each in versions if each and each.id}
        self._sizes: dict[str, int] = {}
        self._with_line: dict[int, list[str]] = defaultdict(list)
        for id in self._ids:
            self._sizes[id] = len(lines := self._lines(id))
            for line in lines:
                self._with_line[line].append(id)

    def held_by(self, state: PathState | None) -> set[str]:
        """Returns the ids of the versions that a file equals, or has at least half the lines of."""
        if not (self._ids and state and state.id):
            return set()
        lines = self._lines(state.id)
        shared = Counter(id for line in lines for id in self._with_line.get(line, ()))
        alike = {id for id, count in shared.items() if 2 * count >= self._sizes[id]}
        return alike | (self._ids & {state.id})

    def _lines(self, id: str) -> set[int]:
        data = self._reader.read(id) if self._reader.has(id) else b""
        return {hash(line) for line in data.splitlines() if line.strip()}
