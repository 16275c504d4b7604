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

from handrail_bus import streams
from handrail_bus.connection import Connection
from handrail_bus.streams import LEASE_SECONDS, TENURE_SECONDS
from handrail_schemas.errors import Unavailable
from handrail_schemas.subjects import is_name

TRUST_SECONDS = 0.5
"""Seconds to cache another worker's heartbeat."""


class Lease:
    """An expiring lock on one key of a NATS bucket."""

    _seconds = LEASE_SECONDS
    _bucket = staticmethod(streams.lease_bucket)

    def __init__(self, connection: Connection, key: str, holder: str) -> None:
        self._connection = connection
        self.key = key
        self.term = 0
        """A counter that goes up whenever the lease is taken after it may have expired."""
        self._me = holder
        self._revision = 0
        self._renewed = -math.inf

    @property
    def fresh(self) -> bool:
        """False once the lease might have expired, as after the process was frozen."""
        return time.monotonic() - self._renewed < self._seconds * 0.8

    async def hold(self) -> str:
        """Take the lease if it is free, or renew it. Return its current holder."""
        while True:
            asked = time.monotonic()
            async with self._connection.jetstream() as jetstream:
                with suppress(KeyWrongLastSequenceError):
                    store = self._store(jetstream)
                    self._revision = await store.update(self.key, self._me.encode(), self._revision)
                    if not self.fresh:
                        self.term += 1
                    self._renewed = asked
                    return self._me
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
            except Unavailable:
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
        return "" if holder == self._me else holder, entry.revision or 0

    def _store(self, jetstream: JetStreamContext) -> KeyValue:
        return streams.key_value(jetstream, self._bucket(self._connection.tenant))


@dataclass
class Pulse:
    """One worker's liveness lease, and a cache of which other workers in its group are alive."""

    connection: Connection
    crew: str
    worker: str
    _felt: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.own = self._of(self.worker)

    async def beats(self, worker: str) -> bool:
        now = time.monotonic()
        self._felt = {each: at for each, at in self._felt.items() if now - at < TRUST_SECONDS}
        if worker not in self._felt and is_name(worker) and await self._of(worker).holder():
            self._felt[worker] = now
        return worker in self._felt

    def _of(self, worker: str) -> Lease:
        return Lease(self.connection, f"{self.crew}.{worker}", self.worker)


class Tenure(Lease):
    """A worker's hold on one conversation, which is valid only while its heartbeat is."""

    _seconds = TENURE_SECONDS
    _bucket = staticmethod(streams.tenure_bucket)

    def __init__(self, pulse: Pulse, conversation: str) -> None:
        super().__init__(pulse.connection, f"{pulse.crew}.{conversation}", pulse.worker)
        self._pulse, self._pulses_term = pulse, -1

    @property
    def stands(self) -> bool:
        own = self._pulse.own
        return own.fresh and own.term == self._pulses_term and self.fresh

    @property
    def wants_renewing(self) -> bool:
        own, old = self._pulse.own, time.monotonic() - self._renewed > self._seconds / 2
        return own.fresh and (old or own.term != self._pulses_term)

    async def hold(self) -> str:
        term = self._pulse.own.term
        holder = await super().hold()
        self._pulses_term = term
        return holder

    async def _look(self) -> tuple[str, int]:
        holder, revision = await super()._look()
        return holder if holder and await self._pulse.beats(holder) else "", revision
