"""Writes events and what follows from them. The position moves in the same transaction.

So an event is stored once, whenever a persister dies and however many share the database.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Engine, Executable, bindparam, delete, insert, select, update

from handrail_bus.attesting import Signer
from handrail_persister import chaining
from handrail_persister.search import terms_of
from handrail_persister.tables import (
    conversations,
    costs,
    events,
    heads,
    metadata,
    passages,
    positions,
)
from handrail_schemas.chain import Head
from handrail_schemas.errors import Unavailable, one_line
from handrail_schemas.events import Event, content
from handrail_schemas.fold import fold
from handrail_schemas.payloads import AgentMessage, Title, UserMessage
from handrail_schemas.state import State
from handrail_schemas.subjects import is_name
from handrail_schemas.summary import summarize

CACHED_STATES = 4096
LISTED_CHARS = 300

_NEWER = (
    select(events.c.event)
    .where(events.c.tenant == bindparam("tenant"), events.c.conversation == bindparam("id"))
    .where(events.c.seq > bindparam("after"))
    .order_by(events.c.seq)
)
_LIST, _EVENT, _COST, _PASSAGE, _HEAD = map(insert, (conversations, events, costs, passages, heads))
_RELIST = update(conversations).where(
    conversations.c.tenant == bindparam("its_tenant"), conversations.c.id == bindparam("its_id")
)

Writes = defaultdict[Executable, list[dict[str, Any]]]
"""Each statement is run once for a whole batch, however many conversations are in it."""


@dataclass
class _Known:
    state: State
    head: Head | None = None
    rivals: int = -1
    """How often a rival had stored something when this was last compared with the database."""


class Store:
    def __init__(self, engine: Engine, tenant: str, signer: Signer) -> None:
        self._signer = signer
        self._engine = engine.execution_options(writes=True)
        self._tenant = tenant
        self._states: OrderedDict[str, _Known] = OrderedDict()
        self._folded_to = self._rivals = 0

    def position(self) -> tuple[int, str]:
        """The sequence and time of the last event that is stored."""
        with self._engine.execution_options(writes=False).begin() as connection:
            return self._position(connection)

    def clear(self) -> None:
        with self._engine.begin() as connection:
            for table in (*metadata.sorted_tables, passages):
                connection.execute(delete(table).where(table.c.tenant == self._tenant))
        self._states.clear()

    def add(self, batch: Sequence[Event], after: int = 0) -> list[Head]:
        """Store the events that follow sequence `after`, except any that a rival stored first."""
        made, gone, writes = list[Head](), dict[str, Event](), Writes(list)
        try:
            with self._engine.begin() as connection:
                position = self._position(connection)[0]
                if position < self._folded_to:
                    self._states.clear()
                self._rivals += position > self._folded_to
                self._folded_to = max(position, batch[-1].seq)
                if position < after:
                    raise Unavailable("the database was emptied or put back")
                fresh = defaultdict(list)
                for event in batch:
                    if event.seq > position and is_name(event.conversation_id):
                        fresh[event.conversation_id].append(event)
                for conversation, its_events in fresh.items():
                    known = self._known(connection, conversation)
                    if known.state.deleted:
                        continue
                    folded = self._add(writes, known.state, its_events)
                    if known.state.deleted:  # a head for this would be past the end of every export
                        gone[conversation] = [event for event in folded if not event.void][-1]
                    else:
                        made += self._sign(writes, known, its_events)
                for statement, rows in writes.items():
                    connection.execute(statement, rows)
                if gone:
                    self._forget(connection, gone)
                if batch[-1].seq > position:
                    connection.execute(delete(positions).where(positions.c.tenant == self._tenant))
                    row = {"seq": batch[-1].seq, "stored_at": batch[-1].timestamp.isoformat()}
                    connection.execute(insert(positions), row | {"tenant": self._tenant})
        except BaseException:
            self._states.clear()  # they are ahead of the database now
            raise
        return made

    def _forget(self, connection: Connection, records: dict[str, Event]) -> None:
        """Of a deleted conversation, only the event that says so is kept."""
        for table in (conversations, events, costs, heads, passages):
            column = table.c.id if table is conversations else table.c.conversation
            theirs = (table.c.tenant == self._tenant) & column.in_(records)
            connection.execute(delete(table).where(theirs))
        for id, event in records.items():
            key = {"tenant": self._tenant, "conversation": id, "seq": event.seq}
            connection.execute(insert(events), key | _event_row(event, None))

    def _position(self, connection: Connection) -> tuple[int, str]:
        row = connection.execute(
            select(positions).where(positions.c.tenant == self._tenant)
        ).first()
        return (row.seq, row.stored_at) if row else (0, "")

    def _add(self, writes: Writes, state: State, batch: list[Event]) -> list[Event]:
        conversation, listed, folded = state.id, state.settings is not None, []
        for event in batch:
            billed, result = len(state.billed), state.result
            folded.append(event := fold(state, event))
            key = {"tenant": self._tenant, "conversation": conversation, "seq": event.seq}
            said = state.result if state.result != result else None
            writes[_EVENT].append(key | _event_row(event, said))
            if terms := terms_of(event):
                writes[_PASSAGE].append(key | {"terms": terms})
            if event.cost and len(state.billed) > billed:
                model = event.payload.get("model") or (state.settings and state.settings.model)
                when = {"day": event.timestamp.date().isoformat()}
                named = {"model": _storable(one_line(str(model), 200))}
                writes[_COST].append(key | event.cost.model_dump() | named | when)
        if state.settings is None:
            return folded
        row = {"status": state.status, "summary": _short_summary(state)}
        if listed:
            writes[_RELIST].append(row | {"its_tenant": self._tenant, "its_id": conversation})
        else:
            key = {"tenant": self._tenant, "id": conversation, "first_seq": batch[0].seq}
            lineage = state.settings.lineage
            parent = lineage.ancestors[-1] if lineage else None
            writes[_LIST].append(row | key | {"parent": parent})
        return folded

    def _sign(self, writes: Writes, known: _Known, batch: list[Event]) -> list[Head]:
        made = list(chaining.extend(self._signer, self._tenant, known.state.id, known.head, batch))
        key, known.head = {"tenant": self._tenant, "conversation": known.state.id}, made[-1]
        writes[_HEAD] += [key | {"seq": head.seq, "head": head.model_dump_json()} for head in made]
        return made

    def _known(self, connection: Connection, conversation: str) -> _Known:
        """The fold of what is stored, from the cache as far as that goes."""
        known = self._states.pop(conversation, None) or _Known(State(conversation))
        self._states[conversation] = known
        if len(self._states) > CACHED_STATES:
            self._states.popitem(last=False)
        if known.rivals != self._rivals:
            which = {"tenant": self._tenant, "id": conversation, "after": known.state.seq}
            for stored in connection.scalars(_NEWER, which):
                fold(known.state, Event.model_validate_json(stored))
            known.head = chaining.last_head(connection, self._tenant, conversation)
            known.rivals = self._rivals
        return known


def _event_row(event: Event, result: str | None) -> dict[str, Any]:
    payload = None if event.void else content(event)
    words = payload.text if isinstance(payload, UserMessage | AgentMessage | Title) else result
    return {
        "actor": _storable(event.actor),
        "kind": _storable(event.kind),
        "words": _storable(words.casefold()) if words else None,
        "event": event.model_dump_json(),
    }


def _storable(text: str) -> str:
    return text.replace("\0", " ")  # PostgreSQL's text cannot hold one


def _short_summary(state: State) -> str:
    summary = summarize(state)
    texts = {name: getattr(summary, name) for name in ("result", "error", "workspace", "model")}
    short = {name: text and text[:LISTED_CHARS] for name, text in texts.items()}
    return summary.model_copy(
        update=short | {"pending": [], "plan": [], "children": []}
    ).model_dump_json()
