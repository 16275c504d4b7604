"""Writes events and what follows from them. The position moves in the same transaction.

So an event is stored once, whenever a persister dies and however many share the database.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Engine, delete, insert, select, update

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
from handrail_schemas.payloads import AgentMessage, UserMessage
from handrail_schemas.state import State
from handrail_schemas.subjects import is_name
from handrail_schemas.summary import summarize

CACHED_STATES = 4096
LISTED_CHARS = 300


class Store:
    def __init__(self, engine: Engine, tenant: str, signer: Signer) -> None:
        self._signer = signer
        self._engine = engine.execution_options(writes=True)
        self._tenant = tenant
        self._states: OrderedDict[str, State] = OrderedDict()
        self._folded_to = 0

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
        made, gone = list[Head](), dict[str, Event]()
        try:
            with self._engine.begin() as connection:
                position = self._position(connection)[0]
                if position < self._folded_to:
                    self._states.clear()
                self._folded_to = max(position, batch[-1].seq)
                if position < after:
                    raise Unavailable("the database was emptied or put back")
                fresh = defaultdict(list)
                for event in batch:
                    if event.seq > position and is_name(event.conversation_id):
                        fresh[event.conversation_id].append(event)
                for conversation, its_events in fresh.items():
                    state = self._state(connection, conversation)
                    if state.deleted:
                        continue
                    folded = self._add(connection, state, its_events)
                    if state.deleted:  # a head for this would be past the end of every export
                        gone[conversation] = [event for event in folded if not event.void][-1]
                    else:
                        made += chaining.extend(
                            connection, self._signer, self._tenant, conversation, its_events
                        )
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

    def _add(self, connection: Connection, state: State, batch: list[Event]) -> list[Event]:
        conversation, listed, folded = state.id, state.settings is not None, []
        event_rows, cost_rows, passage_rows = [], [], []
        for event in batch:
            billed, result = len(state.billed), state.result
            folded.append(event := fold(state, event))
            key = {"tenant": self._tenant, "conversation": conversation, "seq": event.seq}
            said = state.result if state.result != result else None
            event_rows.append(key | _event_row(event, said))
            if terms := terms_of(event):
                passage_rows.append(key | {"terms": terms})
            if event.cost and len(state.billed) > billed:
                model = event.payload.get("model") or (state.settings and state.settings.model)
                when = {"day": event.timestamp.date().isoformat()}
                named = {"model": _storable(one_line(str(model), 200))}
                cost_rows.append(key | event.cost.model_dump() | named | when)
        for table, rows in ((events, event_rows), (costs, cost_rows), (passages, passage_rows)):
            if rows:
                connection.execute(insert(table), rows)
        if state.settings is None:
            return folded
        row = {"status": state.status, "summary": _short_summary(state)}
        if listed:
            this = (conversations.c.tenant == self._tenant) & (conversations.c.id == conversation)
            connection.execute(update(conversations).where(this), row)
        else:
            key = {"tenant": self._tenant, "id": conversation, "first_seq": batch[0].seq}
            lineage = state.settings.lineage
            parent = lineage.ancestors[-1] if lineage else None
            connection.execute(insert(conversations), row | key | {"parent": parent})
        return folded

    def _state(self, connection: Connection, conversation: str) -> State:
        """The fold of what is stored, from the cache as far as that goes."""
        state = self._states.pop(conversation, None) or State(conversation)
        self._states[conversation] = state
        if len(self._states) > CACHED_STATES:
            self._states.popitem(last=False)
        newer = (
            select(events.c.event)
            .where(events.c.tenant == self._tenant, events.c.conversation == conversation)
            .where(events.c.seq > state.seq)
            .order_by(events.c.seq)
        )
        for stored in connection.scalars(newer):
            fold(state, Event.model_validate_json(stored))
        return state


def _event_row(event: Event, result: str | None) -> dict[str, Any]:
    payload = None if event.void else content(event)
    words = payload.text if isinstance(payload, UserMessage | AgentMessage) else result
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
