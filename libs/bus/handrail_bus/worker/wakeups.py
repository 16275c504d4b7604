"""The durable consumer that a service's workers share. An event wakes one of them.

A wake-up that nobody acknowledges is delivered again, to whichever worker is alive. Workers pull
with requests that expire quickly, so that a frozen worker soon stops receiving wake-ups.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, ConsumerInfo, DeliverPolicy
from nats.js.errors import NotFoundError

from handrail_bus.nats.connection import NatsConnection
from handrail_schemas import subjects
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.fold.due_work import WAKE_UP_EVENTS

ACK_WAIT_SECONDS = 3
PULL_SECONDS = 1
PULL_BATCH = 256
PRIVATE_POOL_SECONDS = 60
_ACK_SUBJECT = re.compile(r"\$JS\.ACK(\.[\w:-]+){7,}", re.ASCII)


@dataclass(frozen=True, slots=True)
class WakeupMessage:
    """A notice from JetStream that a conversation has a new event which concerns this service."""

    conversation: str
    seq: int
    ack_subject: str
    """The subject that takes the acknowledgement, from any connection."""
    deliveries: int
    """The number of deliveries. It is over 1 after a nak, or if a worker died with the wake-up."""

    @property
    def seconds_waited(self) -> float:
        """An estimate of the time without a worker. Each redelivery counts as one ack time-out."""
        return (self.deliveries - 1) * ACK_WAIT_SECONDS

    @staticmethod
    def of(conversation: str, ack_subject: str) -> "WakeupMessage":
        """Parse a wake-up. Raise ValueError unless the subject is a JetStream ack subject."""
        if not _ACK_SUBJECT.fullmatch(ack_subject):
            raise ValueError
        stored = Msg.Metadata._from_reply(ack_subject)
        return WakeupMessage(
            conversation, stored.sequence.stream, ack_subject, stored.num_delivered
        )


async def recreate_consumers(connection: NatsConnection) -> None:
    """Delete the shared pool's consumers, so that workers recreate them and miss no wake-up.

    After the log has lost its end, nats-server 2.10 leaves a consumer past the end, where it skips
    new events. Version 2.15 moves it back, so users who may not delete one can do without this.
    """
    if connection.has_limited_permissions:
        return
    async with connection.jetstream() as jetstream:
        for service in WAKE_UP_EVENTS:
            with suppress(NotFoundError):
                name = _consumer_name(service, connection.tenant, subjects.SHARED_POOL)
                await jetstream.delete_consumer(subjects.STREAM, name)


def _consumer_name(service: str, tenant: str, pool: str) -> str:
    return f"{service}:{tenant}:{pool}"


class WakeupConsumer:
    """Pulls and acknowledges the wake-ups of one service in one pool."""

    def __init__(self, connection: NatsConnection, pool: str, service: str) -> None:
        self.pool, self.service = pool, service
        self._connection = connection
        self._name = _consumer_name(service, connection.tenant, pool)
        # A private pool starts with its process, so no earlier event concerns it. Its consumer
        # expires soon after the process ends.
        shared = pool == subjects.SHARED_POOL
        wanted = [
            subjects.of_kind(connection.tenant, pattern) for pattern in WAKE_UP_EVENTS[service]
        ]
        self._config = ConsumerConfig(
            name=self._name,
            durable_name=self._name,
            filter_subjects=wanted,
            deliver_policy=DeliverPolicy.ALL if shared else DeliverPolicy.BY_START_SEQUENCE,
            ack_policy=AckPolicy.EXPLICIT,
            ack_wait=ACK_WAIT_SECONDS,
            max_ack_pending=1_000_000,
            max_waiting=10_000,
            headers_only=True,
            mem_storage=not shared,
            inactive_threshold=None if shared else PRIVATE_POOL_SECONDS,
        )

    async def ensure(self) -> None:
        async with self._connection.jetstream() as jetstream:
            if self._config.mem_storage and not self._config.opt_start_seq:
                stream = await jetstream.stream_info(subjects.STREAM)
                self._config.opt_start_seq = stream.state.last_seq + 1
            config = self._config
            with suppress(NotFoundError):
                info = await jetstream.consumer_info(subjects.STREAM, self._name)
                if await self._is_past_the_end(jetstream, info):
                    await jetstream.delete_consumer(subjects.STREAM, self._name)
                    await jetstream.add_consumer(subjects.STREAM, config)
                    return
                found = info.config
                have, want = set(found.filter_subjects or ()), set(config.filter_subjects or ())
                if not have or want <= have:
                    return
                # An older release, which may still be running, created the consumer.
                config = replace(found, filter_subjects=sorted(have | want))
            await jetstream.add_consumer(subjects.STREAM, config)

    async def _is_past_the_end(self, jetstream: JetStreamContext, info: ConsumerInfo) -> bool:
        """Detect the fault that `recreate_consumers` describes, for events no persister read."""
        if (
            self._connection.has_limited_permissions
            or self._config.mem_storage
            or not info.delivered
        ):
            return False
        stream = await jetstream.stream_info(subjects.STREAM)
        return info.delivered.stream_seq > stream.state.last_seq

    async def pull(self, on_wakeup: Callable[[WakeupMessage], None]) -> None:
        """Pass each wake-up to `on_wakeup`, for ever."""
        inbox, spent, wanted = self._connection.new_inbox(), asyncio.Event(), 0

        def receive(message: Msg) -> None:
            nonlocal wanted
            if message.reply.startswith("$JS.ACK."):
                on_wakeup(WakeupMessage.of(subjects.parse(message.subject)[0], message.reply))
                wanted -= 1
            if wanted <= 0 or (message.headers or {}).get("Status") == "408":
                spent.set()

        subject = f"$JS.API.CONSUMER.MSG.NEXT.{subjects.STREAM}.{self._name}"
        request = b'{"batch":%d,"expires":%d}' % (PULL_BATCH, PULL_SECONDS * 10**9)
        async with self._connection.subscribe(inbox, receive):
            while True:
                wanted = PULL_BATCH
                spent.clear()
                await self._connection.publish(subject, request, reply=inbox)
                try:
                    async with asyncio.timeout(PULL_SECONDS * 1.25):
                        await spent.wait()
                except TimeoutError:
                    with suppress(ServiceUnavailableError):
                        await self.ensure()

    async def ack(self, wakeup: WakeupMessage) -> None:
        await self._connection.publish(wakeup.ack_subject, b"+ACK")

    async def extend(self, wakeup: WakeupMessage) -> None:
        await self._connection.publish(wakeup.ack_subject, b"+WPI")

    async def forward(self, wakeup: WakeupMessage, worker: str) -> None:
        inbox = subjects.worker(self._connection.tenant, worker)
        # The ack subject goes in the body, as the server forbids it as a client's reply subject.
        await self._connection.publish(
            inbox, f"{wakeup.conversation} {wakeup.ack_subject}".encode()
        )

    async def nak(self, wakeup: WakeupMessage, delay: float) -> None:
        await self._connection.publish(wakeup.ack_subject, b'-NAK {"delay":%d}' % (delay * 10**9))
