"""Tests of streaming one conversation to many WebSocket clients."""

from contextlib import AsyncExitStack

import aiohttp
import pytest

from handrail_bus.admin import stream_snapshots
from handrail_gateway import fanout
from tests.support.bus import append_event
from tests.support.waiting import eventually


async def receive_seqs_until(socket, last):
    found = []
    while last not in found:
        found.append((await socket.receive_json())["seq"])
    return found


async def count_followers(log):
    return len(await stream_snapshots.consumer_names(log.connection, "HANDRAIL"))


@pytest.mark.parametrize("queue_size", [3, 1000])
async def test_many_watchers_share_one_follower_wherever_they_join(
    http, log, monkeypatch, queue_size
):
    monkeypatch.setattr(fanout, "SOCKET_QUEUE_EVENTS", queue_size)
    await append_event(log, "c", "user.created", workspace="/w")
    async with AsyncExitStack() as exits:
        sockets = {}
        for number in range(12):
            last = await append_event(log, "c", "user.message", text="x")
            socket = http.ws_connect(f"conversations/c/stream?after={number // 2}")
            sockets[await exits.enter_async_context(socket)] = number // 2
            for socket, after in sockets.items():
                assert await receive_seqs_until(socket, last) == list(range(after + 1, last + 1))
                sockets[socket] = last

        async def follower_count_is(count):
            return await count_followers(log) == count

        await eventually(lambda: follower_count_is(1))
    await eventually(lambda: follower_count_is(0))


async def test_a_stalled_watcher_is_dropped_can_resume_and_does_not_delay_others(
    gateway, http, log
):
    await append_event(log, "c", "user.created", workspace="/w")
    path, big = "conversations/c/stream", "x" * 400_000
    async with http.ws_connect(path) as quick, http.ws_connect(path) as stalled:
        await receive_seqs_until(quick, 1), await receive_seqs_until(stalled, 1)
        for _ in range(80):  # This is more than the socket's queue and the kernel's buffers hold.
            last = await append_event(log, "c", "user.message", text=big)
            assert await receive_seqs_until(quick, last) == [last]
        got = [message.json()["seq"] async for message in stalled]
        assert (stalled.close_code, got) == (1013, list(range(2, len(got) + 2)))
    async with http.ws_connect(f"{path}?after={got[-1]}") as again:
        assert got + await receive_seqs_until(again, last) == list(range(2, last + 1))


async def test_a_browser_offers_its_key_as_a_subprotocol_and_may_ask_for_summaries(gateway, log):
    await append_event(log, "c", "user.created", workspace="/w")
    url = f"{gateway}/api/v1/conversations/c/stream?summaries=true&after=1"
    async with aiohttp.ClientSession() as http:
        for wrong in ("bearer.00", "bearer.key", "other"):
            with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
                await http.ws_connect(url, protocols=["handrail", wrong])
        async with http.ws_connect(url, protocols=["handrail", f"bearer.{b'key'.hex()}"]) as socket:
            assert socket.protocol == "handrail"
            assert (await socket.receive_json())["summary"]["status"] == "idle"
            await append_event(log, "c", "user.message", text="Go.")
            event, frame = await socket.receive_json(), await socket.receive_json()
    assert (event["seq"], "seq" in frame, frame["summary"]["status"]) == (2, False, "running")


async def test_a_follower_that_dies_is_logged(http, log, monkeypatch, caplog):
    await append_event(log, "c", "user.created", workspace="/w")
    monkeypatch.setattr(fanout._SizedEventQueue, "put", lambda *_: 1 / 0)
    async with http.ws_connect("conversations/c/stream") as socket:
        assert (await socket.receive()).data == 1013
    assert "ZeroDivisionError" in caplog.text
