"""Tests of the generic worker, with a fake agent handler."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from handrail_bus.worker import wakeups
from handrail_bus.worker.leases import ConversationLease, WorkerLivenessTracker
from handrail_schemas.subjects import STREAM
from tests.bus.fake_agent import FakeAgent, create_with_task
from tests.support.bus import (
    append_event,
    append_raw,
    read_events,
    through_proxy,
    wait_for_state,
    wait_until_idle,
)
from tests.support.waiting import eventually


async def consumers(log):
    async with log.connection.jetstream() as jetstream:
        return await jetstream.consumers_info(STREAM)


async def test_work_that_was_due_before_any_worker_started_is_done(log):
    await create_with_task(log)
    async with FakeAgent().serve(log):
        assert (await wait_until_idle(log, "c")).result == "one"


async def test_an_idle_conversation_costs_no_consumer_task_or_wake_up(log):
    async def idle():
        found = await consumers(log)
        settled = len(found) == 1 and not found[0].num_ack_pending and not found[0].num_pending
        return settled and not any(
            "_run_conversation" in repr(task) for task in asyncio.all_tasks()
        )

    async with FakeAgent().serve(log):
        await create_with_task(log)
        await wait_until_idle(log, "c")
        await eventually(idle)
        await append_event(log, "c", "user.message", text="again")
        assert (await wait_until_idle(log, "c")).steps == 2


async def test_replicas_share_conversations_without_duplicating_work(log):
    fake_agents, ids = [FakeAgent(name) for name in "abc"], [f"c{n}" for n in range(40)]
    async with AsyncExitStack() as exits:
        for fake_agent in fake_agents:
            await exits.enter_async_context(fake_agent.serve(log))
        for conversation in ids:
            await create_with_task(log, conversation)
        for conversation in ids:
            await wait_until_idle(log, conversation)
            await append_event(log, conversation, "user.message", text="again")
        for conversation in ids:
            assert (await wait_until_idle(log, conversation)).steps == 2
    assert sorted(each for fake_agent in fake_agents for each in fake_agent.attempts) == sorted(
        ids * 2
    )
    assert all(fake_agent.attempts for fake_agent in fake_agents)


async def test_another_worker_replaces_a_disconnected_one_whose_late_reply_is_void(bus, log):
    lost, rescuer = FakeAgent("lost", held=True), FakeAgent("rescuer")
    async with through_proxy(bus) as (proxied_log, proxy), lost.serve(proxied_log):
        await create_with_task(log)
        await eventually(lambda: lost.attempts)
        proxy.refusing = True
        proxy.cut()
        lost.gate.set()
        async with rescuer.serve(log):
            assert (await wait_until_idle(log, "c")).result == "rescuer"
            proxy.refusing = False
            await eventually(lambda: proxied_log.connection.connected)
    replies = [event for event in await read_events(log, "c") if event.actor == "agent"]
    assert [event.payload["text"] for event in replies if not event.void] == ["rescuer"]


async def test_waiting_for_another_replica_or_for_the_bus_is_not_working_time(bus, log):
    lost, rescuer = FakeAgent("lost", held=True), FakeAgent("rescuer")
    async with (
        through_proxy(bus) as (proxied_log, proxy),
        lost.serve(proxied_log),
        lost.serve(proxied_log, "alone"),
    ):
        await create_with_task(log, "alone", rules=2, pool="alone")
        await create_with_task(log, rules=2)
        await eventually(lambda: len(lost.attempts) == 2)
        async with rescuer.serve(log):
            proxy.refusing = True
            proxy.cut()
            await eventually(lambda: not proxied_log.connection.connected)
            lost.gate.set()
            rescued = await wait_until_idle(log, "c")
        proxy.refusing = False
        for state in (rescued, await wait_until_idle(log, "alone")):
            assert state.status == "finished"
            assert (
                state.updated_at - state.created_at
            ).total_seconds() - state.working_time.seconds >= 3


async def test_another_worker_takes_over_the_work_of_one_that_stops(log):
    stopping_agent = FakeAgent("leaver", held=True)
    async with stopping_agent.serve(log):
        await create_with_task(log)
        await eventually(lambda: stopping_agent.attempts)
    async with FakeAgent("next").serve(log):
        assert (await wait_until_idle(log, "c")).result == "next"


async def test_work_that_outlasts_the_ack_wait_is_done_once(log, monkeypatch):
    async def delivered_again_and_again():
        return any(each.delivered.consumer_seq > 12 for each in await consumers(log))

    monkeypatch.setattr(wakeups, "ACK_WAIT_SECONDS", 0.05)
    slow, other = FakeAgent(held=True), FakeAgent(held=True)
    async with slow.serve(log), other.serve(log):
        await create_with_task(log)
        await eventually(delivered_again_and_again)
        slow.gate.set(), other.gate.set()
        await wait_until_idle(log, "c")
    assert slow.attempts + other.attempts == ["c"]


async def test_work_that_is_no_longer_due_is_cancelled(log):
    fake_agent = FakeAgent(held=True)
    async with fake_agent.serve(log):
        await create_with_task(log)
        await eventually(lambda: fake_agent.attempts)
        await append_event(log, "c", "user.pause")
        await eventually(lambda: fake_agent.cancelled)


async def test_a_handler_that_raises_ends_in_a_resumable_error(log):
    fake_agent = FakeAgent(error=KeyError("oops"))
    async with fake_agent.serve(log):
        await create_with_task(log)
        assert "KeyError('oops')" in (await wait_until_idle(log, "c")).failure.message
        fake_agent.error = None
        await append_event(log, "c", "user.resume")
        assert (await wait_until_idle(log, "c")).status == "finished"
    assert len(fake_agent.attempts) == 2


async def test_each_pool_serves_only_its_own_conversations_until_a_resume_reassigns_one(log):
    mine, theirs = FakeAgent("mine"), FakeAgent("theirs")
    async with mine.serve(log, "mine"), theirs.serve(log, "theirs"):
        await create_with_task(log, "orphan", pool="gone")
        for pool in ("mine", "theirs"):
            await create_with_task(log, pool, pool=pool)
            assert (await wait_until_idle(log, pool)).result == pool
        await append_event(log, "orphan", "user.resume", pool="mine")
        assert (await wait_until_idle(log, "orphan")).result == "mine"
    assert (mine.attempts, theirs.attempts) == (["mine", "orphan"], ["theirs"])


async def test_a_worker_does_not_handle_a_conversation_with_newer_rules(log):
    async def offered_again():
        return any(each.num_redelivered and each.num_ack_pending for each in await consumers(log))

    fake_agent = FakeAgent()
    async with fake_agent.serve(log):
        await create_with_task(log, rules=99)
        await eventually(offered_again)
    assert fake_agent.attempts == []


@pytest.mark.parametrize("conversation", ["c", "not=a=name"])
async def test_malformed_events_do_not_stall_a_worker(log, conversation):
    async def all_acknowledged():
        return not any(each.num_ack_pending or each.num_pending for each in await consumers(log))

    async with FakeAgent().serve(log):
        for name in ("user.created", "agent.from_the_future"):
            await append_raw(log, f"handrail.default.{conversation}.{name}", b"\x00junk")
        await create_with_task(log)
        assert (await wait_until_idle(log, "c")).status == "finished"
        await eventually(all_acknowledged)


async def test_a_draining_worker_finishes_its_current_work_and_takes_no_more(log):
    async def work_until_stopped():
        async with stopping_agent.serve(log, drain_seconds=60):
            await stop_requested.wait()

    stopping_agent, stop_requested = FakeAgent("leaver", held=True), asyncio.Event()
    working = asyncio.create_task(work_until_stopped())
    await create_with_task(log, "begun")
    await eventually(lambda: stopping_agent.attempts)
    stop_requested.set()
    await create_with_task(log, "later")
    async with FakeAgent("next").serve(log):
        assert (await wait_until_idle(log, "later")).result == "next"
        stopping_agent.gate.set()
        await wait_for_state(log, "begun", lambda state: state.steps)
        await append_event(log, "begun", "user.message", text="again")
        await wait_until_idle(log, "begun")
        await working
    replies = [event for event in await read_events(log, "begun") if event.actor == "agent"]
    assert [reply.payload["text"] for reply in replies] == ["leaver", "next"]


async def test_work_that_finds_every_replica_full_is_queued_until_one_has_room(log):
    fake_agent = FakeAgent(held=True)
    async with fake_agent.serve(log, capacity=1):
        await create_with_task(log, "a")
        await eventually(lambda: fake_agent.attempts)
        await create_with_task(log, "b")
        await wait_for_state(log, "b", lambda state: state.status == "queued")
        await append_event(log, "a", "user.pause")
        await wait_for_state(log, "b", lambda state: state.status == "running")
        fake_agent.gate.set()
        assert (await wait_until_idle(log, "b")).status == "finished"
    kinds = [event.kind for event in await read_events(log, "b") if not event.void]
    assert kinds[:4] == ["created", "message", "queued", "admitted"]


async def test_a_full_replica_leaves_new_work_to_one_with_room(log):
    full, free, ids = FakeAgent("full", held=True), FakeAgent("free"), [f"c{n}" for n in range(10)]
    async with full.serve(log, capacity=1):
        await create_with_task(log, "first")
        await eventually(lambda: full.attempts)
        async with free.serve(log):
            for conversation in ids:
                await create_with_task(log, conversation)
                assert (await wait_until_idle(log, conversation)).result == "free"


async def test_a_consumer_from_an_older_release_is_updated_with_new_wake_up_subjects(
    log, monkeypatch
):
    with monkeypatch.context() as older:
        older.setitem(wakeups.WAKE_UP_EVENTS, "agent", ("security.verdict", "runtime.older"))
        await wakeups.WakeupConsumer(log.connection, "default", "agent").ensure()
    async with FakeAgent().serve(log):
        await create_with_task(log)
        assert (await wait_until_idle(log, "c")).status == "finished"
    found = next(each for each in await consumers(log) if each.name.startswith("agent"))
    assert "handrail.default.*.runtime.older" in found.config.filter_subjects


async def test_a_wake_up_is_forwarded_to_the_lease_holder_without_redelivery(log, monkeypatch):
    async def no_pulling(*_):
        await asyncio.Future()

    monkeypatch.setattr(wakeups, "ACK_WAIT_SECONDS", 600)
    holder = FakeAgent("holder")
    with monkeypatch.context() as patch:
        patch.setattr(wakeups.WakeupConsumer, "pull", no_pulling)
        patch.setattr("handrail_bus.worker.worker.new_id", lambda: "holder")
        serving = holder.serve(log)
        await serving.__aenter__()
    async with AsyncExitStack() as exits:
        exits.push_async_exit(serving)
        await ConversationLease(
            WorkerLivenessTracker(log.connection, "default.agent", "holder"), "c"
        ).hold()
        await create_with_task(log)
        await exits.enter_async_context(FakeAgent("other").serve(log))
        assert (await wait_until_idle(log, "c")).result == "holder"
