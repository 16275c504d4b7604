"""Tests of the event log, its followers and leases, on a real nats-server."""

import asyncio
import json
from contextlib import aclosing
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
from nats.js import JetStreamContext
from nats.js.api import ClusterInfo

from handrail._launch.bus import open_bus
from handrail._settings import load
from handrail_bus.log import cursor
from handrail_bus.nats.stale_replicas import MOST_REFUSALS
from handrail_bus.worker.leases import ConversationLease, Lease, WorkerLivenessTracker
from handrail_core.conversations import ConversationStore
from handrail_schemas import limits
from handrail_schemas.errors import (
    InvalidInputError,
    ResourceNotFoundError,
    ServiceUnavailableError,
    StateConflictError,
)
from handrail_schemas.events.envelope import Event, decode
from handrail_schemas.events.payloads import PausePayload
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import digest
from tests.support.bus import append_event, append_raw, connected, read_events, through_proxy
from tests.support.processes import kill, named
from tests.support.waiting import eventually


async def test_each_conversation_and_tenant_has_its_own_log(bus, log):
    async with connected(bus.server.url(), "other") as other:
        await append_event(other, "a", "user.message", text="theirs")
        blob = await other.blobs.put(b"theirs")
        assert (await other.last_seq(), await log.last_seq()) == (1, 0)
    first = await append_event(log, "a", "user.message", text="1")
    await append_event(log, "b", "user.message", text="2")
    await append_event(log, "a", "user.message", text="3")
    assert [event.payload["text"] async for event in log.read("a")] == ["1", "3"]
    assert [event.payload["text"] async for event in log.read("a", after=first)] == ["3"]
    assert [event async for event in log.read("none")] == []
    assert await log.blobs.get(blob) is None


async def test_a_follower_whose_link_is_cut_sees_each_event_once_in_order(bus, log):
    async def write():
        for n in range(1000):
            await append_event(log, "c", "user.message", text=str(n))

    writing, seen = asyncio.create_task(write()), []
    async with (
        through_proxy(bus) as (proxied_log, proxy),
        aclosing(proxied_log.follow("c")) as events,
    ):
        while len(seen) < 1000:
            seen.append(int((await anext(events)).payload["text"]))
            if len(seen) % 37 == 0:
                proxy.cut()
    await writing
    assert seen == list(range(1000))


async def test_a_log_larger_than_the_flow_control_window_is_read_completely(log):
    for n in range(120):
        await append_event(log, "c", "user.message", text=f"{n:400000}")
    assert [int(event.payload["text"]) async for event in log.read("c")] == list(range(120))


async def test_the_connection_keeps_reconnecting_past_the_retry_limit_of_nats_py(bus, monkeypatch):
    monkeypatch.setattr("handrail_bus.nats.connection.REDIAL_SECONDS", 0.001)
    async with through_proxy(bus) as (proxied_log, proxy):
        proxy.refusing = True
        proxy.cut()
        appending = asyncio.create_task(append_event(proxied_log, "c", "user.message", text="kept"))
        await eventually(lambda: proxy.links > 150)
        proxy.refusing = False
        assert await appending == await proxied_log.last_seq("c")


async def test_the_connection_reconnects_after_a_server_error(bus):
    async with through_proxy(bus) as (proxied_log, proxy):
        proxy.inject(b"-ERR 'Unknown Protocol Operation'\r\n")
        await eventually(lambda: proxy.links > 1)
        assert await append_event(proxied_log, "c", "user.message", text="after")


async def test_the_connection_reconnects_when_it_breaks_with_unsent_data(bus):
    async with through_proxy(bus) as (proxied_log, proxy):
        client = proxied_log.connection._client
        await client._send_command(b"PING\r\n")
        client._transport._io_reader.set_exception(BrokenPipeError())
        await eventually(lambda: proxy.links > 1)
        assert await append_event(proxied_log, "c", "user.message", text="after")


async def test_a_killed_server_restarts_with_every_acknowledged_event(log, home):
    await append_event(log, "c", "user.message", text="before")
    async with aclosing(log.follow("c")) as events:
        await anext(events)
        kill(named(home, "nats-server"))
        await append_event(log, "c", "user.message", text="after")
        assert (await anext(events)).payload["text"] == "after"
    assert (await read_events(log, "c"))[0].payload["text"] == "before"


async def test_a_wrong_password_is_refused_without_being_shown(bus):
    url = bus.server.url().replace("handrail:", "handrail:wrong")
    with pytest.raises(ServiceUnavailableError, match=r"(?i)authorization") as error:
        async with connected(url):
            pass
    assert "wrong" not in str(error.value)


async def test_malformed_subjects_and_headers_become_void_events(bus, log):
    await append_raw(log, "handrail.default.c.user.message", b"", {"Status": "100"})
    url = urlsplit(bus.server.url())
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    hello = {"user": url.username, "pass": url.password, "headers": True, "verbose": False}
    writer.write(b"CONNECT %s\r\n" % json.dumps(hello).encode())
    writer.write(b"PUB handrail.default.c.\xff.\xfe 0\r\n\r\n")
    writer.write(b"HPUB handrail.default.c.user.message 3 3\r\nabc\r\n")
    writer.write(b"HPUB handrail.default.c.user.message 16 16\r\nNATS/1.0 100\r\n\r\n\r\nPING\r\n")
    await reader.readuntil(b"PONG")
    writer.close()
    await eventually(lambda: _has_reached_seq(log, 4))
    await append_event(log, "c", "user.created", workspace="/w")
    assert [bool(event.void) for event in await read_events(log, "c")] == [True] * 4 + [False]


async def _has_reached_seq(log, seq):
    return await log.last_seq() >= seq


async def test_a_large_event_goes_through_the_object_store(log):
    text = "é" * (2 * limits.MIB)
    await append_event(log, "c", "user.created", workspace="/w")
    await append_event(log, "c", "user.message", text=text)
    event = (await read_events(log, "c"))[-1]
    assert (event.void, event.payload["text"] == text) == (None, True)
    assert event.artifact_refs == [digest(text.encode())]
    with pytest.raises(InvalidInputError, match="16 MiB"):
        await append_event(log, "c", "user.message", text="x" * limits.EVENT_BYTES)


async def test_an_event_with_a_missing_blob_still_counts(log):
    await append_event(log, "c", "user.created", workspace="/w")
    spilled = [{"path": path, "blob": digest(b"never stored")} for path in (["text"], ["no", 1])]
    body = {"schema_version": 1, "idempotency_key": "k", "payload": {"text": "x" * 1000}}
    await append_raw(
        log, "handrail.default.c.user.message", json.dumps(body | {"spilled": spilled}).encode()
    )
    event = (await read_events(log, "c"))[-1]
    assert (event.void, "is missing" in event.payload["text"]) == (None, True)


async def test_no_stream_allows_direct_get(log):
    async with log.connection.jetstream() as jetstream:
        assert [bool(info.config.allow_direct) for info in await jetstream.streams_info()] == [
            False
        ] * 5


async def test_a_lease_has_one_holder_until_it_is_released(log):
    one, two = (Lease(log.connection, "key", holder) for holder in ("one", "two"))
    assert len(set(await asyncio.gather(one.hold(), two.hold()))) == 1
    winner, loser = (one, two) if one.fresh else (two, one)
    await loser.release()
    assert await loser.hold() == await winner.hold()
    await winner.release()
    await loser.hold()
    assert (winner.fresh, loser.fresh) == (False, True)


async def test_the_bus_keeps_the_lease_time_that_its_streams_were_created_with():
    async with open_bus(load(lease_seconds=3)) as first, open_bus(load(lease_seconds=60)) as second:
        assert second.log.connection.lease_seconds == 3
        dead = Lease(first.log.connection, "key", "dead")
        heir = Lease(second.log.connection, "key", "heir")
        await dead.hold()

        async def taken_over():
            return await heir.hold() == "heir"

        await eventually(taken_over)
        assert not dead.fresh


async def test_an_id_prefix_resolves_only_if_it_matches_one_conversation(log):
    for conversation in ("abc1", "abd2", "ab"):
        await append_event(log, conversation, "user.created", workspace="/w")
    resolve = ConversationStore(log).resolve
    assert [await resolve("ABC"), await resolve("ab")] == ["abc1", "ab"]
    for wrong, error in (
        ("a", InvalidInputError),
        ("z", ResourceNotFoundError),
        ("*", ResourceNotFoundError),
    ):
        with pytest.raises(error):
            await resolve(wrong)


async def test_an_event_with_a_damaged_blob_can_still_be_read(log):
    await append_event(log, "c", "user.created", workspace="/w")
    await append_event(log, "c", "user.message", text="x" * limits.MIB)
    async with log.connection.jetstream() as jetstream:
        bucket = "handrail_blobs_default"
        await jetstream.purge_stream(f"OBJ_{bucket}", subject=f"$O.{bucket}.C.>")
    assert "is missing" in (await read_events(log, "c"))[-1].payload["text"]


async def _has_consumers(log, consumers):
    async with log.connection.jetstream() as jetstream:
        return len(await jetstream.consumers_info("HANDRAIL")) == consumers


async def test_followers_share_a_consumer_and_a_stalled_one_blocks_no_other(log):
    async def texts(events, count):
        return [int((await anext(events)).payload["text"]) for _ in range(count)]

    async def write(numbers):
        for n in numbers:
            await append_event(log, "c", "user.message", text=str(n))

    await write(range(3))
    async with aclosing(log.follow("c")) as quick, aclosing(log.follow("c")) as slow:
        assert await texts(quick, 3) == await texts(slow, 3) == [0, 1, 2]
        await write([3])
        assert await texts(slow, 1) == await texts(quick, 1) == [3]
        await eventually(lambda: _has_consumers(log, 1))
        await write(range(4, 200))
        assert await texts(quick, 196) == list(range(4, 200))
        await write([200])
        assert await texts(slow, 197) == list(range(4, 201))
        assert await texts(quick, 1) == [200]
    await eventually(lambda: _has_consumers(log, 0))


async def test_a_follower_that_fails_notifies_its_watchers(log, monkeypatch):
    await append_event(log, "c", "user.created", workspace="/w")
    monkeypatch.setattr("handrail_bus.log.event_log.decode", lambda *_: 1 / 0)
    async with aclosing(ConversationStore(log).watch(ConversationState("c"))) as items:
        with pytest.raises(ZeroDivisionError):
            await anext(items)


@pytest.mark.parametrize(
    ("placements", "used"),
    [
        (["stale", "sound", "stale", "stale", "sound"], ["stale", "sound", "sound"]),
        (["stale", *["mended"] * (MOST_REFUSALS + 2)], ["stale", "mended", "mended"]),
    ],
    ids=["another node", "the only node"],
)
async def test_a_stale_replica_is_detected_once(log, monkeypatch, placements, used):
    async def place(jetstream, stream, config):
        placed.append(how := placements[len(placed)])
        config.opt_start_seq += 1000 * (how == "stale")
        info = await add_consumer(jetstream, stream, config)
        return replace(info, cluster=ClusterInfo(leader=how.replace("mended", "stale")))

    placed, leader_checks, read_from = [], [], []
    add_consumer, leader_has_more = JetStreamContext.add_consumer, cursor._leader_has_more
    await append_event(log, "c", "user.message", text="there")
    monkeypatch.setattr(JetStreamContext, "add_consumer", place)
    monkeypatch.setattr(cursor, "HEARTBEAT_SECONDS", 0.5)
    monkeypatch.setattr(type(log.connection), "clustered", True)
    monkeypatch.setattr(
        cursor,
        "_leader_has_more",
        lambda *how: leader_checks.append(placed[-1]) or leader_has_more(*how),
    )
    for _ in range(2):
        assert [event.payload["text"] async for event in log.read("c")] == ["there"]
        read_from.append(placed[-1])
    assert (leader_checks + read_from, placed) == (used, placements)


async def test_a_conversation_lease_lasts_as_long_as_its_workers_heartbeat(log, monkeypatch):
    monkeypatch.setattr("handrail_bus.worker.leases.HEARTBEAT_CACHE_SECONDS", 0)
    one, two = (WorkerLivenessTracker(log.connection, "crew", worker) for worker in ("one", "two"))
    ours, theirs = ConversationLease(one, "c"), ConversationLease(two, "c")
    assert [await each.hold() for each in (one.own, two.own)] == ["one", "two"]
    assert [await ours.hold(), await theirs.hold(), ours.is_valid] == ["one", "one", True]
    await one.own.release()
    assert (await theirs.hold(), ours.is_valid) == ("two", False)
    await one.own.hold()
    assert (ours.is_valid, ours.needs_renewal, await ours.hold()) == (False, True, "two")


async def test_a_follower_that_fell_behind_continues_after_the_others_have_left(log):
    async with aclosing(log.follow("c")) as slow:
        async with aclosing(log.follow("c")) as quick:
            await asyncio.gather(
                anext(slow), anext(quick), append_event(log, "c", "user.message", text="-")
            )
            for n in range(100):
                await append_event(log, "c", "user.message", text=str(n))
                await anext(quick)
        assert [int((await anext(slow)).payload["text"]) for _ in range(100)] == list(range(100))


async def test_a_post_reads_only_the_events_since_the_previous_post(log, monkeypatch):
    source, decoded = ConversationStore(log), []
    await append_event(log, "c", "user.created", workspace="/w")
    for n in range(20):
        await append_event(log, "c", "user.message", text=str(n))
    await source.submit("c", PausePayload())
    monkeypatch.setattr(
        "handrail_bus.log.event_log.decode", lambda *it: decoded.append(it) or decode(*it)
    )
    await append_event(log, "c", "user.resume")
    both = await asyncio.gather(
        *(source.submit("c", PausePayload()) for _ in "12"), return_exceptions=True
    )
    assert ([type(each) for each in both], len(decoded)) == ([Event, StateConflictError], 3)
