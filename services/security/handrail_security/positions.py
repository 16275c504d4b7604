"""Finds the line of a call on which a finding arose."""

from typing import NamedTuple

from tree_sitter import Node

_COMPARED_CHARS = 200


class ShellScriptPosition(NamedTuple):
    """A place in a script. The script may be nested in another, as the text of `bash -c` is."""

    row: int
    """Counted from 0, within that script."""
    source: Node | str
    """The syntax node or text at that place."""


Positions = tuple[ShellScriptPosition, ...]
"""One position for each level of nesting, the outermost first."""


def line_of(positions: Positions, text: str) -> int | None:
    """Return the line of `text`, counted from 1, to which the positions point.

    A row is only a lower bound: continued lines are joined before parsing, and a nested script may
    start below the command that runs it. So the source is searched for from that row on. A nested
    script that is computed is not found, and takes the line of the command that runs it.
    """
    if not positions or not text:
        return None
    row = positions[0].row
    for depth, position in enumerate(positions):
        found = _search(_first_line(position.source), text, row + position.row if depth else row)
        if found is not None:
            row = found
    return min(row, text.count("\n")) + 1


def _first_line(source: Node | str) -> str:
    text = source if isinstance(source, str) else (source.text or b"").decode(errors="replace")
    return text.strip().partition("\n")[0].rstrip("; ")[:_COMPARED_CHARS]


def _search(wanted: str, text: str, row: int) -> int | None:
    lines = text.split("\n", row)
    if len(lines) <= row or (at := lines[-1].lower().find(wanted.lower())) < 0:
        return None
    return row + lines[-1].lower().count("\n", 0, at)
