"""Helpers that write to, read from and connect to a test's own bus."""

import asyncio
from contextlib import aclosing, asynccontextmanager
from urllib.parse import urlsplit

from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.connection import NatsConnection
from handrail_core.conversations import ConversationStore
from handrail_core.retention.deletions import read_visible
from handrail_schemas.events.envelope import PublishedEventBody
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import new_id
from tests.support.proxy import TcpProxy
from tests.support.waiting import WAIT_SECONDS


async def append_event(log, conversation, name, /, key=None, **payload):
    """Append an event to a conversation. `name` is "actor.kind"."""
    body = PublishedEventBody(schema_version=1, idempotency_key=key or new_id(), payload=payload)
    return await log.append(conversation, *name.split("."), body)


async def append_raw(log, subject, data, headers=None):
    """Publish raw bytes to the stream, without validation."""
    async with log.connection.jetstream() as jetstream:
        await jetstream.publish(subject, data, headers=headers)


async def read_events(log, conversation):
    """Return all events of a conversation."""
    return [event async for event in read_visible(log, ConversationState(conversation))]


async def wait_for_state(log, conversation, condition, timeout=WAIT_SECONDS):
    """Fold the log so far, follow it until `condition` holds, and return the state."""
    conversations = ConversationStore(log)
    state = await conversations.load(conversation)
    async with asyncio.timeout(timeout), aclosing(conversations.watch(state)) as items:
        while not condition(state):
            await anext(items)
    return state


async def wait_until_idle(log, conversation, timeout=WAIT_SECONDS):
    """Wait until the conversation is idle, and return its state."""
    return await wait_for_state(log, conversation, lambda state: state.is_idle, timeout)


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
    async with TcpProxy(port) as proxy, connected(url.replace(f":{port}", f":{proxy.port}")) as log:
        yield log, proxy
