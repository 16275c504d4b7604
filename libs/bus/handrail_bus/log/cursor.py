"""Reads the stream in order: each message once, none left out, through any reconnection.

The position is kept here, not on the server. The consumer is disposable: after a gap, a silence or
a lost link, a new one starts after the last message that was yielded. The server's flow control is
answered only when the reader gets that far, so a slow reader buffers little and loses nothing.
"""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import UTC

from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy, Header
from nats.js.errors import NotFoundError

from handrail_bus.log.positions import LogPosition, is_lost
from handrail_bus.nats.connection import NatsConnection
from handrail_common.retry import RETRY_SECONDS
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.subjects import STREAM, parse

HEARTBEAT_SECONDS = 2.0
HEARTBEATS_PER_CHECK = 4
# A cluster may place a consumer on a dead node and never reply, so the first time-outs are short.
CREATE_SECONDS = (0.5, 0.5, 1, 1, 2, 5)


async def follow(connection: NatsConnection, subject: str, after: int) -> AsyncGenerator[Msg]:
    """Yield messages for ever.

    Raise ServiceUnavailableError if the log loses one that was already yielded.
    """
    failures, last = 0, None
    while True:
        try:
            if last and await is_lost(connection, _position_of(last)):
                break
            timeout = CREATE_SECONDS[min(failures, len(CREATE_SECONDS) - 1)]
            async with aclosing(_until_broken(connection, subject, after, timeout)) as messages:
                async for message in messages:
                    after, last = message.metadata.sequence.stream, message
                    yield message
            failures = 0
        except ServiceUnavailableError:
            failures += 1
            await asyncio.sleep(RETRY_SECONDS)
    raise ServiceUnavailableError(
        f"The log has lost event {after}, which was read already. Read it again."
    )


def _position_of(message: Msg) -> LogPosition:
    return LogPosition(
        seq=message.metadata.sequence.stream,
        stored_at=message.metadata.timestamp.astimezone(UTC),
        conversation=parse(message.subject)[0],
    )


async def _until_broken(
    connection: NatsConnection, subject: str, after: int, timeout: float
) -> AsyncGenerator[Msg]:
    arrivals = _JetStreamConsumerMessageQueue()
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
    async with connection.subscribe(inbox, arrivals.add, on_loss=arrivals.end):
        try:
            async with connection.jetstream(timeout) as jetstream:
                placed = (await jetstream.add_consumer(STREAM, config)).cluster
            if connection.stale_replicas.should_avoid(node := placed.leader if placed else None):
                return
            arrivals.end_when_silent()
            delivered = heartbeats = checks = 0
            while message := await arrivals.get():
                if message.reply.startswith("$JS.ACK."):
                    delivered, heartbeats, after = (
                        delivered + 1,
                        0,
                        message.metadata.sequence.stream,
                    )
                    if message.metadata.sequence.consumer != delivered:
                        return
                    yield message
                    continue
                headers = message.headers or {}
                if headers.get(Header.LAST_CONSUMER, str(delivered)) != str(delivered):
                    return
                if flow_control := message.reply or headers.get(Header.CONSUMER_STALLED):
                    await connection.publish(flow_control)
                    continue
                # A consumer on a replica that has fallen behind keeps sending normal heartbeats.
                heartbeats += 1
                if connection.clustered and (not checks or heartbeats % HEARTBEATS_PER_CHECK == 0):
                    checks += 1
                    if await _leader_has_more(connection, subject, after) and arrivals.empty():
                        connection.stale_replicas.mark_stale(node)
                        return
        finally:
            arrivals.end()
            # Limited users may not delete consumers, since that right would cover everybody's.
            # An abandoned consumer soon expires anyway.
            if not connection.has_limited_permissions:
                await connection.publish(f"$JS.API.CONSUMER.DELETE.{STREAM}.{name}", reply=inbox)


async def _leader_has_more(connection: NatsConnection, subject: str, after: int) -> bool:
    async with connection.jetstream() as jetstream:
        try:
            await jetstream.get_msg(STREAM, after + 1, subject, next=True)
        except NotFoundError:
            return False
    return True


class _JetStreamConsumerMessageQueue(asyncio.Queue[Msg | None]):
    """A consumer's messages, and then None when the link is lost or its heartbeats have stopped."""

    _heard = 0.0
    _timer: asyncio.TimerHandle | None = None

    def add(self, message: Msg) -> None:
        self._heard = time.monotonic()
        self.put_nowait(message)

    def end(self) -> None:
        self.put_nowait(None)
        if self._timer:
            self._timer.cancel()

    def end_when_silent(self) -> None:
        self._heard = self._heard or time.monotonic()
        if (left := self._heard + 2.5 * HEARTBEAT_SECONDS - time.monotonic()) > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self.end_when_silent)
        else:
            self.end()
