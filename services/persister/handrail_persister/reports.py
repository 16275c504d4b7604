"""Answers the list, cost and receipt queries."""

from collections import defaultdict

from sqlalchemy import Double, Engine, cast, exists, func, select

from handrail_persister.database import read_row
from handrail_persister.tables import conversations, costs, events
from handrail_schemas.errors import ResourceNotFoundError
from handrail_schemas.events.costs import MAX_TOTAL, Cost
from handrail_schemas.fold.summary import Summary
from handrail_schemas.limits import INLINE_BYTES
from handrail_schemas.rpc.queries import (
    ConversationListQuery,
    ConversationListResponse,
    CostQuery,
    CostReport,
    EventAcceptanceAnswer,
    EventWasAcceptedQuery,
)

SEARCH_WORDS = 16


def list_conversations(
    engine: Engine, tenant: str, query: ConversationListQuery
) -> ConversationListResponse:
    mine = conversations.c.tenant == tenant
    statement = select(conversations.c.summary, conversations.c.problem).where(mine)
    if query.parent or not query.sub_agents:
        statement = statement.where(conversations.c.parent == query.parent)
    if query.status:
        statement = statement.where(conversations.c.status == query.status)
    if query.needs_approval:
        # Rows from the first release have only the status. Quotes in a user's text are escaped,
        # so such text cannot match the pattern.
        statement = statement.where(
            (conversations.c.status == "waiting_for_confirmation")
            | conversations.c.summary.contains('"needs_approval":true')
        )
    if query.before:
        cursor = select(conversations.c.first_seq).where(mine, conversations.c.id == query.before)
        statement = statement.where(
            conversations.c.first_seq < cursor.correlate(None).scalar_subquery()
        )
    for word in (query.search or "").casefold().replace("\0", " ").split(maxsplit=SEARCH_WORDS):
        statement = statement.where(
            exists().where(
                events.c.tenant == tenant,
                events.c.conversation == conversations.c.id,
                events.c.words.contains(word, autoescape=True),
            )
        )
    statement = statement.order_by(conversations.c.first_seq.desc()).limit(query.limit + 1)
    with engine.begin() as connection:
        rows = connection.execute(statement).all()
    page, room = [], INLINE_BYTES  # The answer must fit in one message.
    for text, problem in rows[: query.limit]:
        summary = read_row(Summary, text)
        if problem and not summary.error:
            summary = summary.model_copy(update={"error": problem})
        if (room := room - len(summary.model_dump_json().encode())) < 0:
            break
        page.append(summary)
    return ConversationListResponse(conversations=page, more=len(page) < len(rows))


def report_cost(engine: Engine, tenant: str, query: CostQuery) -> CostReport:
    # The columns are summed as floats, which cannot overflow.
    sums = [func.sum(cast(costs.c[name], Double)).label(name) for name in Cost.model_fields]
    keys = costs.c.model, costs.c.day
    statement = select(*keys, *sums).where(costs.c.tenant == tenant).group_by(*keys).order_by(*keys)
    if query.since:
        statement = statement.where(costs.c.day >= query.since.isoformat())
    if query.conversation:
        mine = select(conversations.c.id).where(conversations.c.tenant == tenant)
        family = mine.where(conversations.c.id == query.conversation).cte(recursive=True)
        family = family.union(mine.where(conversations.c.parent == family.c.id))
        statement = statement.where(costs.c.conversation.in_(select(family.c.id)))
    by_model, by_day = defaultdict[str, Cost](Cost), defaultdict[str, Cost](Cost)
    with engine.begin() as connection:
        for row in connection.execute(statement).mappings():
            cost = Cost(
                **{name: row[name] and min(row[name], MAX_TOTAL) for name in Cost.model_fields}
            )
            by_model[row["model"]] += cost
            by_day[row["day"]] += cost
    total = sum(by_model.values(), Cost())
    return CostReport(total=total, by_model=by_model, by_day=dict(sorted(by_day.items())))


def receipt(engine: Engine, tenant: str, query: EventWasAcceptedQuery) -> EventAcceptanceAnswer:
    conditions = events.c.conversation == query.conversation, events.c.seq == query.seq
    with engine.begin() as connection:
        stored = connection.scalar(
            select(events.c.event).where(events.c.tenant == tenant, *conditions)
        )
    if stored is None:
        raise ResourceNotFoundError(f"{query.conversation} has no event at {query.seq}.")
    return read_row(EventAcceptanceAnswer, stored)
