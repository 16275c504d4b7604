"""Full-text search over messages, tool calls and their output.

Text is split into words here, so that SQLite and PostgreSQL find the same things, and so that
nothing of a query can be taken for either one's syntax.
"""

import re

from sqlalchemy import Engine, func, literal_column, select

from handrail_persister.database import read_row
from handrail_persister.tables import events, passages
from handrail_schemas.errors import one_line
from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.formats.json_values import leaves
from handrail_schemas.limits import SEARCHED_CHARS
from handrail_schemas.rpc.queries import EventSearchHit, EventSearchResults, EventTextSearchQuery

QUERY_WORDS = 16
AROUND_CHARS = 60
_WORD = re.compile(r"[^\W_]{1,64}")


def terms_of(event: Event) -> str:
    return " ".join(dict.fromkeys(_WORD.findall(_text(event).casefold())))


def search(engine: Engine, tenant: str, query: EventTextSearchQuery) -> EventSearchResults:
    if not (words := _WORD.findall(query.words.casefold())[:QUERY_WORDS]):
        return EventSearchResults(hits=[], more=False)
    if engine.dialect.name == "sqlite":
        matches = passages.c.terms.op("MATCH")(" AND ".join(f'"{word}"*' for word in words))
    else:
        simple = literal_column("'simple'", passages.c.terms.type)
        wanted = func.to_tsquery(simple, " & ".join(f"'{word}':*" for word in words))
        matches = func.to_tsvector(simple, passages.c.terms).op("@@")(wanted)
    newest = (
        select(passages.c.conversation, passages.c.seq)
        .where(matches, passages.c.tenant == tenant)
        .order_by(passages.c.seq.desc())
        .limit(query.limit + 1)
        .subquery()
    )
    same = (events.c.conversation == newest.c.conversation) & (events.c.seq == newest.c.seq)
    statement = select(events.c.event).join(newest, same).where(events.c.tenant == tenant)
    with engine.begin() as connection:
        rows = connection.scalars(statement.order_by(events.c.seq.desc()))
        hits = [_hit(read_row(Event, row), words[0]) for row in rows]
    return EventSearchResults(hits=hits[: query.limit], more=len(hits) > query.limit)


def _hit(event: Event, word: str) -> EventSearchHit:
    text = _text(event)
    start = max(0, text.lower().find(word) - AROUND_CHARS)
    return EventSearchHit(
        conversation=event.conversation_id,
        seq=event.seq,
        actor=event.actor,
        kind=event.kind,
        excerpt=one_line(text[start:], 3 * AROUND_CHARS),
    )


def _text(event: Event) -> str:
    match None if event.void else content(event):
        case p.AgentToolCallsPayload() as reply:
            parts: list[object] = [reply.text, [call.arguments for call in reply.calls]]
        case (
            p.UserMessagePayload(text=text)
            | p.AgentMessagePayload(text=text)
            | p.ConversationTitlePayload(text=text)
        ):
            parts = [text]
        case p.UserToolCallPayload(arguments=arguments):
            parts = [arguments]
        case (
            p.ObservationPayload(output=text)
            | p.ServiceFailurePayload(message=text)
            | p.UserControlReleasedPayload(note=text)
        ):
            parts = [text]
        case _:
            parts = []
    texts = (leaf for leaf in leaves(parts) if isinstance(leaf, str))
    return " ".join(text[:SEARCHED_CHARS] for text in texts)[:SEARCHED_CHARS]
