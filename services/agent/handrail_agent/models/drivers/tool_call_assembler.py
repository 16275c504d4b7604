"""Puts tool calls together from their pieces, however a server numbers or repeats them.

It does no I/O.
"""

import json
import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from handrail_agent.models.drivers.interface import ToolCall

_CALL_BYTES = 64
"""What an empty call counts for, so that the size limit also bounds the number of calls."""
_NAME_CHARS = 1024
_STRUCTURE = re.compile(r'\\.|\\\Z|["{}]', re.DOTALL)


def size_of(value: object) -> int:
    if isinstance(value, str):
        return len(value.encode(errors="replace"))
    return len(json.dumps(value, default=str))


@dataclass
class _PartialToolCall:
    """A tool call whose arguments are still arriving."""

    call: ToolCall = field(default_factory=ToolCall)
    pieces: list[str] = field(default_factory=list)
    _scanned: int = 0
    _depth: int = 0
    _in_string: bool = False
    _backslash: str = ""
    """Holds a backslash that ended the last piece, since it escapes the start of the next."""
    _closed: bool = False
    _arguments: dict[str, Any] | None = None

    def complete_arguments(self) -> dict[str, Any] | None:
        """The pieces so far as a JSON object, or None. Each piece is scanned only once."""
        for at in range(self._scanned, len(self.pieces)):
            if not self._closed:
                self._closed = self._closes(self.pieces[at])
                if self._closed:
                    self._arguments = _object("".join(self.pieces[: at + 1]))
            elif self.pieces[at].strip():
                self._arguments = None
        self._scanned = len(self.pieces)
        return self._arguments

    def _closes(self, piece: str) -> bool:
        text, self._backslash = self._backslash + piece, ""
        for token in _STRUCTURE.findall(text):
            if token == "\\":
                self._backslash = token
            elif token == '"':
                self._in_string = not self._in_string
            elif not self._in_string and token in ("{", "}"):
                self._depth += 1 if token == "{" else -1
                if self._depth <= 0:
                    return True
        return False


class ToolCallAssembler:
    """Groups streamed fragments into tool calls."""

    def __init__(self) -> None:
        self._drafts: list[_PartialToolCall] = []
        self._by_index: dict[object, _PartialToolCall] = {}
        self._by_id: dict[str, _PartialToolCall] = {}
        self.size = 0
        """About how many bytes the calls hold."""

    def add(self, piece: dict[str, Any]) -> None:
        index, call_id = piece.get("index"), "" + (piece.get("id") or "")
        function = piece.get("function") or {}
        name, given = "" + (function.get("name") or ""), function.get("arguments") or ""
        arguments = given if isinstance(given, str) else json.dumps(given)
        draft = self._continued(index, call_id, name, arguments)
        if draft is None:
            self._drafts.append(draft := _PartialToolCall())
            self.size += _CALL_BYTES
        call = draft.call
        before = len(call.id) + len(call.name)
        call.id = call.id or call_id
        self._by_index[index] = self._by_id[call.id] = draft
        call.name = (name if name.startswith(call.name) else call.name + name)[:_NAME_CHARS]
        self.size += len(call.id) + len(call.name) - before
        if arguments:
            # Some servers send all the arguments so far in each piece.
            last = draft.pieces[-1] if draft.pieces else ""
            grown = len(arguments) > len(last) and arguments.startswith(last)
            self.size += size_of(arguments[len(last) :] if grown else arguments)
            draft.pieces.append(arguments)
        known = ("index", "id", "type", "function")
        for key, value in piece.items():
            if value and key not in known and call.provider_fields.get(key) != value:
                call.provider_fields[key] = value
                self.size += size_of(key) + size_of(value)

    def calls(self) -> list[ToolCall]:
        for draft in self._drafts:
            draft.call.arguments = _joined(draft.pieces)
        return [draft.call for draft in self._drafts]

    def _continued(
        self, index: object, call_id: str, name: str, arguments: str
    ) -> _PartialToolCall | None:
        """Finds the call that a fragment continues, or returns None if it starts a new one.

        Some servers give every call the index 0, some give none, and some number each fragment.
        """
        draft = self._by_index.get(index)
        if call_id in self._by_id and call_id and (draft or not name):
            draft = draft if draft and draft.call.id == call_id else self._by_id[call_id]
        if not name:
            return draft or (self._drafts[-1] if self._drafts and not call_id else None)
        if draft is None or not draft.call.name:
            return draft
        if call_id and draft.call.id and call_id != draft.call.id:
            return None
        if name != draft.call.name:  # the rest of a name comes before any arguments
            return None if draft.pieces or index is None else draft
        before = draft.complete_arguments()
        if not before:
            return draft
        again = _object(arguments) == before or (call_id and not arguments)
        return draft if again else None


def _joined(pieces: list[str]) -> str:
    whole = "".join(pieces)
    if len(pieces) < 2 or _object(whole) is not None:
        return whole
    *earlier, last = pieces
    if all(later.startswith(piece) for piece, later in pairwise(pieces)):
        return last  # Each piece included all the earlier ones.
    before, final = "".join(earlier), _object(last)
    if final is not None and (last.startswith(before) or _object(before) in (final, {})):
        return last  # The server repeated the complete arguments at the end.
    if final == {} and _object(before):
        return before
    rest = "".join(pieces[1:])
    return rest if pieces[0] == "{}" and _object(rest) else whole


def _object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
