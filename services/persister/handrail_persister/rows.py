"""Builds the database rows for one conversation's events. This module does no I/O."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Executable, bindparam, func, insert, update

from handrail_persister.search import terms_of
from handrail_persister.tables import conversations, costs, events, passages
from handrail_schemas.errors import one_line
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.events.payloads import (
    AgentMessagePayload,
    ConversationTitlePayload,
    UserMessagePayload,
)
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import Summary, parent_of, summarize
from handrail_schemas.formats.json_values import well_formed

LISTED_CHARS = 300
INDEXED_NAME_CHARS = 200

_LIST, _EVENT, _COST, _PASSAGE = map(insert, (conversations, events, costs, passages))
_RELIST = (
    update(conversations)
    .where(conversations.c.tenant == bindparam("its_tenant"))
    .where(conversations.c.id == bindparam("its_id"))
    .values(problem=func.coalesce(conversations.c.problem, bindparam("its_problem")))
)

Writes = defaultdict[Executable, list[dict[str, Any]]]
"""Each statement is run once for a whole batch, however many conversations are in it."""


@dataclass(frozen=True, slots=True)
class _EventWithFoldResult:
    """An event, and what the fold derived from it."""

    event: Event
    result: str | None
    """The conversation's result, if this event gave it."""
    billed_model: str | None


class ConversationEventSqlRowsBuilder:
    """Folds a batch of one conversation's events once, and builds its full or essential rows."""

    def __init__(self, tenant: str, state: ConversationState, batch: Sequence[Event]) -> None:
        self._tenant, self.state = tenant, state
        self._is_listed = state.settings is not None
        self._folded = [self._fold(event) for event in batch]
        self.events = [each.event for each in self._folded]

    def full_rows(self) -> Writes:
        writes = Writes(list)
        for each in self._folded:
            event, key = each.event, self._key(each.event)
            writes[_EVENT].append(key | event_row(event) | {"words": _words(each)})
            if terms := terms_of(event):
                writes[_PASSAGE].append(key | {"terms": terms})
            if event.cost and each.billed_model is not None:
                model = _storable(one_line(each.billed_model, INDEXED_NAME_CHARS))
                when = {"model": model, "day": event.timestamp.date().isoformat()}
                writes[_COST].append(key | event.cost.model_dump() | when)
        if self.state.settings:
            self._list(writes, _short_summary(self.state), None)
        return writes

    def essential_rows(self, cause: str) -> Writes:
        """Build only what listing, verifying, exporting and deleting need, if `full_rows` fails."""
        problem = _storable(
            f"Events {self.events[0].seq} to {self.events[-1].seq} are missing from search and "
            f"costs: {one_line(cause, 200)}. Report this as a bug."
        )
        writes = Writes(list)
        writes[_EVENT] += [self._key(event) | event_row(event) for event in self.events]
        if self.state.settings:
            try:
                summary = _short_summary(self.state)
            except Exception as error:
                summary = _summary_of_error(self.state, self.events[-1], error)
            self._list(writes, summary, problem)
        return writes

    def _fold(self, event: Event) -> _EventWithFoldResult:
        state = self.state
        billed, result = len(state.seen.billed), state.result
        event, model = fold(state, event), None
        if len(state.seen.billed) > billed:
            model = str(event.payload.get("model") or (state.settings and state.settings.model))
        return _EventWithFoldResult(event, state.result if state.result != result else None, model)

    def _key(self, event: Event) -> dict[str, Any]:
        return {"tenant": self._tenant, "conversation": self.state.id, "seq": event.seq}

    def _list(self, writes: Writes, summary: Summary, problem: str | None) -> None:
        row = {"status": summary.status, "summary": summary.model_dump_json()}
        if self._is_listed:
            key = {"its_tenant": self._tenant, "its_id": self.state.id, "its_problem": problem}
            writes[_RELIST].append(row | key)
        else:
            first = {"tenant": self._tenant, "id": self.state.id, "first_seq": self.events[0].seq}
            writes[_LIST].append(row | first | {"parent": summary.parent, "problem": problem})


def event_row(event: Event) -> dict[str, Any]:
    return {
        "actor": _storable(event.actor),
        "kind": _storable(event.kind),
        "words": None,
        "event": event.model_dump_json(),
    }


def _words(folded: _EventWithFoldResult) -> str | None:
    payload = None if folded.event.void else content(folded.event)
    words = folded.result
    if isinstance(payload, UserMessagePayload | AgentMessagePayload | ConversationTitlePayload):
        words = payload.text
    return _storable(words.casefold()) if words else None


def _storable(text: str) -> str:
    return well_formed(text).replace("\0", " ")  # PostgreSQL's text cannot hold a NUL.


def _short_summary(state: ConversationState) -> Summary:
    """Return a short summary. It is parsed back here, so that no row can break the whole list."""
    summary = summarize(state)
    texts = {name: getattr(summary, name) for name in ("result", "error", "workspace", "model")}
    short = {name: text and text[:LISTED_CHARS] for name, text in texts.items()}
    summary = summary.model_copy(update=short | {"pending": [], "plan": [], "children": []})
    return Summary.model_validate_json(summary.model_dump_json())


def _summary_of_error(state: ConversationState, last: Event, error: Exception) -> Summary:
    return Summary(
        id=state.id,
        status="error",
        title=_storable(state.title),
        workspace="",
        model=None,
        steps=0,
        cost=Cost(),
        parent=parent_of(state.settings) if state.settings else None,
        result=None,
        error=_storable(f"Handrail could not summarize it: {one_line(repr(error), 200)}"),
        pending=[],
        seq=last.seq,
        created_at=state.created_at or last.timestamp,
        updated_at=last.timestamp,
    )
