"""Keeps a command's output in bounded memory, and turns it into what a terminal would show."""

import re
from collections import deque
from contextlib import suppress
from itertools import count
from pathlib import Path

from handrail_schemas.limits import OUTPUT_CHARS, SAVED_OUTPUT_BYTES, SAVED_OUTPUTS

# This much of each end leaves plenty to show once colours and redrawn lines are taken out.
END_BYTES = 8 * OUTPUT_CHARS

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|[ -/]*[0-~])")
_BACK_TO_START = re.compile(r"\x1b\[[01]?G")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


class HeadAndTailOutputBuffer:
    """The head and tail of some output. With a `path`, long output is also kept there whole."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self.size = 0
        self.saved = 0
        self._head = bytearray()
        self._tail = bytearray()
        self._unsaved: bytearray | None = bytearray() if path else None

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = END_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if len(self._tail) > 2 * END_BYTES:
            del self._tail[:-END_BYTES]
        if self._unsaved is not None:
            self._unsaved += data
            if len(self._unsaved) > 3 * END_BYTES:
                self.save()

    def save(self) -> None:
        """Write out what has come so far. On a full disk, or past the limit, stop keeping it."""
        data, self._unsaved = self._unsaved, None
        if self.path and data is not None:
            del data[SAVED_OUTPUT_BYTES - self.saved :]
            with suppress(OSError):
                with self.path.open("ab") as file:
                    file.write(data)
                self.saved += len(data)
                self._unsaved = bytearray() if self.saved < SAVED_OUTPUT_BYTES else None

    def view(self, limit: int = OUTPUT_CHARS) -> tuple[str, bool]:
        """Return at most about `limit` characters, and whether any were left out."""
        if self.size == len(self._head) + len(self._tail):
            head = tail = plain_text(self._head + self._tail)
            if len(head) <= limit:
                return head, False
        else:
            head, tail = plain_text(self._head), plain_text(self._tail)
        head, tail = head[: limit // 2], tail[-(limit // 2) :]
        # Cut between lines, unless that would throw much away.
        if (end := head.rfind("\n")) > len(head) - 500 > 0:
            head = head[:end]
        if 0 <= (start := tail.find("\n")) < min(500, len(tail) - 500):
            tail = tail[start + 1 :]
        return f"{head}\n[... output cut here ...]\n{tail}", True

    def text(self, limit: int = OUTPUT_CHARS) -> str:
        return self.view(limit)[0]


class LongToolOutputFileStore:
    """One tool's long outputs, of which the latest are kept where the sandbox can read them."""

    def __init__(self, folder: Path, seen_at: str, name: str) -> None:
        self._paths = (folder / f"{name}-{number}" for number in count(1))
        self._seen_at = seen_at
        self._saved: deque[Path] = deque()

    def capture(self) -> HeadAndTailOutputBuffer:
        return HeadAndTailOutputBuffer(next(self._paths))

    def truncation_note(self, capture: HeadAndTailOutputBuffer) -> str:
        capture.save()
        note = f"The output was {capture.size:,} bytes, and is cut in the middle."
        if not (capture.saved and capture.path):
            return note
        self._saved.append(capture.path)
        if len(self._saved) > SAVED_OUTPUTS:
            self._saved.popleft().unlink(missing_ok=True)
        part = (
            "All of it is" if capture.saved == capture.size else f"Its first {capture.saved:,} are"
        )
        return f"{note} {part} in {self._seen_at}/{capture.path.name}."


def plain_text(data: bytes | bytearray) -> str:
    """Decode output, dropping escape codes and all but the last state of a redrawn line."""
    # In UTF-16 a NUL follows each carriage return, and would count as redrawing the line.
    text = data.decode(errors="replace").replace("\0", "")
    text = _ESCAPES.sub("", _BACK_TO_START.sub("\r", text))
    if "\r" in text or "\b" in text:
        text = "\n".join(map(_redrawn, text.split("\n")))
    return _CONTROLS.sub("", text)


def _redrawn(line: str) -> str:
    line = line.rstrip("\r").rpartition("\r")[2]
    if "\b" not in line:
        return line
    kept: list[str] = []
    for character in line:
        if character != "\b":
            kept.append(character)
        elif kept:
            kept.pop()
    return "".join(kept)
