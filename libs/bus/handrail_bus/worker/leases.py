"""Leases keep two workers from doing the same work. Safety never depends on them.

A worker renews one short lease, its heartbeat. Its conversation leases are long, but valid only
while that heartbeat is, so a thousand conversations need hardly more renewals than one.
"""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, field

from nats.js import JetStreamContext
from nats.js.errors import KeyNotFoundError, KeyWrongLastSequenceError
from nats.js.kv import KeyValue

from handrail_bus.nats import streams
from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.streams import CONVERSATION_LEASE_SECONDS
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.subjects import is_name

HEARTBEAT_CACHE_SECONDS = 0.5
"""Seconds to cache another worker's heartbeat."""


class Lease:
    """An expiring lock on one key of a NATS bucket."""

    _bucket = staticmethod(streams.lease_bucket)

    def __init__(self, connection: NatsConnection, key: str, holder: str) -> None:
        self._connection = connection
        self.key = key
        self.term = 0
        """A counter that goes up whenever the lease is taken after it may have expired."""
        self._worker_id = holder
        self._revision = 0
        self._renewed = -math.inf

    @property
    def _seconds(self) -> float:
        return self._connection.lease_seconds

    @property
    def fresh(self) -> bool:
        """False once the lease might have expired, as after the process was frozen."""
        return time.monotonic() - self._renewed < self._seconds * 0.8

    async def hold(self) -> str:
        """Take the lease if it is free, or renew it. Return its current holder."""
        while True:
            requested_at = time.monotonic()
            async with self._connection.jetstream() as jetstream:
                with suppress(KeyWrongLastSequenceError):
                    store = self._store(jetstream)
                    self._revision = await store.update(
                        self.key, self._worker_id.encode(), self._revision
                    )
                    if not self.fresh:
                        self.term += 1
                    self._renewed = requested_at
                    return self._worker_id
            self._renewed = -math.inf
            holder, self._revision = await self._look()
            if holder:
                self._revision = 0
                return holder

    async def holder(self) -> str:
        """Return the other worker that holds the lease, or an empty string if there is none."""
        return (await self._look())[0]

    async def release(self) -> bool:
        """Release the lease if this worker still holds it. Return False if the bus is down."""
        if self.fresh:
            if not self._connection.connected:
                return False
            try:
                async with self._connection.jetstream() as jetstream:
                    with suppress(KeyWrongLastSequenceError):  # An empty value means free.
                        await self._store(jetstream).update(self.key, b"", last=self._revision)
            except ServiceUnavailableError:
                return False
        self._renewed = -math.inf
        return True

    async def _look(self) -> tuple[str, int]:
        async with self._connection.jetstream() as jetstream:
            try:
                entry = await self._store(jetstream).get(self.key)
            except KeyNotFoundError:
                return "", 0
        holder = (entry.value or b"").decode(errors="replace")
        return "" if holder == self._worker_id else holder, entry.revision or 0

    def _store(self, jetstream: JetStreamContext) -> KeyValue:
        return streams.key_value(jetstream, self._bucket(self._connection.tenant))


@dataclass
class WorkerLivenessTracker:
    """One worker's liveness lease, and a cache of which other workers in its group are alive."""

    connection: NatsConnection
    worker_group: str
    worker: str
    _seen_alive: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.own = self._of(self.worker)

    async def is_alive(self, worker: str) -> bool:
        now = time.monotonic()
        self._seen_alive = {
            each: at for each, at in self._seen_alive.items() if now - at < HEARTBEAT_CACHE_SECONDS
        }
        if worker not in self._seen_alive and is_name(worker) and await self._of(worker).holder():
            self._seen_alive[worker] = now
        return worker in self._seen_alive

    def _of(self, worker: str) -> Lease:
        return Lease(self.connection, f"{self.worker_group}.{worker}", self.worker)


class ConversationLease(Lease):
    """A worker's hold on one conversation, which is valid only while its heartbeat is."""

    _bucket = staticmethod(streams.conversation_lease_bucket)

    def __init__(self, heartbeat: WorkerLivenessTracker, conversation: str) -> None:
        super().__init__(
            heartbeat.connection, f"{heartbeat.worker_group}.{conversation}", heartbeat.worker
        )
        self._heartbeat, self._heartbeat_term = heartbeat, -1

    @property
    def _seconds(self) -> float:
        return CONVERSATION_LEASE_SECONDS

    @property
    def is_valid(self) -> bool:
        own = self._heartbeat.own
        return own.fresh and own.term == self._heartbeat_term and self.fresh

    @property
    def needs_renewal(self) -> bool:
        own, old = self._heartbeat.own, time.monotonic() - self._renewed > self._seconds / 2
        return own.fresh and (old or own.term != self._heartbeat_term)

    async def hold(self) -> str:
        term = self._heartbeat.own.term
        holder = await super().hold()
        self._heartbeat_term = term
        return holder

    async def _look(self) -> tuple[str, int]:
        holder, revision = await super()._look()
        return holder if holder and await self._heartbeat.is_alive(holder) else "", revision
