"""Tests of a log that loses its last events while the database survives."""

import json
from base64 import b64encode

import pytest

from handrail import Agent, AsyncArchive, AsyncConversation, HandrailError, Observer
from handrail._launch import services
from handrail._launch.bus import open_bus
from handrail._launch.storage import keys
from handrail._settings import load
from handrail.testing import ScriptedModel
from handrail_bus.log import positions
from handrail_bus.nats import management
from handrail_core.conversations import ConversationStore
from handrail_persister.service import rebuild
from handrail_schemas.errors import StateConflictError
from handrail_schemas.events.payloads import (
    ConversationDeletedPayload,
    ResumePayload,
    UserMessagePayload,
)
from handrail_schemas.rpc.queries import ConversationListQuery
from tests.support.bus import append_event, read_events, wait_for_state, wait_until_idle
from tests.support.corruption import signed_heads, sql, truncate_live_log, truncate_log
from tests.support.log_builder import LogBuilder
from tests.support.services import FINISH, WORKERS, run_services, scripted_conversation, sh
from tests.support.waiting import eventually

LONG = "x" * 1500


async def write_and_sign(*conversations):
    """Give each conversation five long messages, so that cutting 4,096 bytes loses three."""
    async with open_bus(load()) as bus, run_services(bus.log, "persister"):
        for id in conversations:
            await append_event(bus.log, id, "user.created", workspace="/w")
            for number in range(5):
                await append_event(bus.log, id, "user.message", text=f"{number} {LONG}")
                await ConversationStore(bus.log).list(ConversationListQuery())


async def rebuild_database(log):
    await rebuild(log, services.database(load()), keys.chain_key(load()))


async def list_statuses(log):
    found = (await ConversationStore(log).list(ConversationListQuery())).conversations
    return {each.id: (each.status, each.error) for each in found}


async def assert_loss_is_reported(log, heads):
    source = ConversationStore(log)
    assert str((await source.verify("c")).fault) == (
        "Event 10 of c in the stream was dropped. In all, 3 events are lost, 10 to 12."
    )
    assert (await source.verify("whole")).fault is None
    found = await list_statuses(log)
    assert found["whole"] == ("running", None)
    assert found["c"][0] == "error"
    assert found["c"][1].startswith("The log has lost 3 events, 10 to 12, of this conversation")
    assert heads <= signed_heads()
    records = [e for e in await read_events(log, "c") if e.kind == "lost" and not e.void]
    assert len(records) == 1
    return records[0]


@pytest.mark.parametrize(
    ("database", "crashed"),
    [("sqlite", True), ("sqlite", False), ("postgresql", True)],
    indirect=["database"],
)
async def test_lost_events_are_reported_and_no_head_is_discarded(home, database, crashed):
    await write_and_sign("whole", "c")
    heads = signed_heads()
    truncate_log(home, crashed=crashed)
    async with open_bus(load()) as bus, run_services(log := bus.log, "persister", "persister"):
        assert (await assert_loss_is_reported(log, heads)).seq > 12, "a sequence was used again"
        copies = [json.loads(row) for (row,) in sql("SELECT event FROM lost_events ORDER BY seq")]
        assert [each["payload"]["text"][0] for each in copies] == ["2", "3", "4"]
        await rebuild_database(log)
        await assert_loss_is_reported(log, heads)
        await ConversationStore(log).delete("c", ConversationDeletedPayload(by="ann"))
        assert list(await list_statuses(log)) == ["whole"]
        assert sql("SELECT * FROM lost_events") == []


@pytest.mark.parametrize("first_change", ["rebuild", "new events", "new key", "damaged database"])
async def test_a_loss_is_detected_whatever_runs_before_the_persister(
    home, monkeypatch, first_change
):
    await write_and_sign("whole", "c")
    heads = signed_heads()
    truncate_log(home)
    async with open_bus(load()) as bus:
        log = bus.log
        if first_change == "new events":  # The new events reuse the lost sequence numbers.
            assert [await append_event(log, "c", "user.resume") for _ in range(4)] == [
                10,
                11,
                12,
                13,
            ]
        if first_change == "new key":
            monkeypatch.setenv("HANDRAIL_CHAIN_KEY", b64encode(bytes(range(32))).decode())
        if first_change == "damaged database":
            sql("DROP TABLE positions")
        if first_change in ("rebuild", "new key"):
            await rebuild_database(log)
        async with run_services(log, "persister"):
            await assert_loss_is_reported(log, heads)


async def test_a_conversation_that_is_lost_entirely_keeps_its_heads(home):
    await write_and_sign("whole", "c")
    heads = signed_heads()
    truncate_log(home, 9000)
    async with AsyncArchive() as archive:
        fault = (await archive.verify("c")).fault
    assert (fault.what, fault.seq, fault.count, fault.last) == ("dropped", 7, 6, 12)
    assert heads <= signed_heads()


async def test_a_lost_deletion_is_reported(home):
    await write_and_sign("c")
    async with open_bus(load()) as bus, run_services(bus.log, "persister"):
        await append_event(bus.log, "c", "user.delete", by="ann")
    truncate_log(home, 20)
    async with open_bus(load()) as bus, run_services(bus.log, "persister"):
        assert "had been deleted. Delete it again" in (await list_statuses(bus.log))["c"][1]


async def test_pruning_while_the_persister_is_down_is_not_a_loss(home):
    await write_and_sign("whole", "c")
    async with open_bus(load()) as bus:
        record = await append_event(log := bus.log, "c", "user.delete", by="ann")
        purge = {"filter": "handrail.default.c.*.*", "seq": record}
        await management.api(log.connection, "STREAM.PURGE.HANDRAIL", **purge)
        await positions.wait_for_loss_check(log.connection)
        async with run_services(log, "persister"):
            assert await list_statuses(log) == {"whole": ("running", None)}


async def test_a_parent_is_stopped_if_the_sub_agent_that_it_waits_for_loses_events(home):
    parent = LogBuilder.begun()
    parent.reply("d", tool="delegate"), parent.verdict("d"), parent.start("d")
    lineage = {"ancestors": ["c"], "action_id": "d", "agent": {"name": "general"}}
    async with open_bus(load()) as bus, run_services(bus.log, "persister"):
        for event in parent.events:
            await append_event(bus.log, "c", f"{event.actor}.{event.kind}", **event.payload)
        await append_event(bus.log, "child", "parent.created", workspace="/w", lineage=lineage)
        await append_event(bus.log, "child", "parent.message", text=LONG)
    truncate_log(home, 100)
    async with open_bus(load()) as bus, run_services(bus.log, "persister"):
        assert "of the sub-agent child" in (await list_statuses(bus.log))["c"][1]
        assert (await ConversationStore(bus.log).verify("c")).fault is None


def counting_script():
    return [sh("echo ran >> count"), sh("echo ran >> count; seq 400"), FINISH]


async def test_after_a_loss_workers_wait_for_the_persister_and_repeat_no_action(
    home, workspace, caplog
):
    async with open_bus(load()) as bus, run_services(log := bus.log, *WORKERS):
        source = ConversationStore(log)
        async with scripted_conversation(log, workspace, counting_script()) as (id, model):
            async with run_services(log, "persister"):
                await wait_until_idle(log, id)
            events = await read_events(log, id)
            second = [event for event in events if event.kind == "started"][1]
            [folder] = home.glob("nats/jetstream/*/streams/HANDRAIL/msgs")
            data = (folder / "1.blk").read_bytes()
            await truncate_live_log(home, len(data) - data.index(second.idempotency_key.encode()))
            await eventually(lambda: "lost the bus" in caplog.text and log.connection.connected)
            asked = len(model.requests)
            # Skip past the wake-ups that the server believes it has already sent.
            for _ in range(len(events)):
                await source.post(id, ResumePayload())
            await eventually(lambda: "waits until a persister has checked" in caplog.text)

            async with run_services(log, "persister"):
                assert (await wait_until_idle(log, id)).failure.code == "events_lost"
                for payload in (ResumePayload(), UserMessagePayload(text="Go on.")):
                    with pytest.raises(StateConflictError, match="--accept-loss"):
                        await source.submit(id, payload)
                assert len(model.requests) == asked
                await source.submit(id, ResumePayload(accept_loss=True))
                await wait_for_state(log, id, lambda state: state.status == "finished")
    assert (workspace / "count").read_text() == "ran\nran\n"
    told = json.dumps(model.requests[asked]["messages"])
    assert "the log lost its record. The action may have run" in told
    assert "started in the lost part:\\n- echo ran >> count; seq 400" in told


async def test_resuming_right_after_a_loss_fails_and_the_remaining_events_can_be_exported(
    home, workspace, tmp_path
):
    with ScriptedModel(counting_script()) as model:
        async with AsyncConversation(Agent(model.name, base_url=model.url), workspace) as first:
            await first.send_message("task")
            await first.run()
        asked = len(model.requests)
        truncate_log(home)
        async with AsyncConversation(id=first.id) as again:
            with pytest.raises(HandrailError, match="The log has lost"):
                await again.run()
        assert len(model.requests) == asked
    assert (workspace / "count").read_text() == "ran\nran\n"
    async with AsyncArchive() as archive:
        await archive.export(first.id, file := tmp_path / "rest.zip")
        on_the_bus, in_the_file = [(await archive.verify(it)).fault for it in (first.id, file)]
        assert in_the_file == on_the_bus.model_copy(update={"where": "export"})
        assert await archive.import_(file) != first.id


async def test_an_observer_gets_events_that_reuse_a_lost_sequence_number(home):
    async def observed(count):
        events = aiter(Observer("mine"))
        try:
            return [(await anext(events)).payload.get("text") for _ in range(count)]
        finally:
            await events.aclose()

    async with open_bus(load()) as bus:
        await append_event(bus.log, "c", "user.created", workspace="/w")
        for text in ("kept", LONG, LONG):
            await append_event(bus.log, "c", "user.message", text=text)
        await observed(4)
    truncate_log(home, 2500)
    async with open_bus(load()) as bus:
        assert await append_event(bus.log, "c", "user.message", text="new") == 3
        await append_event(bus.log, "c", "user.message", text="newer")
        assert await observed(1) == ["new"]
