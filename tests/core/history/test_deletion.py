"""Tests of deletion, retention and pruning."""

import asyncio
import json
from datetime import timedelta

import pytest
from sqlalchemy import select

from handrail import AsyncArchive, HandrailError
from handrail._launch import services
from handrail._settings import load
from handrail_bus.nats import management
from handrail_core.conversations import ConversationStore
from handrail_core.history import inherited_history
from handrail_core.retention import pruner
from handrail_persister.database import open_database
from handrail_persister.tables import metadata, passages
from handrail_schemas.events.payloads import ConversationDeletedPayload
from handrail_schemas.rpc.queries import ConversationListQuery
from tests.support.bus import append_event, append_raw, read_events, wait_until_idle
from tests.support.images import PNG
from tests.support.services import (
    BLOCKING_COMMAND,
    FINISH,
    delegate,
    run_services,
    scripted_conversation,
    sh,
    tool_results,
)
from tests.support.waiting import eventually

DELETION = ConversationDeletedPayload(by="ann")


@pytest.fixture
def end_blob_grace_period(monkeypatch):
    return lambda: monkeypatch.setattr(pruner, "UNNAMED_BLOB_SECONDS", 0)


async def count_blob_messages(log):
    info = await management.api(log.connection, "STREAM.INFO.OBJ_handrail_blobs_default")
    return info["state"]["messages"]


def dump_database():
    engine = open_database(services.database(load()))
    with engine.begin() as connection:
        tables = [table for table in (*metadata.sorted_tables, passages) if "seq" in table.c]
        found = [row for table in tables for row in connection.execute(select(table))]
    engine.dispose()
    return str(found)


@pytest.mark.usefixtures("database")
async def test_a_deletion_leaves_a_record_and_keeps_forks_intact(
    start_conversation, log, home, end_blob_grace_period
):
    script = [sh("echo early > a"), sh("echo zebra > b; cat a b"), FINISH]
    parent = await start_conversation(
        script, upload=True, secrets={"TOKEN": "made-up-secret-value"}
    )
    await parent.run()
    fork = await start_conversation(id=await parent.fork("step:1"))
    await parent.take_over()
    await parent.send_message("giraffe", images=[PNG])
    late = {ref for e in (await parent.events())[-8:] for ref in e.artifact_refs}
    async with AsyncArchive() as archive:
        assert (await archive.search("giraffe")).hits
        assert await archive.delete(parent.id[:8], "It was asked for.") == [parent.id]
        assert not (await archive.search("giraffe")).hits
        assert "giraffe" not in dump_database()
        assert [(e.kind, e.void) for e in await read_events(log, parent.id)] == [("delete", None)]
        with pytest.raises(HandrailError, match=r"was deleted by .* \(It was asked for.\)"):
            await parent.summary()
        assert [await log.blobs.get(name) for name in late] == [None, None]
        assert not list(home.glob(f"*/copies/*{parent.id}*"))

        end_blob_grace_period()
        await pruner.prune(log)
        assert (await fork.run()).status == "finished"
        assert tool_results(start_conversation.model)[-1].startswith("early\nzebra")
        assert "+early" in await fork.diff("step:0", "step:1")
        await archive.delete(fork.id)
        await archive.search("stored")
    assert await count_blob_messages(log) == 0
    assert "zebra" not in dump_database()


async def test_sub_agents_are_deleted_with_their_parent_and_running_work_is_not_deleted(
    log, workspace
):
    def step(request):
        return (
            sh(BLOCKING_COMMAND)
            if request["messages"][-1]["content"] == "child"
            else delegate("child")
        )

    source = ConversationStore(log)
    async with run_services(log), scripted_conversation(log, workspace, [step, FINISH]) as (id, _):
        await eventually((workspace / "begun").exists)
        with pytest.raises(HandrailError, match="Interrupt it first"):
            await source.delete(id, DELETION)
        (workspace / "go").touch()
        [child] = (await wait_until_idle(log, id)).children
        with pytest.raises(HandrailError, match=f"Delete {id}"):
            await source.delete(child, DELETION)
        assert await source.delete(id, DELETION) == [id, child]
        await append_event(log, id, "user.message", text="late")
        assert (await pruner.prune(log)).conversations == [id, child]
    assert [[e.payload for e in await read_events(log, each)] for each in (id, child)] == [
        [{"by": "ann"}]
    ] * 2
    assert (await pruner.prune(log)).conversations == []


async def test_retention_deletes_conversations_that_have_been_idle_long_enough(log):
    await append_event(log, "old", "user.created", workspace="/w")
    await append_event(log, "used", "user.created", workspace="/w")
    await append_raw(log, "handrail.default.never=created.user.message", b"")
    await asyncio.sleep(1.5)
    await append_event(log, "used", "user.message", text="More.")
    assert (await pruner.prune(log, timedelta(seconds=1.5))).conversations == ["old"]
    assert (await read_events(log, "old"))[0].payload["by"] == "retention"
    async with run_services(log, "persister"):
        listed = await ConversationStore(log).list(ConversationListQuery())
    assert [each.id for each in listed.conversations] == ["used"]


async def test_a_new_conversation_in_the_same_folder_does_not_depend_on_pruned_data(
    log, workspace, end_blob_grace_period
):
    (workspace / "a").write_text("first")
    source = ConversationStore(log)
    async with run_services(log):
        for number in range(2):
            async with scripted_conversation(
                log, workspace, [sh(f"echo {number} > b"), FINISH]
            ) as (id, _):
                await wait_until_idle(log, id)
            assert (await wait_until_idle(log, await source.fork(id, None, {}))).files.snapshot
            end_blob_grace_period()
            for each in await log.conversations():
                await source.delete(each, DELETION)
            assert (await pruner.prune(log)).blobs >= 5


async def test_a_blob_requested_during_a_prune_is_kept_with_the_blobs_that_it_references(
    log, monkeypatch
):
    piece = await log.blobs.put(b"piece")
    top = await log.blobs.put(manifest := b'{"pack": ["%s"]}' % piece.encode())
    ahead = await log.blobs.put(b"stored ahead of its event")
    await append_event(log, "c", "user.created", workspace="/w", upload=top)
    await ConversationStore(log).delete("c", DELETION)
    remove = log.blobs.remove

    async def put_then_remove(label):
        await log.blobs.put(manifest)
        return await remove(label)

    monkeypatch.setattr(log.blobs, "remove", put_then_remove)
    assert (await pruner.prune(log)).spared == 2
    assert None not in [await log.blobs.get(name) for name in (top, piece, ahead)]


async def test_a_fork_that_races_a_deletion_is_refused(log, monkeypatch):
    source, fork_of = ConversationStore(log), inherited_history.fork_of
    await append_event(log, "c", "user.created", workspace="/w", upload=await log.blobs.put(b"{}"))

    async def fork_after_deletion(*arguments):
        await source.delete("c", DELETION)
        await pruner.prune(log)
        return await fork_of(*arguments)

    monkeypatch.setattr(inherited_history, "fork_of", fork_after_deletion)
    with pytest.raises(HandrailError, match="was deleted"):
        await source.fork("c", None, {})
    await pruner.prune(log)
    assert await log.conversations() == []


async def test_nothing_is_pruned_while_a_newer_release_or_a_restore_is_running(
    log, end_blob_grace_period
):
    end_blob_grace_period()
    blob = await log.blobs.put(b"named in some new way")
    await append_event(log, "c", "user.created", workspace="/w", rules=99)
    with pytest.raises(HandrailError, match="newer release"):
        await pruner.prune(log)
    async with log.connection.jetstream() as jetstream:
        await jetstream.add_stream(name="HANDRAIL_RESTORING")
    with pytest.raises(HandrailError, match="restore"):
        await pruner.prune(log)
    assert await log.blobs.get(blob)


async def test_a_long_text_that_another_client_spilled_is_not_pruned(log, end_blob_grace_period):
    await append_event(log, "c", "user.created", workspace="/w")
    spill = {"path": ["text"], "blob": await log.blobs.put(b"x" * 2000)}
    body = {"schema_version": 1, "idempotency_key": "k", "payload": {"text": "x" * 1000}}
    data = json.dumps(body | {"spilled": [spill]}).encode()
    await append_raw(log, "handrail.default.c.user.message", data)
    end_blob_grace_period()
    await pruner.prune(log)
    assert (await read_events(log, "c"))[-1].payload["text"] == "x" * 2000
