"""Tests of a conversation that is deleted but not yet pruned, and so is still on the bus."""

import aiohttp
import pytest

from tests.gateway.test_portals import PortalClient, served
from tests.support.bus import append_event
from tests.support.gateway import request_api


async def test_a_deleted_conversations_events_are_neither_paged_nor_streamed(http, log):
    await append_event(log, "c", "user.created", workspace="/w")
    await append_event(log, "c", "user.message", text="Private.")
    await append_event(log, "c", "user.delete", by=["unreadable, and so void"])
    assert (await request_api(http, "GET", "conversations/c/events?limit=1"))[0] == 200
    await append_event(log, "c", "user.delete", by="ann")
    assert (await request_api(http, "GET", "conversations/c/events?limit=1"))[0] == 404
    with pytest.raises(aiohttp.WSServerHandshakeError, match="404"):
        await http.ws_connect("conversations/c/stream")


async def test_a_deleted_conversations_portals_close(gateway, http, log, workspace):
    async with served(log, workspace) as id:
        port = {"to": "port", "port": 8000}
        _, opened = await request_api(http, "POST", f"conversations/{id}/portals", json=port)
        visitor = await PortalClient(http, gateway, opened["url"]).enter()
        async with visitor.socket("/socket") as socket:
            assert (await request_api(http, "DELETE", f"conversations/{id}?by=ann"))[0] == 200
            assert await visitor.get("/echo") == (404, "The conversation was deleted.")
            await socket.receive(timeout=10)
            assert socket.closed
