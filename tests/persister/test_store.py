"""Tests of the persister's tables and queries."""

from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event as hooks, func, select, text

from handrail_core.attestation import HashChainSigner
from handrail_persister import reports, tables
from handrail_persister.database import open_database
from handrail_persister.search import search
from handrail_persister.store import SqlEventWriter
from handrail_schemas.errors import HandrailError, ServiceUnavailableError
from handrail_schemas.rpc.queries import ConversationListQuery, CostQuery, EventTextSearchQuery
from tests.support.log_builder import LogBuilder

SIGNER = HashChainSigner(bytes(32))


@pytest.fixture
def engine(database):
    engine = open_database(database)
    yield engine
    engine.dispose()


def finished_conversations(*tasks):
    """Return the events of one finished conversation per task, as the bus would deliver them."""
    events = []
    for n, task in enumerate(tasks):
        builder = LogBuilder(f"c{n}")
        builder.add("user.created", workspace="/w"), builder.add("user.message", text=task)
        cost = {"cost": {"input_tokens": 10, "usd": 0.25 if n else None}}
        builder.reply("f", tool="finish", model=f"m{min(n, 1)}", envelope=cost), builder.repeat(-1)
        builder.perform("f", output=f"result{n}")
        events += builder.events
    return [
        event.model_copy(update={"seq": seq, "void": None}) for seq, event in enumerate(events, 1)
    ]


def listed_ids(engine, **query):
    listing = reports.list_conversations(engine, "t", ConversationListQuery(**query))
    return [summary.id for summary in listing.conversations] + ["more"] * listing.more


def count_events(engine):
    with engine.begin() as connection:
        return connection.scalar(select(func.count()).select_from(tables.events))


def test_the_migrations_make_the_tables(engine):
    with engine.begin() as connection:
        ours = {"include_name": lambda name, *_: not str(name).startswith("passages")}
        context = MigrationContext.configure(connection, opts=ours)
        assert compare_metadata(context, tables.metadata) == []


def test_a_database_from_a_newer_release_is_refused(engine, database):
    with engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(HandrailError, match="newer release"):
        open_database(database)


def test_conversations_can_be_listed_searched_and_paged(engine):
    SqlEventWriter(engine, "t", SIGNER).add(
        finished_conversations("Fix the CAFÉ menu", "100% of a_b", "'; DROP TABLE events; --")
    )
    SqlEventWriter(engine, "other", SIGNER).add(finished_conversations("café"))
    assert listed_ids(engine) == ["c2", "c1", "c0"]
    assert listed_ids(engine, limit=2) == ["c2", "c1", "more"]
    assert listed_ids(engine, before="c1") == ["c0"]
    assert listed_ids(engine, status="running") == []
    found = {"menu café": "c0", "%": "c1", "_": "c1", "'; drop": "c2", "RESULT1": "c1"}
    assert {words: listed_ids(engine, search=words) for words in found} == {
        w: [c] for w, c in found.items()
    }


def test_a_conversation_is_found_by_the_words_of_its_title(engine):
    builder = LogBuilder("c")
    builder.add("user.created", workspace="/w"), builder.add("user.message", text="Go.")
    builder.add("agent.title", text="Mend the parser")
    SqlEventWriter(engine, "t", SIGNER).add(builder.events)
    assert listed_ids(engine, search="parser") == ["c"]


def test_cost_counts_each_reply_once(engine):
    SqlEventWriter(engine, "t", SIGNER).add(finished_conversations("a", "b", "c"))
    report = reports.report_cost(engine, "t", CostQuery())
    assert (report.total.input_tokens, report.total.usd) == (30, 0.5)
    assert {model: cost.usd for model, cost in report.by_model.items()} == {"m0": None, "m1": 0.5}
    assert reports.report_cost(engine, "t", CostQuery(conversation="c1")).total.usd == 0.25


def test_concurrent_writers_store_each_event_once(engine):
    events, writers = (
        finished_conversations("a", "b"),
        [SqlEventWriter(engine, "t", SIGNER), SqlEventWriter(engine, "t", SIGNER)],
    )
    for n in range(len(events)):
        writers[n % 2].add(events[max(0, n - 2) : n + 1])
    assert (count_events(engine), listed_ids(engine, status="finished")) == (
        len(events),
        ["c1", "c0"],
    )


def test_the_position_is_saved_atomically_with_the_rows(engine):
    def crash(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO positions"):
            raise OSError("the disk is full")

    events, store = finished_conversations("a"), SqlEventWriter(engine, "t", SIGNER)
    store.add(events[:2])
    hooks.listen(engine, "before_cursor_execute", crash)
    with pytest.raises(OSError, match="full"):
        store.add(events[2:])
    hooks.remove(engine, "before_cursor_execute", crash)
    assert (store.position().seq, count_events(engine), listed_ids(engine, status="running")) == (
        2,
        2,
        ["c0"],
    )
    store.add(events[2:])
    assert listed_ids(engine, status="finished") == ["c0"]


def test_a_store_whose_database_was_emptied_leaves_no_gap(engine):
    events, store = finished_conversations("a"), SqlEventWriter(engine, "t", SIGNER)
    store.add(events[:3])
    SqlEventWriter(engine, "t", SIGNER).clear()
    with pytest.raises(ServiceUnavailableError):
        store.add(events[3:], after=3)
    store.add(events)
    assert (count_events(engine), listed_ids(engine, status="finished")) == (len(events), ["c0"])


def test_sub_agents_are_listed_under_their_parent_and_count_in_its_cost(engine):
    events = finished_conversations("root", "other")
    for name, ancestors in [("child", ["c0"]), ("leaf", ["c0", "child"])]:
        builder = LogBuilder(name)
        lineage = {"ancestors": ancestors, "action_id": "f", "agent": {"name": "general"}}
        builder.add("parent.created", workspace="/w", lineage=lineage)
        builder.add("parent.message", text="part")
        builder.reply(envelope={"cost": {"input_tokens": 100}})
        events += builder.events
    SqlEventWriter(engine, "t", SIGNER).add(
        [e.model_copy(update={"seq": n}) for n, e in enumerate(events, 1)]
    )
    assert [listed_ids(engine, parent=each) for each in (None, "c0", "child")] == [
        ["c1", "c0"],
        ["child"],
        ["leaf"],
    ]
    costs = [reports.report_cost(engine, "t", CostQuery(conversation=c)) for c in (None, "c0")]
    assert [cost.total.input_tokens for cost in costs] == [220, 210]


def test_full_text_search(engine):
    def found(words, **more):
        hits = search(engine, "t", EventTextSearchQuery(words=words, **more))
        return [hit.conversation for hit in hits.hits] + ["more"] * hits.more

    SqlEventWriter(engine, "t", SIGNER).add(
        finished_conversations("Fix src/CAFÉ_menu.py", "fix it OR NOT", "'; DROP TABLE x; --\0")
    )
    SqlEventWriter(engine, "other", SIGNER).add(finished_conversations("café"))
    assert [found(words) for words in ("café", "MENU src", "afé", "result1")] == [
        ["c0"],
        ["c0"],
        [],
        ["c1"],
    ]
    assert (found("fix"), found("fix", limit=1)) == (["c1", "c0"], ["c1", "more"])
    assert [found(words) for words in ('fix" OR "x', "not", "'&|!:*", "drop:*")] == [
        [],
        ["c1"],
        [],
        ["c2"],
    ]
    SqlEventWriter(engine, "t", SIGNER).clear()
    assert found("fix") == []


def test_cost_by_day(engine):
    events = finished_conversations("a", "b", "c")
    later = {"timestamp": events[0].timestamp + timedelta(days=1)}
    SqlEventWriter(engine, "t", SIGNER).add(
        [e.model_copy(update=later) if e.conversation_id > "c0" else e for e in events]
    )
    by_day = reports.report_cost(engine, "t", CostQuery()).by_day
    assert {day: cost.input_tokens for day, cost in by_day.items()} == {
        "2026-01-01": 10,
        "2026-01-02": 20,
    }
    assert reports.report_cost(engine, "t", CostQuery(since="2026-01-02")).total.usd == 0.5
