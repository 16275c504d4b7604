"""Tests of verifying a log against its signed chain heads."""

import asyncio
from contextlib import aclosing

import pytest
from sqlalchemy import text

from handrail import AsyncArchive, HandrailError
from handrail._launch import services
from handrail._launch.storage import keys
from handrail._settings import load
from handrail_bus.nats import management
from handrail_core.conversations import ConversationStore
from handrail_persister.database import open_database
from handrail_persister.service import rebuild
from handrail_schemas.rpc.queries import ConversationListQuery
from tests.support.bus import append_event, append_raw
from tests.support.services import run_services


async def create_conversation(log, texts=("one", "two", "three")):
    await append_event(log, "c", "user.created", workspace="/w")
    return [await append_event(log, "c", "user.message", text=each) for each in texts]


def tamper(statement):
    engine = open_database(services.database(load()))
    with engine.begin() as connection:
        connection.execute(text(statement))
    engine.dispose()


@pytest.mark.usefixtures("database")
@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE events SET event = replace(event, 'two', '2')", "3 of c in the database was cha"),
        ("UPDATE events SET event = 'junk' WHERE seq = 2", "2 of c in the database was changed"),
        ("DELETE FROM events WHERE seq = 3", "Event 3 of c in the database was dropped"),
        (
            "INSERT INTO events SELECT tenant, conversation, 99, actor, kind, words, event "
            "FROM events WHERE seq = 2",
            "in the database was added",
        ),
        ("UPDATE heads SET head = replace(head, 'default', 'other')", "not signed by a trusted"),
        ("DELETE FROM heads", "Event 1 of c in the stream was added"),
    ],
)
async def test_a_tampered_database_is_detected(log, statement, cause):
    await create_conversation(log)
    await append_raw(log, "handrail.default.c.user.message", b"\xff")
    async with run_services(log, "persister"):
        intact = await ConversationStore(log).verify("c")
        assert (intact.fault, intact.events) == (None, 5)
        tamper(statement)
        assert cause in str((await ConversationStore(log).verify("c")).fault)


async def test_a_rebuild_does_not_make_a_tampered_stream_verify(log, tmp_path):
    async with AsyncArchive() as archive:
        kept = asyncio.ensure_future(anext(heads := archive.heads()))
        await archive.search("subscribed")
        _, second, _ = await create_conversation(log)
        lines = [await kept]
        while lines[-1].seq <= second:
            lines.append(await anext(heads))
        await heads.aclose()
        saved = "\r\n".join(head.model_dump_json() for head in lines)
        (file := tmp_path / "heads.jsonl").write_text(saved, "utf-16")
        assert (await archive.verify("c", file)).fault is None

        await management.api(log.connection, "STREAM.MSG.DELETE.HANDRAIL", seq=second)
        dropped = f"Event {second} of c in the stream was dropped."
        assert str((await archive.verify("c")).fault) == dropped
        with pytest.raises(HandrailError, match="No export can vouch"):
            await archive.export("c", tmp_path / "c.zip")
        await rebuild(log, services.database(load()), keys.chain_key(load()))
        assert str((await archive.verify("c")).fault) == dropped
        assert str((await archive.verify("c", file)).fault) == dropped

        await management.api(log.connection, "STREAM.PURGE.HANDRAIL")
        assert "1 of c in the stream was dropped" in str((await archive.verify("c", lines)).fault)
        file.write_text("{}")
        with pytest.raises(HandrailError, match=r"Line 1 of .* is not a head"):
            await archive.verify("c", file)


@pytest.mark.usefixtures("database")
async def test_a_long_log_is_verified_page_by_page(log, monkeypatch):
    monkeypatch.setattr("handrail_persister.signed_heads.HEADS_PER_PAGE", 2)
    source = ConversationStore(log)
    async with run_services(log, "persister"):
        await create_conversation(log, ["x" * 600_000])
        for number in range(6):
            await source.list(ConversationListQuery())
            await append_event(log, "c", "user.message", text=f"number {number}")
        found = await source.verify("c")
        assert (found.fault, found.events) == (None, 8)
        tamper("UPDATE events SET event = replace(event, 'number 5', '')")
        assert (await source.verify("c")).fault.seq == 8


async def test_an_export_still_matches_the_saved_heads_after_a_deletion(log, tmp_path):
    async with AsyncArchive() as archive, aclosing(archive.heads()) as heads:
        first = asyncio.ensure_future(anext(heads))
        await archive.search("subscribed")
        await create_conversation(log, [])
        await archive.export("c", file := tmp_path / "c.zip")
        await archive.delete("c")
        await archive.search("stored")
        await append_event(log, "next", "user.created", workspace="/w")
        kept = [await first, await anext(heads)]
        found = await archive.verify(file, kept)
    assert (found.fault, found.kept) == (None, 1)
