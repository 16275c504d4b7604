"""Extends each conversation's hash chain as its events are stored, and answers queries for it."""

from collections.abc import Iterator, Sequence

from pydantic import ValidationError
from sqlalchemy import ColumnElement, Connection, Engine, bindparam, func, insert, select, update

from handrail_core.attestation import HashChainSigner, is_signed
from handrail_persister.tables import events, heads, positions
from handrail_schemas.events import hash_chain
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.hash_chain import (
    HashChainHeadsPage,
    HashChainHeadsQuery,
    SignedHashChainHead,
)
from handrail_schemas.formats.json_values import digest
from handrail_schemas.limits import PAGE_SIZE

HEADS_PER_PAGE = 250
MOST_ROWS = 3 * PAGE_SIZE  # This is more than a page's heads cover, and fits in one message.
_LAST = (
    select(heads.c.head)
    .where(heads.c.tenant == bindparam("tenant"), heads.c.conversation == bindparam("conversation"))
    .where(heads.c.retired == 0)
    .order_by(heads.c.seq.desc())
    .limit(1)
)


def last_head(connection: Connection, tenant: str, conversation: str) -> SignedHashChainHead | None:
    return _head(connection.scalar(_LAST, {"tenant": tenant, "conversation": conversation}) or "")


def extend(
    signer: HashChainSigner,
    tenant: str,
    conversation: str,
    last: SignedHashChainHead | None,
    new_events: Sequence[Event],
) -> Iterator[SignedHashChainHead]:
    """Yield heads for the new events. Events that are already signed keep their heads."""
    new_events = [event for event in new_events if last is None or event.seq > last.seq]
    for at in range(0, len(new_events), PAGE_SIZE):
        entries = [hash_chain.entry(event) for event in new_events[at : at + PAGE_SIZE]]
        yield (last := signer.head(tenant, conversation, last, entries))


def signed_entries(engine: Engine, tenant: str, conversation: str) -> set[hash_chain.Entry]:
    """Return the events that a conversation's current chain vouches for."""
    with engine.begin() as connection:
        texts = connection.scalars(
            select(heads.c.head).where(*_current_chain(tenant, conversation))
        )
        return {entry for head in map(_head, texts) if head for entry in head.events}


def retire(connection: Connection, tenant: str, conversation: str, seq: int) -> None:
    """Take the heads from `seq` on out of the chain. They stay in the table."""
    conditions = heads.c.tenant == tenant, heads.c.conversation == conversation
    number = (connection.scalar(select(func.max(heads.c.retired)).where(*conditions)) or 0) + 1
    later = update(heads).where(*_current_chain(tenant, conversation), heads.c.seq >= seq)
    connection.execute(later.values(retired=number))


def sign_with_new_key(engine: Engine, tenant: str, signer: HashChainSigner) -> None:
    """Sign again with this key what other keys have signed. The old heads are kept as retired."""
    outdated = select(heads.c.conversation).distinct()
    outdated = outdated.where(heads.c.tenant == tenant, heads.c.retired == 0)
    with engine.begin() as connection:
        ids = connection.scalars(outdated.where(~heads.c.head.contains(signer.public))).all()
    for id in ids:
        with engine.execution_options(writes=True).begin() as connection:
            present = select(heads).where(*_current_chain(tenant, id))
            rows = [dict(row) for row in connection.execute(present).mappings()]
            for row in rows:
                # A head whose signature is wrong stays as it is, so that `verify` still finds it.
                if (head := _head(row["head"])) and is_signed(head, ()):
                    row["head"] = signer.sign(head).model_dump_json()
            if rows:
                retire(connection, tenant, id, 0)
                connection.execute(insert(heads), rows)


def _current_chain(tenant: str, conversation: str) -> list[ColumnElement[bool]]:
    return [heads.c.tenant == tenant, heads.c.conversation == conversation, heads.c.retired == 0]


def attest(key: str, engine: Engine, tenant: str, query: HashChainHeadsQuery) -> HashChainHeadsPage:
    """Return a page of heads, with the events' digests computed from the rows as they are now."""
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
        rows = connection.execute(
            signed.where(heads.c.retired == 0).limit(HEADS_PER_PAGE + 1)
        ).all()
        page, room, more = list[SignedHashChainHead](), PAGE_SIZE, False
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
    return HashChainHeadsPage(
        heads=page, more=more, stored=entries, position=position or 0, key=key
    )


def _head(text: str) -> SignedHashChainHead | None:
    """Parse a head, or return None if it is damaged. Verification then finds the gap."""
    try:
        return SignedHashChainHead.model_validate_json(text)
    except ValidationError:
        return None


def _digest(text: str) -> str:
    try:
        return hash_chain.entry(Event.model_validate_json(text))[1]
    except ValidationError:
        return digest(text.encode())
