"""Tests of the persister service on a real bus and real databases."""

import asyncio
import json
import os
import shutil

import pytest

from handrail._launch.bus import open_bus
from handrail._settings import load
from handrail_core.attestation import HashChainSigner
from handrail_core.conversations import ConversationStore
from handrail_persister.database import open_database
from handrail_persister.service import rebuild
from handrail_persister.store import SqlEventWriter
from handrail_schemas.errors import HandrailError, ServiceUnavailableError
from handrail_schemas.rpc.queries import ConversationListQuery, CostQuery
from tests.support.bus import append_event, append_raw
from tests.support.services import run_services

SIGNER = HashChainSigner(KEY := bytes(32))


async def titles(log):
    async with run_services(log, "persister"):
        return [
            each.title
            for each in (await ConversationStore(log).list(ConversationListQuery())).conversations
        ]


async def create_conversation(log, conversation, task):
    await append_event(log, conversation, "user.created", workspace="/w")
    await append_event(log, conversation, "user.message", text=task)


@pytest.mark.usefixtures("database")
async def test_a_query_sees_what_was_just_written(log):
    async with run_services(log, "persister"):
        for n in range(1, 6):
            await create_conversation(log, f"c{n}", "task")
            assert (
                len((await ConversationStore(log).list(ConversationListQuery())).conversations) == n
            )


@pytest.mark.usefixtures("database")
async def test_garbage_in_the_log_does_not_stall_the_persister(log):
    await append_event(log, "c", "user.created", workspace="/w")
    await append_event(log, "c", "agent.from_the_future", anything=[1])
    await append_raw(log, f"handrail.default.{os.urandom(1800).hex()}.a\0.b", b"")
    await append_raw(log, "handrail.default.c.a\0.b", b"")
    huge = {"schema_version": 1, "idempotency_key": "\0", "cost": {"input_tokens": 10**15}}
    for data in (
        b"\xff\0",
        b'{"schema_version": 9, "idempotency_key": "k"}',
        json.dumps(huge).encode(),
    ):
        await append_raw(log, "handrail.default.c.agent.message", data)
        await append_raw(log, "handrail.default.never=created.user.message", data)
    await append_event(log, "c", "user.message", text="goes\0on")
    assert await titles(log) == ["goes\0on"]
    async with run_services(log, "persister"):
        assert (await ConversationStore(log).cost(CostQuery())).total.input_tokens == 10**15


async def test_a_deleted_database_is_built_again(log, home):
    await create_conversation(log, "a", "first"), await create_conversation(log, "b", "second")
    before = await titles(log)
    (home / "handrail.db").unlink()
    assert await titles(log) == before == ["second", "first"]


@pytest.mark.usefixtures("database")
async def test_a_database_from_another_stream_is_not_trusted(home):
    for task in ("old stream", "new stream"):
        async with open_bus(load()) as bus:
            await create_conversation(bus.log, task[:3], task)
            assert await titles(bus.log) == [task]
        shutil.rmtree(home / "nats")


async def test_an_invalid_database_file_is_moved_aside_and_rebuilt(log, home):
    await create_conversation(log, "c", "task")
    (home / "handrail.db").write_bytes(junk := b"not a database" * 100)
    assert await titles(log) == ["task"]
    assert [file.read_bytes() for file in home.glob("handrail.db.damaged-*")] == [junk]


async def test_a_query_without_a_persister_gives_a_clear_error(log):
    with pytest.raises(ServiceUnavailableError, match="No persister"):
        await ConversationStore(log).list(ConversationListQuery())


async def test_a_rebuild_works_while_replicas_are_running(log, database):
    async with run_services(log, "persister", "persister"):
        for n in range(20):
            await create_conversation(log, f"c{n}", "task")
        before = await ConversationStore(log).list(ConversationListQuery())
        reached, _ = await asyncio.gather(
            rebuild(log, database, KEY), create_conversation(log, "meanwhile", "new")
        )
        after = await ConversationStore(log).list(ConversationListQuery())
    assert reached >= 40
    assert (after.conversations[0].title, after.conversations[1:]) == ("new", before.conversations)


async def test_the_persister_catches_up_when_postgresql_is_back(log, postgres, monkeypatch):
    monkeypatch.setenv("HANDRAIL_DATABASE_URL", postgres.new_database())
    async with run_services(log, "persister"):
        await create_conversation(log, "a", "before")
        await asyncio.to_thread(postgres.stop)
        await create_conversation(log, "b", "during")
        with pytest.raises(HandrailError, match="HANDRAIL_DATABASE_URL"):
            await titles(log)
        await asyncio.to_thread(postgres.start)
        assert len((await ConversationStore(log).list(ConversationListQuery())).conversations) == 2


async def test_a_database_emptied_while_running_is_refilled_before_queries_are_answered(
    log, database
):
    async with run_services(log, "persister"):
        await create_conversation(log, "c", "task")
        before = await ConversationStore(log).list(ConversationListQuery())
        SqlEventWriter(engine := open_database(database), "default", SIGNER).clear()
        engine.dispose()
        assert await ConversationStore(log).list(ConversationListQuery()) == before


def test_a_password_with_an_at_sign_is_not_shown():
    with pytest.raises(HandrailError, match="%40") as error:
        open_database("postgresql://me:pa@hidden@127.0.0.1/x")
    assert "hidden" not in str(error.value)
