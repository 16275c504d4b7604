"""Tests of a database that is deleted, damaged or full while the persister runs."""

import os
import sqlite3
import time

import pytest
from sqlalchemy import event as hooks
from sqlalchemy.engine import Engine

from handrail._launch.storage import keys
from handrail._settings import load
from handrail_bus.nats import management
from handrail_core.conversations import ConversationStore
from handrail_persister.service import rebuild
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.rpc.queries import ConversationListQuery, EventTextSearchQuery
from tests.support.bus import append_event
from tests.support.corruption import signed_heads, sql
from tests.support.services import run_services

IDS = [f"c{number}" for number in range(12)]


async def create_conversations(log):
    for id in IDS:
        await append_event(log, id, "user.created", workspace="/w")
        await append_event(log, id, "user.message", text=f"giraffe {id} " + "word " * 1000)


async def assert_database_is_complete(log):
    source = ConversationStore(log)
    assert [each.id for each in (await source.list(ConversationListQuery())).conversations] == IDS[
        ::-1
    ]
    assert len((await source.search(EventTextSearchQuery(words="giraffe"))).hits) == len(IDS)
    assert [(await source.verify(id)).fault for id in (IDS[0], IDS[-1])] == [None, None]


def checkpoint_wal(path):
    connection = sqlite3.connect(path)
    assert connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0
    connection.close()


def overwrite(path, offset, size=32 * 1024):
    """Overwrite part of the file from another process.

    Closing the file in this process would drop SQLite's locks.
    """
    start = offset % path.stat().st_size
    command = f"head -c {size} /dev/zero | tr '\\0' Z | dd of='{path}' conv=notrunc status=none"
    assert os.system(f"{command} oflag=seek_bytes seek={start}") == 0


@pytest.mark.parametrize("pattern", ["handrail.db", "handrail.db*"])
async def test_a_database_file_deleted_while_running_is_rebuilt_with_its_heads(log, home, pattern):
    async with run_services(log, "persister", "persister"):
        await create_conversations(log)
        await assert_database_is_complete(log)
        heads = signed_heads()
        for file in home.glob(pattern):
            file.unlink()
        await assert_database_is_complete(log)
        await assert_database_is_complete(log)
        assert signed_heads() == heads
        await append_event(log, "later", "user.created", workspace="/w")
        assert (await ConversationStore(log).list(ConversationListQuery())).conversations[
            0
        ].id == "later"


async def test_a_database_file_replaced_by_garbage_is_rebuilt_with_its_heads(log, home):
    async with run_services(log, "persister"):
        await create_conversations(log)
        await assert_database_is_complete(log)
        heads = signed_heads()
        checkpoint_wal(home / "handrail.db")
        (home / "other").write_text("This is not a database.")
        (home / "other").replace(home / "handrail.db")
        await assert_database_is_complete(log)
        assert signed_heads() == heads
    assert b"This is not a database." in [f.read_bytes() for f in home.glob("handrail.db.dam*")]


@pytest.mark.parametrize("repaired_by", ["a running persister", "a new persister", "rebuild"])
@pytest.mark.parametrize("offset", [-32 * 1024, 4096], ids=["end", "start"])
async def test_an_overwritten_file_is_rebuilt(log, home, repaired_by, offset):
    async with run_services(log, "persister"):
        await create_conversations(log)
        await assert_database_is_complete(log)
        checkpoint_wal(path := home / "handrail.db")
        if repaired_by == "a running persister":
            overwrite(path, offset)
            await append_event(log, IDS[0], "user.message", text="A write empties SQLite's caches.")
            await assert_database_is_complete(log)
            return
    overwrite(path, offset)
    if repaired_by == "rebuild":
        assert await rebuild(log, path, keys.chain_key(load())) == 2 * len(IDS)
        assert sql("PRAGMA integrity_check") == [("ok",)]
    async with run_services(log, "persister"):
        await assert_database_is_complete(log)


@pytest.mark.usefixtures("database")
async def test_damage_to_tables_is_repaired_and_hides_no_tampering(log):
    async with run_services(log, "persister"):
        await create_conversations(log)
        await assert_database_is_complete(log)
        heads = signed_heads()
        for damage in (
            "DROP TABLE conversations",
            "DROP TABLE positions",
            "DROP TABLE passages",
            "UPDATE conversations SET summary = 'junk'",
        ):
            sql(damage)
            await assert_database_is_complete(log)
        await management.api(log.connection, "STREAM.MSG.DELETE.HANDRAIL", seq=2)
        sql("DROP TABLE events")
        assert (await ConversationStore(log).verify("c0")).fault.seq == 2
        assert signed_heads() == heads


async def test_a_dropped_postgresql_database_is_reported_and_then_refilled(
    log, postgres, monkeypatch
):
    import psycopg

    monkeypatch.setenv("HANDRAIL_DATABASE_URL", url := postgres.new_database())
    name = psycopg.conninfo.conninfo_to_dict(url)["dbname"]
    async with run_services(log, "persister"):
        await create_conversations(log)
        await assert_database_is_complete(log)
        with psycopg.connect(url.replace(name, "postgres"), autocommit=True) as server:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")
            with pytest.raises(ServiceUnavailableError, match="does not exist"):
                await ConversationStore(log).list(ConversationListQuery())
            server.execute(f"CREATE DATABASE {name}")
        await assert_database_is_complete(log)


async def test_a_full_database_is_reported_at_once_and_later_catches_up(log):
    """SQLite gives the same error at its page limit as on a full disk."""
    limit = 1

    def set_limit(connection):
        connection.exec_driver_sql(f"PRAGMA max_page_count = {limit}")

    async with run_services(log, "persister"):
        hooks.listen(Engine, "begin", set_limit)
        try:
            await create_conversations(log)
            began = time.monotonic()
            with pytest.raises(ServiceUnavailableError, match="The database's disk is full"):
                await ConversationStore(log).list(ConversationListQuery())
            assert time.monotonic() - began < 15
            limit = 10**9
            await assert_database_is_complete(log)
        finally:
            hooks.remove(Engine, "begin", set_limit)
