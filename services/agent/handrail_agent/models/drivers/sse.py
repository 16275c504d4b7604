"""Parses server-sent events, tolerating the ways in which real servers break the format.

It does no I/O.
"""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any

from handrail_agent.models.drivers.reply_assembler import ModelReplyTooLongError
from handrail_schemas.limits import EVENT_BYTES

DONE = object()


class SseParser:
    """Yields the JSON of each event, or DONE. Raises ValueError for an event that is neither."""

    def __init__(self) -> None:
        self._rest = bytearray()
        self._data = bytearray()
        """The data received so far of an event that spans several lines."""

    def feed(self, data: bytes) -> Iterator[Any]:
        self._rest += data
        if b"\n" in data or b"\r" in data:
            lines = self._rest.splitlines(keepends=True)
            # A carriage return at the very end may be half of a line break.
            self._rest = bytearray() if data.endswith(b"\n") else lines.pop()
            for line in lines:
                yield from self._line(bytes(line))
        if len(self._rest) + len(self._data) > EVENT_BYTES:
            raise ModelReplyTooLongError

    def end(self) -> Iterator[Any]:
        try:
            yield from self.feed(b"\n\n")
        except ValueError:
            raise ValueError("the stream was cut short") from None

    def _line(self, line: bytes) -> Iterator[Any]:
        name, _, value = line.removeprefix(BOM_UTF8).partition(b":")
        value = value.strip()
        if name == b"error":  # llama.cpp
            yield {"error": value.decode(errors="replace")}
        elif name != b"data":
            if self._data and not line.strip():
                yield json.loads(self._data)
                self._data.clear()
        elif self._data:
            self._data += b"\n" + value
        elif value:
            # Parse at once, because some servers leave out the blank line that ends an event.
            try:
                yield DONE if value == b"[DONE]" else json.loads(value)
            except ValueError:
                self._data += value
