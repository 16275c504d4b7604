"""Helpers that write to, read from and connect to a test's own bus."""

import asyncio
from contextlib import aclosing, asynccontextmanager
from urllib.parse import urlsplit

from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.connection import NatsConnection
from handrail_core.conversations import Conversations
from handrail_schemas.events.envelope import Body
from handrail_schemas.fold.state import State
from handrail_schemas.formats.json_values import new_id
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE


async def add(log, conversation, name, /, key=None, **payload):
    """Append an event to a conversation. `name` is "actor.kind"."""
    body = Body(schema_version=1, idempotency_key=key or new_id(), payload=payload)
    return await log.append(conversation, *name.split("."), body)


async def add_raw(log, subject, data, headers=None):
    """Publish raw bytes to the stream, without validation."""
    async with log.connection.jetstream() as jetstream:
        await jetstream.publish(subject, data, headers=headers)


async def history(log, conversation):
    """Return all events of a conversation."""
    return [event async for event in Conversations(log).read(State(conversation))]


async def reach(log, conversation, condition, patience=PATIENCE):
    """Fold the log so far, follow it until `condition` holds, and return the state."""
    conversations = Conversations(log)
    state = await conversations.load(conversation)
    async with asyncio.timeout(patience), aclosing(conversations.watch(state)) as items:
        while not condition(state):
            await anext(items)
    return state


async def at_rest(log, conversation, patience=PATIENCE):
    """Wait until the conversation is idle, and return its state."""
    return await reach(log, conversation, lambda state: state.is_idle, patience)


@asynccontextmanager
async def connected(url, tenant="default", replicas=1):
    """Open an event log on a new connection to the server at `url`."""

    async def locate():
        return url

    async with NatsConnection(locate, tenant, replicas) as connection:
        yield EventLog(connection)


@asynccontextmanager
async def through_proxy(bus):
    """Open a second connection through a TCP proxy. Yields its event log and the proxy."""
    url = bus.server.url()
    port = urlsplit(url).port
    async with Proxy(port) as proxy, connected(url.replace(f":{port}", f":{proxy.port}")) as log:
        yield log, proxy
