"""Reads the output of `xxd`, `od` and `hexdump` back into bytes, so that it can be masked.

A dump does not say which format it has. So it is read in each format that fits, and a secret in
any of these readings masks the rows that it came from, with their column of text.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, takewhile

_ROW = re.compile(
    rb"""\n
    (?: (?P<offset>[0-9a-fA-F]{6,16}:?\ )
      | (?=(?:\ [0-9a-f]{3,16})+\r?$)        # od -An
      | (?=\ \ 0[xX][0-9a-fA-F]{2}\b) )      # xxd -i
    (?=\ *+(?:(?:[0-9a-fA-FxX]++,?|\\?\S|sp|nl|cr|ht|nul)(?!\S)|\r?$|\S*+\Z))  # a first cell
    (?P<cells>[^\r\n]*)
    (?:\r?\n\ {7,}[^\r\n]*)*                 # od with several formats has a line for each
    """,
    re.VERBOSE | re.MULTILINE,
)
_START_OF_A_ROW = re.compile(rb"[0-9a-fA-F]{0,16}:?|(?: [ 0-9a-fA-FxX]{0,200}\r?)")


@dataclass(frozen=True)
class _HexDumpRow:
    """One row of a dump, with its position in the data."""

    line: int
    """Where the row's line begins in the data."""
    start: int
    """Where its cells begin, after the offset."""
    stop: int
    cells: list[bytes]


@dataclass(frozen=True)
class DecodedHexDump:
    """The bytes of a dump, in one of the formats that it may have."""

    data: bytes
    _rows: list[_HexDumpRow]
    _starts: list[int]

    def rows_of(self, start: int, stop: int) -> tuple[int, int]:
        """Where the rows that show these bytes lie in the dump."""
        return self._row(start).start, self._row(stop - 1).stop

    def line_of(self, position: int | None) -> int:
        """Where the line that shows this byte begins. Without a position, the last line."""
        return (self._rows[-1] if position is None else self._row(position)).line

    def without_last_row(self) -> bytes:
        return self.data[: self._starts[-1]]

    def _row(self, position: int) -> _HexDumpRow:
        return self._rows[bisect_right(self._starts, position) - 1]


@dataclass(frozen=True)
class HexDumpRowsDecoder:
    """Consecutive rows that look like a dump, in a format that is not yet known."""

    _rows: list[_HexDumpRow]
    unfinished: bool
    """The data ends within the dump, so its last row may be incomplete, or more rows may follow."""

    def decodings(self) -> Iterator[DecodedHexDump]:
        for read_cell in _FORMATS:
            # A row is read up to the first cell that does not fit, such as the column of text.
            read = _HexDumpCellCache(read_cell).__getitem__
            pieces = [b"".join(takewhile(bool, map(read, row.cells))) for row in self._rows]
            if any(pieces):
                starts = list(accumulate(map(len, pieces[:-1]), initial=0))
                yield DecodedHexDump(b"".join(pieces), self._rows, starts)


def dumps_in(data: bytes) -> Iterator[HexDumpRowsDecoder]:
    rows: list[_HexDumpRow] = []
    # A pattern that begins with a line break is many times faster than one that begins with `^`.
    for found in _ROW.finditer(b"\n" + data):
        if rows and data[rows[-1].stop : found.start()].strip():
            yield HexDumpRowsDecoder(rows, unfinished=False)
            rows = []
        cells = found["cells"]
        if (found["offset"] or b"").endswith(b": "):  # xxd's column of text may look like a cell
            cells = cells.lstrip().partition(b"  ")[0]
        rows.append(
            _HexDumpRow(found.start(), found.start("cells") - 1, found.end() - 1, cells.split())
        )
    if rows:
        rest = data[rows[-1].stop :].removeprefix(b"\r").removeprefix(b"\n")
        yield HexDumpRowsDecoder(rows, unfinished=bool(_START_OF_A_ROW.fullmatch(rest)))


def unfinished_row(data: bytes) -> int | None:
    """Where the last line begins, if it has not ended and may yet become a row of a dump."""
    line = data.rfind(b"\n") + 1
    may_be_row = _START_OF_A_ROW.fullmatch(data, line) or _ROW.match(b"\n" + data[line:][:64])
    return line if line < len(data) and may_be_row else None


class _HexDumpCellCache(dict[bytes, bytes]):
    """Reads each distinct cell once. One that does not fit the format reads as empty."""

    def __init__(self, read_cell: Callable[[bytes], bytes]) -> None:
        self._read_cell = read_cell

    def __missing__(self, cell: bytes) -> bytes:
        try:
            self[cell] = self._read_cell(cell)
        except (ValueError, OverflowError):
            self[cell] = b""
        return self[cell]


def _hexadecimal(cell: bytes) -> bytes:
    return bytes.fromhex(cell.decode().lower().removeprefix("0x").removesuffix(","))


def _little_endian(cell: bytes) -> bytes:
    return _hexadecimal(cell)[::-1]


def _number(base: int, size: int, cell: bytes) -> bytes:
    return int(cell, base).to_bytes(size, "little")


def _character(cell: bytes) -> bytes:
    if len(cell) == 1:
        return cell
    if re.fullmatch(rb"\\.|sp|nl|cr|ht|nul", cell):  # the masker skips these characters anyway
        return b" "
    return _number(8, 1, cell)


_FORMATS: list[Callable[[bytes], bytes]] = [
    _hexadecimal,
    _little_endian,
    _character,
    *(partial(_number, *how) for how in [(8, 1), (8, 2), (10, 1), (10, 2), (2, 1)]),
]
