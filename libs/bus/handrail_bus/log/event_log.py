"""Appends to, reads and follows one tenant's event log."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import UTC

from nats.js.errors import NotFoundError

from handrail_bus.log import cursor
from handrail_bus.log.blobs import BlobStore
from handrail_bus.log.shared_tails import SharedEventLogFollowers, TracedEvent
from handrail_bus.nats.connection import BusStorageFullError, NatsConnection
from handrail_bus.nats.management import subjects_in
from handrail_common import telemetry
from handrail_common.logger import logger
from handrail_common.retry import RETRY_SECONDS, retry_while_unavailable
from handrail_schemas import subjects
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.events import spill
from handrail_schemas.events.envelope import (
    Event,
    PayloadStringBlobReference,
    PublishedEventBody,
    decode,
)
from handrail_schemas.limits import EVENT_BYTES

APPEND_TIMEOUT_SECONDS = 15
FULL_RETRY_SECONDS = 5


class EventLog:
    """One tenant's events in the JetStream stream. Large values are stored as blobs."""

    def __init__(self, connection: NatsConnection) -> None:
        self.connection = connection
        self.tenant = connection.tenant
        self.blobs = BlobStore(connection)
        self._tails = SharedEventLogFollowers(self._follow_unshared)

    async def append(
        self,
        conversation: str,
        actor: str,
        kind: str,
        body: PublishedEventBody,
        timeout: float = APPEND_TIMEOUT_SECONDS,
    ) -> int:
        """Store an event and return its sequence, retrying for `timeout` seconds.

        An attempt that seemed to fail may have succeeded, and then the fold voids the repeat. No
        `Nats-Msg-Id` is sent, because a cluster can drop a retry whose original was never stored.
        """
        subject = subjects.event(self.tenant, conversation, actor, kind)
        data, blobs = spill.encode(body)
        deadline = time.monotonic() + timeout
        while True:
            try:
                for blob in blobs:
                    await self.blobs.put(blob)
                async with self.connection.jetstream() as jetstream:
                    return (
                        await jetstream.publish(subject, data, headers=telemetry.trace_headers())
                    ).seq
            except BusStorageFullError as error:
                if timeout != math.inf:  # A person is waiting, and a full bus stays full.
                    raise
                logger.warning("cannot append to the log", error=str(error))
                await asyncio.sleep(FULL_RETRY_SECONDS)
            except ServiceUnavailableError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(RETRY_SECONDS)

    async def last_seq(self, conversation: str | None = None, kind: str = "*.*") -> int:
        """Return the newest sequence according to the stream's leader, or 0 if there is none."""
        async with self.connection.jetstream() as jetstream:
            if conversation is None and kind == "*.*":
                # The server finds the stream's last message at once, but a filter by tenant makes
                # it look at each of the tenant's subjects.
                with suppress(NotFoundError):
                    last = await jetstream.get_last_msg(subjects.STREAM, ">")
                    if str(last.subject).split(".")[1] == self.tenant:
                        return last.seq or 0
            try:
                subject = subjects.events(self.tenant, conversation).removesuffix("*.*") + kind
                return (await jetstream.get_last_msg(subjects.STREAM, subject)).seq or 0
            except NotFoundError:
                return 0

    async def follow(self, conversation: str | None, after: int = 0) -> AsyncGenerator[Event]:
        """Yield the events after `after`, and then new ones for ever. They are not folded."""
        async with aclosing(self.follow_traced(conversation, after)) as entries:
            async for event, _ in entries:
                yield event

    def follow_traced(
        self, conversation: str | None, after: int = 0
    ) -> AsyncGenerator[TracedEvent]:
        if conversation is None:
            return self._follow_unshared(None, after)
        return self._tails.follow(conversation, after)

    async def _follow_unshared(
        self, conversation: str | None, after: int
    ) -> AsyncGenerator[TracedEvent]:
        subject = subjects.events(self.tenant, conversation)
        async with aclosing(cursor.follow(self.connection, subject, after)) as messages:
            async for message in messages:
                stored = message.metadata
                at = stored.timestamp.astimezone(UTC)
                event, spills = decode(message.subject, message.data, stored.sequence.stream, at)
                if spills:
                    event = spill.restore(event, await self._fetch(spills))
                yield event, telemetry.parent_in(message.headers)

    async def read(self, conversation: str | None, after: int = 0) -> AsyncGenerator[Event]:
        """Yield the events after `after`, up to the one that is newest now."""
        last = await self.last_seq(conversation)
        if last <= after:
            return
        async with aclosing(self._follow_unshared(conversation, after)) as entries:
            async for event, _ in entries:
                yield event
                if event.seq >= last:
                    return

    async def conversations(self) -> list[str]:
        """Return the id of every conversation, including those of sub-agents."""
        created = subjects.of_kind(self.tenant, "*.created")
        found = await subjects_in(self.connection, subjects.STREAM, created)
        return list(dict.fromkeys(subjects.parse(each)[0] for each in found))

    async def _fetch(self, spills: list[PayloadStringBlobReference]) -> dict[spill.Path, str]:
        texts: dict[spill.Path, str] = {}
        room = EVENT_BYTES
        for each in spills:
            data = await retry_while_unavailable(self.blobs.get, each.blob) if room > 0 else None
            room -= len(data or b"")
            missing = f"[the blob {each.blob} is missing]"
            texts[tuple(each.path)] = missing if data is None else data.decode(errors="replace")
        return texts
