"""Stores large values in the NATS object store, each under the digest of its content."""

import json
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any

from nats.js import JetStreamContext
from nats.js.api import Header, ObjectInfo
from nats.js.errors import (
    BadObjectMetaError,
    BadRequestError,
    NotFoundError,
    ObjectNotFoundError,
)

from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.management import api, stored_message, subjects_in
from handrail_bus.nats.streams import blob_bucket
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.formats.json_values import digest, new_id, read_object
from handrail_schemas.limits import KIB, UNNAMED_BLOB_SECONDS
from handrail_schemas.subjects import is_name

CHUNK_BYTES = 128 * KIB
MAX_CHUNKS = 256  # This is enough for twice the largest blob.
WANTED = "wanted again"
RENEW_AFTER = timedelta(seconds=UNNAMED_BLOB_SECONDS / 24)


@dataclass(frozen=True, slots=True)
class BlobObjectStoreEntry:
    """The object store's latest entry for a blob."""

    seq: int
    at: datetime
    info: dict[str, Any]

    @property
    def is_protected(self) -> bool:
        """Whether a writer found the blob already stored, and may be about to refer to it."""
        return self.info.get("description") == WANTED


class BlobStore:
    """One tenant's content-addressed blobs."""

    def __init__(self, connection: NatsConnection) -> None:
        self._connection = connection
        self._bucket = blob_bucket(connection.tenant)
        self._stream = f"OBJ_{self._bucket}"

    async def put(self, data: bytes) -> str:
        if not await self.protect(name := digest(data)):
            async with self._connection.jetstream() as jetstream:
                await self._write(jetstream, name, data)
        return name

    async def protect(self, name: str) -> bool:
        """Return whether the blob exists. If so, it and all that it refers to stay for a day."""
        while label := await self._label(self._subject(name)):
            if label.is_protected and label.at > datetime.now(UTC) - RENEW_AFTER:
                return True
            # The write succeeds only if `remove` has not purged this entry meanwhile.
            headers = {Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(label.seq)}
            again = json.dumps(label.info | {"description": WANTED}).encode()
            async with self._connection.jetstream() as jetstream:
                with suppress(BadRequestError):
                    await jetstream.publish(self._subject(name), again, headers=headers)
                    return True
        return False

    async def label(self, name: str) -> BlobObjectStoreEntry | None:
        return await self._label(self._subject(name))

    async def labels(self) -> dict[str, BlobObjectStoreEntry]:
        """Return the metadata of every blob, by name."""
        found, seq = dict[str, BlobObjectStoreEntry](), 0
        while message := await self._message(seq=seq + 1, next_by_subj=f"$O.{self._bucket}.M.>"):
            seq = message["seq"]
            if label := _metadata_in(message):
                found[label.info["name"]] = label
        return found

    async def remove(self, label: BlobObjectStoreEntry) -> bool:
        """Purge a blob, or return False if it was wanted after `label`. Needs purge rights."""
        subject = self._subject(label.info["name"])
        await self._purge(subject, seq=label.seq + 1)
        now = await self._label(subject)
        if not now or now.info["nuid"] != label.info["nuid"]:
            await self._purge(f"$O.{self._bucket}.C.{label.info['nuid']}")
        return now is None

    async def remove_loose_chunks(
        self, labels: Iterable[BlobObjectStoreEntry], before: datetime
    ) -> None:
        """Purge the chunks left by an interrupted write or removal, or by two writes at once."""
        prefix = f"$O.{self._bucket}.C."
        held = {prefix + label.info["nuid"] for label in labels}
        for subject in await subjects_in(self._connection, self._stream, f"{prefix}>"):
            last = subject not in held and await self._message(last_by_subj=subject)
            if last and datetime.fromisoformat(last["time"]) < before:
                await self._purge(subject)

    def _subject(self, name: str) -> str:
        return f"$O.{self._bucket}.M.{urlsafe_b64encode(name.encode()).decode()}"

    async def _label(self, subject: str) -> BlobObjectStoreEntry | None:
        message = await self._message(last_by_subj=subject)
        return _metadata_in(message) if message else None

    async def _message(self, **which: object) -> dict[str, Any] | None:
        return await stored_message(self._connection, self._stream, **which)

    async def _purge(self, subject: str, **filters: int) -> None:
        await api(self._connection, f"STREAM.PURGE.{self._stream}", 60, filter=subject, **filters)

    async def _write(self, jetstream: JetStreamContext, name: str, data: bytes) -> None:
        """Write in the object store's format. The library's `put` would need the right to purge."""
        nuid, starts = new_id(), range(0, len(data), CHUNK_BYTES)
        for start in starts:
            chunk = data[start : start + CHUNK_BYTES]
            await jetstream.publish(f"$O.{self._bucket}.C.{nuid}", chunk)
        info = ObjectInfo(
            name=name,
            bucket=self._bucket,
            nuid=nuid,
            size=len(data),
            chunks=len(starts),
            digest=f"SHA-256={urlsafe_b64encode(sha256(data).digest()).decode()}",
        )
        await jetstream.publish(self._subject(name), json.dumps(info.as_dict()).encode())

    async def get(self, name: str) -> bytes | None:
        """Return the blob, or None if it is missing or damaged.

        An outage raises ServiceUnavailableError.
        """
        async with self._connection.jetstream() as jetstream:
            store = await jetstream.object_store(self._bucket)
            try:
                info = await store.get_info(name)
            except (ObjectNotFoundError, BadObjectMetaError):
                return None
            # Read each chunk from the stream's leader. The library's `get` makes a consumer, which
            # a cluster may place on a dead node, and waits for ever for a chunk that is gone.
            data, seq, subject = bytearray(), 0, f"$O.{self._bucket}.C.{info.nuid}"
            with suppress(NotFoundError, BadRequestError):
                for _ in range(min(info.chunks or 0, MAX_CHUNKS)):
                    chunk = await jetstream.get_msg(self._stream, seq + 1, subject, next=True)
                    data += chunk.data or b""
                    seq = chunk.seq or 0
            if digest(whole := bytes(data)) == name:
                return whole
            if (await store.get_info(name)).nuid != info.nuid:
                raise ServiceUnavailableError("The blob was stored again while it was read.")
            return None


def _metadata_in(message: dict[str, Any]) -> BlobObjectStoreEntry | None:
    with suppress(ValueError, KeyError):
        info = read_object(b64decode(message["data"]))
        # The nuid is validated because it becomes part of a subject that is purged.
        if is_name(str(info["nuid"])) and isinstance(info["name"], str) and not info.get("deleted"):
            info["nuid"] = str(info["nuid"])
            return BlobObjectStoreEntry(
                message["seq"], datetime.fromisoformat(message["time"]), info
            )
    return None
