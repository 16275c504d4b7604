"""Between its deletion and its pruning, a conversation is still on the bus."""

import aiohttp
import pytest

from tests.gateway.test_portals import Visitor, served
from tests.support.bus import add
from tests.support.gateway import ask


async def test_a_deleted_conversations_events_are_neither_paged_nor_streamed(http, log):
    await add(log, "c", "user.created", workspace="/w")
    await add(log, "c", "user.message", text="Private.")
    await add(log, "c", "user.delete", by=["unreadable, and so void"])
    assert (await ask(http, "GET", "conversations/c/events?limit=1"))[0] == 200
    await add(log, "c", "user.delete", by="ann")
    assert (await ask(http, "GET", "conversations/c/events?limit=1"))[0] == 404
    with pytest.raises(aiohttp.WSServerHandshakeError, match="404"):
        await http.ws_connect("conversations/c/stream")


async def test_a_deleted_conversations_portals_close(gateway, http, log, workspace):
    async with served(log, workspace) as id:
        port = {"to": "port", "port": 8000}
        _, opened = await ask(http, "POST", f"conversations/{id}/portals", json=port)
        visitor = await Visitor(http, gateway, opened["url"]).enter()
        async with visitor.socket("/socket") as socket:
            assert (await ask(http, "DELETE", f"conversations/{id}?by=ann"))[0] == 200
            assert await visitor.get("/echo") == (404, "The conversation was deleted.")
            await socket.receive(timeout=10)
            assert socket.closed
