"""Writes events and their derived rows, and advances the position in the same transaction.

Each event is therefore stored once, whenever a persister dies and however many share the database.

If a conversation's rows cannot be made, or the database refuses one of their values, that
conversation gets only its essential rows and is listed with the cause. The others are not affected.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from cachetools import LRUCache
from sqlalchemy import Connection, Engine, bindparam, delete, insert, select
from sqlalchemy.exc import DBAPIError

from handrail_bus.log.positions import LogPosition
from handrail_common.logger import logger
from handrail_core.attestation import HashChainSigner
from handrail_persister import signed_heads
from handrail_persister.database import cause_of, means_refused_value, read_row
from handrail_persister.rows import ConversationEventSqlRowsBuilder, Writes, event_row
from handrail_persister.tables import (
    conversations,
    costs,
    events,
    heads,
    lost_events,
    passages,
    positions,
)
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.hash_chain import SignedHashChainHead
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.subjects import is_name

CACHED_STATES = 4096

_NEWER = (
    select(events.c.event)
    .where(events.c.tenant == bindparam("tenant"), events.c.conversation == bindparam("id"))
    .where(events.c.seq > bindparam("after"))
    .order_by(events.c.seq)
)


class DatabaseEmptiedError(ServiceUnavailableError):
    """The database no longer has what this persister stored, so it must read the log again."""


@dataclass
class _CachedStateAndHashChainHead:
    """A conversation's folded state and its latest chain head."""

    state: ConversationState
    head: SignedHashChainHead | None = None
    other_writes: int = -1
    """The store's count of other persisters' writes when this entry was last brought up to date."""


def clear_projections(connection: Connection, tenant: str) -> None:
    """Empty all that can be made again from the log. The signed heads cannot, so they stay."""
    for table in (positions, conversations, events, costs, passages):
        connection.execute(delete(table).where(table.c.tenant == tenant))


class SqlEventWriter:
    """Writes batches of one tenant's events to the database, and signs their chain heads."""

    def __init__(self, engine: Engine, tenant: str, signer: HashChainSigner) -> None:
        self._signer = signer
        self._engine = engine.execution_options(writes=True)
        self._tenant = tenant
        self._id = new_id()
        self._states = LRUCache[str, _CachedStateAndHashChainHead](CACHED_STATES)
        self._folded_to = self._other_writes = 0
        self._saved = select(positions).where(positions.c.tenant == tenant)

    def position(self) -> LogPosition | None:
        """Return the position of the last event that is stored."""
        with self._engine.execution_options(writes=False).begin() as connection:
            if (row := connection.execute(self._saved).first()) is None:
                return None
        stored_at = datetime.fromisoformat(row.stored_at)
        return LogPosition(seq=row.seq, stored_at=stored_at, conversation=row.conversation or "")

    def clear(self) -> None:
        with self._engine.begin() as connection:
            clear_projections(connection, self._tenant)
        self._states.clear()

    def add(self, batch: Sequence[Event], after: int = 0) -> list[SignedHashChainHead]:
        """Store the events after `after`, except any that another persister stored first."""
        try:
            with self._engine.begin() as connection:
                return self._add(connection, batch, after)
        except BaseException:
            self._states.clear()  # The cached states are ahead of the database now.
            raise

    def _add(
        self, connection: Connection, batch: Sequence[Event], after: int
    ) -> list[SignedHashChainHead]:
        saved = connection.execute(self._saved).first()
        position = saved.seq if saved else 0
        if position < self._folded_to:
            self._states.clear()
        if saved and saved.writer != self._id:
            self._other_writes += 1
        self._folded_to = max(position, batch[-1].seq)
        if position < after:
            raise DatabaseEmptiedError("The database was emptied or restored.")
        fresh = defaultdict(list)
        for event in batch:
            if event.seq > position and is_name(event.conversation_id):
                fresh[event.conversation_id].append(event)
        made, living, gone = (
            list[SignedHashChainHead](),
            list[ConversationEventSqlRowsBuilder](),
            dict[str, Event](),
        )
        for id, new_events in fresh.items():
            known = self._known(connection, id)
            if known.state.deleted:
                continue
            projection = ConversationEventSqlRowsBuilder(self._tenant, known.state, new_events)
            if known.state.deleted:  # A head for a deletion would be past the end of every export.
                gone[id] = [event for event in projection.events if not event.void][-1]
            else:
                living.append(projection)
                for head in signed_heads.extend(
                    self._signer, self._tenant, id, known.head, new_events
                ):
                    made.append(head)
                    known.head = head
        if gone:  # Deleting comes first, because it makes room on a full disk.
            self._forget(connection, gone)
        _write(connection, living)
        if made:
            connection.execute(insert(heads), [_head_row(head) for head in made])
        if batch[-1].seq > position:
            self._move_to(connection, batch[-1])
        return made

    def _move_to(self, connection: Connection, event: Event) -> None:
        connection.execute(delete(positions).where(positions.c.tenant == self._tenant))
        row = {
            "tenant": self._tenant,
            "seq": event.seq,
            "stored_at": event.timestamp.isoformat(),
            "conversation": event.conversation_id if is_name(event.conversation_id) else None,
            "writer": self._id,
        }
        connection.execute(insert(positions), row)

    def _forget(self, connection: Connection, records: dict[str, Event]) -> None:
        """Delete the rows of deleted conversations, and keep only each record of deletion."""
        for table in (conversations, events, costs, heads, lost_events, passages):
            column = table.c.id if table is conversations else table.c.conversation
            theirs = (table.c.tenant == self._tenant) & column.in_(records)
            connection.execute(delete(table).where(theirs))
        for id, event in records.items():
            key = {"tenant": self._tenant, "conversation": id, "seq": event.seq}
            connection.execute(insert(events), key | event_row(event))

    def _known(self, connection: Connection, conversation: str) -> _CachedStateAndHashChainHead:
        """Return the fold of the stored events, reading only those that the cache lacks."""
        known = self._states.get(conversation) or _CachedStateAndHashChainHead(
            ConversationState(conversation)
        )
        self._states[conversation] = known
        if known.other_writes != self._other_writes:
            which = {"tenant": self._tenant, "id": conversation, "after": known.state.seq}
            for stored in connection.scalars(_NEWER, which).all():
                fold(known.state, read_row(Event, stored))
            known.head = signed_heads.last_head(connection, self._tenant, conversation)
            known.other_writes = self._other_writes
        return known


def _head_row(head: SignedHashChainHead) -> dict[str, object]:
    key = {"tenant": head.tenant, "conversation": head.conversation, "seq": head.seq}
    return key | {"head": head.model_dump_json()}


def _write(connection: Connection, projections: list[ConversationEventSqlRowsBuilder]) -> None:
    """Write all rows together. Only if that fails, find out which conversation is the cause."""
    if _failure_to_write(connection, projections) is None:
        return
    for each in projections:
        if (cause := _failure_to_write(connection, [each])) is not None:
            logger.warning("could not index a conversation", conversation=each.state.id, why=cause)
            _execute(connection, [each.essential_rows(cause)])


def _failure_to_write(
    connection: Connection, projections: list[ConversationEventSqlRowsBuilder]
) -> str | None:
    """Write the rows, or return why they were refused. An outage, full disk or damage raises."""
    savepoint = connection.begin_nested()
    try:
        _execute(connection, [each.full_rows() for each in projections])
    except DBAPIError as error:
        if not means_refused_value(error):
            raise  # SQLite may have rolled back everything, including the savepoint.
        savepoint.rollback()
        return cause_of(error)
    except Exception as error:
        savepoint.rollback()
        return repr(getattr(error, "orig", None) or error)
    savepoint.commit()
    return None


def _execute(connection: Connection, all_rows: list[Writes]) -> None:
    merged = Writes(list)
    for writes in all_rows:
        for statement, rows in writes.items():
            merged[statement] += rows
    for statement, rows in merged.items():
        connection.execute(statement, rows)
