"""Extends each conversation's chain as its events are stored, and answers the query for it."""

from collections.abc import Iterator, Sequence

from pydantic import ValidationError
from sqlalchemy import Connection, Engine, bindparam, select

from handrail_bus.attesting import Signer
from handrail_persister.tables import events, heads, positions
from handrail_schemas import chain
from handrail_schemas.chain import Head, Heads, HeadsQuery
from handrail_schemas.events import Event
from handrail_schemas.limits import PAGE_SIZE
from handrail_schemas.values import digest

HEADS_PER_PAGE = 250
MOST_ROWS = 3 * PAGE_SIZE  # more than a page's heads can cover, and within one message
_LAST = (
    select(heads.c.head)
    .where(heads.c.tenant == bindparam("tenant"), heads.c.conversation == bindparam("conversation"))
    .order_by(heads.c.seq.desc())
    .limit(1)
)


def last_head(connection: Connection, tenant: str, conversation: str) -> Head | None:
    return _head(connection.scalar(_LAST, {"tenant": tenant, "conversation": conversation}) or "")


def extend(
    signer: Signer, tenant: str, conversation: str, last: Head | None, news: Sequence[Event]
) -> Iterator[Head]:
    for at in range(0, len(news), PAGE_SIZE):
        entries = [chain.entry(event) for event in news[at : at + PAGE_SIZE]]
        yield (last := signer.head(tenant, conversation, last, entries))


def attest(key: str, engine: Engine, tenant: str, query: HeadsQuery) -> Heads:
    """The events' digests are taken afresh, from the rows as they are now."""
    signed, stored = (
        select(table.c.seq, column)
        .where(table.c.tenant == tenant, table.c.conversation == query.conversation)
        .where(table.c.seq > query.after)
        .order_by(table.c.seq)
        for table, column in ((heads, heads.c.head), (events, events.c.event))
    )
    with engine.begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        position = connection.scalar(select(positions.c.seq).where(positions.c.tenant == tenant))
        rows = connection.execute(signed.limit(HEADS_PER_PAGE + 1)).all()
        page, room, more = list[Head](), PAGE_SIZE, False
        for number, (_, text) in enumerate(rows):
            if more := bool(page) and (room <= 0 or number == HEADS_PER_PAGE):
                break
            if head := _head(text):
                page.append(head)
                room -= len(head.events)
        stored = stored.where(events.c.seq <= page[-1].seq) if more else stored
        entries = [
            (seq, _digest(text)) for seq, text in connection.execute(stored.limit(MOST_ROWS))
        ]
    return Heads(heads=page, more=more, stored=entries, position=position or 0, key=key)


def _head(text: str) -> Head | None:
    """A damaged one leaves a gap, which verifying finds."""
    try:
        return Head.model_validate_json(text)
    except ValidationError:
        return None


def _digest(text: str) -> str:
    try:
        return chain.entry(Event.model_validate_json(text))[1]
    except ValidationError:
        return digest(text.encode())
