"""Stores small key-value records beside the log.

A write names the revision that it has seen, so only one of two concurrent writers wins. No service
may delete a record: an empty value means that there is none, and one bucket's records expire.
"""

from base64 import b64decode
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from nats.js import JetStreamContext
from nats.js.api import DiscardPolicy, StorageType, StreamConfig
from nats.js.errors import KeyWrongLastSequenceError, NotFoundError

from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.management import stored_message
from handrail_bus.nats.streams import key_value
from handrail_schemas import subjects
from handrail_schemas.limits import RECENT_SECONDS

PERMANENT_BUCKET = "handrail_automations"
EXPIRING_BUCKET = "handrail_recent"
STREAMS = (f"KV_{PERMANENT_BUCKET}", f"KV_{EXPIRING_BUCKET}")


@dataclass(frozen=True)
class KeyValueRecord:
    """The latest value of one key. A missing record has no data and the revision 0."""

    name: str
    data: bytes
    revision: int


class KeyValueRecordStore:
    """Reads and writes one tenant's records of one kind."""

    def __init__(self, connection: NatsConnection, bucket: str, kind: str) -> None:
        self._connection, self._bucket = connection, bucket
        self._prefix = f"{connection.tenant}.{kind}."

    async def get(self, name: str) -> KeyValueRecord:
        found = subjects.is_name(name) and await self._ask(last_by_subj=self._subject(name))
        return found or KeyValueRecord(name, b"", 0)

    async def since(self, revision: int) -> AsyncIterator[KeyValueRecord]:
        """Yield the records that were written after `revision`, oldest first."""
        while record := await self._ask(seq=revision + 1, next_by_subj=self._subject("*")):
            yield record
            revision = record.revision

    async def put(self, name: str, data: bytes, seen: int | None = None) -> int | None:
        """Return the new revision, or None if the record is not at `seen` (0 for a new record)."""
        async with self._connection.jetstream() as jetstream:
            if not self._connection.has_limited_permissions:
                await ensure_bucket(jetstream, self._bucket)
            store, key = key_value(jetstream, self._bucket), self._prefix + name
            with suppress(KeyWrongLastSequenceError):
                return await (
                    store.put(key, data) if seen is None else store.update(key, data, seen)
                )
        return None

    def _subject(self, name: str) -> str:
        return f"$KV.{self._bucket}.{self._prefix}{name}"

    async def _ask(self, **which: object) -> KeyValueRecord | None:
        message = await stored_message(self._connection, f"KV_{self._bucket}", **which)
        if message is None:
            return None
        name = message["subject"].rpartition(".")[2]
        return KeyValueRecord(name, b64decode(message.get("data", "")), message["seq"])


async def ensure_bucket(jetstream: JetStreamContext, bucket: str) -> None:
    """Create the bucket if it is missing, with as many replicas as the log has."""
    with suppress(NotFoundError):
        await jetstream.stream_info(f"KV_{bucket}")
        return
    config = StreamConfig(
        name=f"KV_{bucket}",
        subjects=[f"$KV.{bucket}.>"],
        storage=StorageType.FILE,
        discard=DiscardPolicy.NEW,
        max_msgs_per_subject=1,
        max_age=RECENT_SECONDS if bucket == EXPIRING_BUCKET else None,
        allow_direct=False,
        num_replicas=(await jetstream.stream_info(subjects.STREAM)).config.num_replicas,
    )
    await jetstream.add_stream(config)
