"""Leases keep two workers from doing the same work. Safety never rests on them."""

import time
from contextlib import suppress

from nats.js import JetStreamContext
from nats.js.errors import KeyNotFoundError, KeyWrongLastSequenceError
from nats.js.kv import KeyValue

from handrail_bus.connection import Connection
from handrail_bus.streams import LEASE_SECONDS, key_value, lease_bucket
from handrail_schemas.errors import Unavailable


class Lease:
    def __init__(self, connection: Connection, key: str, holder: str) -> None:
        self._connection = connection
        self.key = key
        self._me = holder
        self._revision = 0
        self._renewed = -float("inf")

    @property
    def fresh(self) -> bool:
        """False once it might have run out, as after the process was frozen."""
        return time.monotonic() - self._renewed < LEASE_SECONDS * 0.8

    async def hold(self) -> str:
        """Take the lease if it is free, or renew it. Gives whoever holds it now."""
        async with self._connection.jetstream() as jetstream:
            store = self._store(jetstream)
            while True:
                asked = time.monotonic()
                with suppress(KeyWrongLastSequenceError):
                    self._revision = await store.update(
                        self.key, self._me.encode(), last=self._revision
                    )
                    self._renewed = asked
                    return self._me
                try:
                    entry = await store.get(self.key)
                except KeyNotFoundError:
                    self._revision = 0
                    continue
                holder = (entry.value or b"").decode(errors="replace")
                if holder not in ("", self._me):
                    self._revision, self._renewed = 0, -float("inf")
                    return holder
                self._revision = entry.revision or 0

    async def holder(self) -> str:
        """Who else has it, without taking it. Empty if nobody does."""
        async with self._connection.jetstream() as jetstream:
            try:
                entry = await self._store(jetstream).get(self.key)
            except KeyNotFoundError:
                return ""
        holder = (entry.value or b"").decode(errors="replace")
        return "" if holder == self._me else holder

    async def release(self) -> None:
        """Let go, unless somebody else has it by now. An empty value means free."""
        if self.fresh and self._connection.connected:
            self._renewed = -float("inf")
            with suppress(Unavailable):
                async with self._connection.jetstream() as jetstream:
                    await self._store(jetstream).update(self.key, b"", last=self._revision)

    def _store(self, jetstream: JetStreamContext) -> KeyValue:
        return key_value(jetstream, lease_bucket(self._connection.tenant))
