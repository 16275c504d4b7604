"""Puts tool calls together from their pieces, however a server numbers or repeats them. Pure."""

import json
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from handrail_agent.drivers.interface import ToolCall


@dataclass
class _Draft:
    call: ToolCall = field(default_factory=ToolCall)
    pieces: list[str] = field(default_factory=list)


class Fragments:
    def __init__(self) -> None:
        self._drafts: list[_Draft] = []
        self._by_index: dict[object, _Draft] = {}
        self._by_id: dict[str, _Draft] = {}

    def add(self, piece: dict[str, Any]) -> None:
        index, call_id = piece.get("index"), "" + (piece.get("id") or "")
        function = piece.get("function") or {}
        name, given = "" + (function.get("name") or ""), function.get("arguments") or ""
        arguments = given if isinstance(given, str) else json.dumps(given)
        draft = self._continued(index, call_id, name, arguments)
        if draft is None:
            self._drafts.append(draft := _Draft())
        call = draft.call
        call.id = call.id or call_id
        self._by_index[index] = self._by_id[call.id] = draft
        call.name = name if name.startswith(call.name) else call.name + name
        if arguments:
            draft.pieces.append(arguments)
        known = ("index", "id", "type", "function")
        call.provider_fields |= {k: v for k, v in piece.items() if v and k not in known}

    def calls(self) -> list[ToolCall]:
        for draft in self._drafts:
            draft.call.arguments = _joined(draft.pieces)
        return [draft.call for draft in self._drafts]

    def _continued(self, index: object, call_id: str, name: str, arguments: str) -> _Draft | None:
        """Some servers number every call 0, or none at all, or each piece anew."""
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
        so_far = "".join(draft.pieces)
        before = _object(so_far) if so_far.rstrip().endswith("}") else None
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
        return last  # each held all that came before
    before, final = "".join(earlier), _object(last)
    if final is not None and (last.startswith(before) or _object(before) in (final, {})):
        return last  # given once more, whole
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
