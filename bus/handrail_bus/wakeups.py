"""The durable consumer that a service's workers share. An event wakes one of them.

A wake-up that nobody acknowledges comes again, to whichever worker is alive. Workers pull, with
requests that soon expire, so that a frozen one stops being offered any.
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

from handrail_bus.connection import Connection
from handrail_schemas import subjects
from handrail_schemas.due import WAKES
from handrail_schemas.errors import Unavailable

ACK_WAIT_SECONDS = 3
PULL_SECONDS = 1
PULL_BATCH = 256
PRIVATE_POOL_SECONDS = 60
_RECEIPT = re.compile(r"\$JS\.ACK(\.[\w:-]+){7,}", re.ASCII)


@dataclass(frozen=True, slots=True)
class Wakeup:
    conversation: str
    seq: int
    receipt: str
    """The subject that takes the acknowledgement, from any connection."""
    deliveries: int
    """Over 1 if it was given back, or a worker died with it."""

    @property
    def seconds_waited(self) -> float:
        """About how long no worker has had it. Each further delivery followed such a silence."""
        return (self.deliveries - 1) * ACK_WAIT_SECONDS

    @staticmethod
    def of(conversation: str, receipt: str) -> "Wakeup":
        """Raises ValueError for what is no receipt of the log's."""
        if not _RECEIPT.fullmatch(receipt):
            raise ValueError
        stored = Msg.Metadata._from_reply(receipt)
        return Wakeup(conversation, stored.sequence.stream, receipt, stored.num_delivered)


async def remake_consumers(connection: Connection) -> None:
    """Have the shared pool's workers make their consumers again, and so miss no wake-up.

    After the log has lost its end, nats-server 2.10 leaves a consumer past the end, where it skips
    new events. Version 2.15 moves it back, so users who may not delete one can do without this.
    """
    if connection.limited:
        return
    async with connection.jetstream() as jetstream:
        for service in WAKES:
            with suppress(NotFoundError):
                name = _consumer_name(service, connection.tenant, subjects.SHARED_POOL)
                await jetstream.delete_consumer(subjects.STREAM, name)


def _consumer_name(service: str, tenant: str, pool: str) -> str:
    return f"{service}:{tenant}:{pool}"


class Wakeups:
    def __init__(self, connection: Connection, pool: str, service: str) -> None:
        self.pool, self.service = pool, service
        self._connection = connection
        self._name = _consumer_name(service, connection.tenant, pool)
        # A private pool is born with its process, so nothing earlier is for it, and it does not
        # outlive the process by long.
        shared = pool == subjects.SHARED_POOL
        wanted = [subjects.of_kind(connection.tenant, pattern) for pattern in WAKES[service]]
        old = connection.server_version.startswith("2.9.")  # it would ignore a list of filters
        self._config = ConsumerConfig(
            name=self._name,
            durable_name=self._name,
            filter_subject=subjects.events(connection.tenant) if old else None,
            filter_subjects=None if old else wanted,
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
                # An older release made it, and may still be running.
                config = replace(found, filter_subjects=sorted(have | want))
            await jetstream.add_consumer(subjects.STREAM, config)

    async def _is_past_the_end(self, jetstream: JetStreamContext, info: ConsumerInfo) -> bool:
        """See `remake_consumers`. This covers events that no persister had read."""
        if self._connection.limited or self._config.mem_storage or not info.delivered:
            return False
        stream = await jetstream.stream_info(subjects.STREAM)
        return info.delivered.stream_seq > stream.state.last_seq

    async def pull(self, on_wakeup: Callable[[Wakeup], None]) -> None:
        """Hand over wake-ups for ever."""
        inbox, spent, wanted = self._connection.new_inbox(), asyncio.Event(), 0

        def receive(message: Msg) -> None:
            nonlocal wanted
            if message.reply.startswith("$JS.ACK."):
                on_wakeup(Wakeup.of(subjects.parse(message.subject)[0], message.reply))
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
                    with suppress(Unavailable):
                        await self.ensure()

    async def done(self, wakeup: Wakeup) -> None:
        await self._connection.publish(wakeup.receipt, b"+ACK")

    async def extend(self, wakeup: Wakeup) -> None:
        await self._connection.publish(wakeup.receipt, b"+WPI")

    async def pass_on(self, wakeup: Wakeup, worker: str) -> None:
        inbox = subjects.worker(self._connection.tenant, worker)
        # The server lets no client give a receipt as its reply subject.
        await self._connection.publish(inbox, f"{wakeup.conversation} {wakeup.receipt}".encode())

    async def give_back(self, wakeup: Wakeup, delay: float) -> None:
        await self._connection.publish(wakeup.receipt, b'-NAK {"delay":%d}' % (delay * 10**9))
