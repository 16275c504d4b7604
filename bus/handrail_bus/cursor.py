"""Reads the stream in order: each message once, none left out, through any reconnection.

The position is kept here, not on the server. The consumer is disposable: at a gap, a silence or a
lost link, a new one starts after the last message that was handed out. The server's flow control
is answered only when the reader gets that far, so a slow reader buffers little and loses nothing.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy, Header

from handrail_bus.connection import Connection
from handrail_schemas.errors import Unavailable
from handrail_schemas.subjects import STREAM
from handrail_schemas.values import new_id

HEARTBEAT_SECONDS = 2.0
# A cluster may place a consumer on a node that is down, and then says nothing. So ask again soon.
CREATE_SECONDS = (0.5, 0.5, 1, 1, 2, 5)


async def follow(connection: Connection, subject: str, after: int) -> AsyncGenerator[Msg]:
    failures = 0
    while True:
        try:
            patience = CREATE_SECONDS[min(failures, len(CREATE_SECONDS) - 1)]
            async with aclosing(_until_broken(connection, subject, after, patience)) as messages:
                async for message in messages:
                    after = message.metadata.sequence.stream
                    yield message
            failures = 0
        except Unavailable:
            failures += 1
            await asyncio.sleep(0.2)


async def _until_broken(
    connection: Connection, subject: str, after: int, patience: float
) -> AsyncGenerator[Msg]:
    queue: asyncio.Queue[Msg | None] = asyncio.Queue()
    name, inbox = new_id(), connection.new_inbox()
    config = ConsumerConfig(
        name=name,
        filter_subject=subject,
        deliver_subject=inbox,
        deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
        opt_start_seq=after + 1,
        ack_policy=AckPolicy.NONE,
        max_deliver=1,
        flow_control=True,
        idle_heartbeat=HEARTBEAT_SECONDS,
        inactive_threshold=10,
        mem_storage=True,
        num_replicas=1,
    )
    async with connection.subscribe(
        inbox, queue.put_nowait, on_loss=lambda: queue.put_nowait(None)
    ):
        try:
            async with connection.jetstream(patience) as jetstream:
                await jetstream.add_consumer(STREAM, config)
            delivered = 0
            while message := await _next(queue):
                if message.reply.startswith("$JS.ACK."):
                    delivered += 1
                    if message.metadata.sequence.consumer != delivered:
                        return
                    yield message
                    continue
                headers = message.headers or {}
                if headers.get(Header.LAST_CONSUMER, str(delivered)) != str(delivered):
                    return
                if flow_control := message.reply or headers.get(Header.CONSUMER_STALLED):
                    await connection.publish(flow_control)
        finally:
            # The right to delete this one would cover every other too. It soon expires anyway.
            if not connection.limited:
                await connection.publish(f"$JS.API.CONSUMER.DELETE.{STREAM}.{name}", reply=inbox)


async def _next(queue: asyncio.Queue[Msg | None]) -> Msg | None:
    with suppress(asyncio.QueueEmpty):
        return queue.get_nowait()
    with suppress(TimeoutError):
        async with asyncio.timeout(2.5 * HEARTBEAT_SECONDS):
            return await queue.get()
    return None
