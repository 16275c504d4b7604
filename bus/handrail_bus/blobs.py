"""Large values, stored under their digest."""

import json
from base64 import urlsafe_b64encode
from contextlib import suppress
from hashlib import sha256

from nats.js import JetStreamContext
from nats.js.api import ObjectInfo
from nats.js.errors import (
    BadObjectMetaError,
    BadRequestError,
    NotFoundError,
    ObjectNotFoundError,
)

from handrail_bus.connection import Connection
from handrail_bus.streams import blob_bucket
from handrail_schemas.errors import Unavailable
from handrail_schemas.limits import KIB
from handrail_schemas.values import digest, new_id

CHUNK_BYTES = 128 * KIB
MOST_CHUNKS = 256  # which is twice the largest blob


class Blobs:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._bucket = blob_bucket(connection.tenant)

    async def put(self, data: bytes) -> str:
        name = digest(data)
        async with self._connection.jetstream() as jetstream:
            store = await jetstream.object_store(self._bucket)
            try:
                await store.get_info(name)
            except NotFoundError:
                await self._write(jetstream, name, data)
        return name

    async def _write(self, jetstream: JetStreamContext, name: str, data: bytes) -> None:
        """In the object store's format. The library's `put` needs the right to purge."""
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
        subject = f"$O.{self._bucket}.M.{urlsafe_b64encode(name.encode()).decode()}"
        await jetstream.publish(subject, json.dumps(info.as_dict()).encode())

    async def get(self, name: str) -> bytes | None:
        """The blob, or None if it is missing or damaged. An outage is neither, and raises."""
        async with self._connection.jetstream() as jetstream:
            store = await jetstream.object_store(self._bucket)
            try:
                info = await store.get_info(name)
            except (ObjectNotFoundError, BadObjectMetaError):
                return None
            # Chunk by chunk from the stream's leader. The library's `get` makes a consumer, which a
            # cluster may place on a dead node, and waits for ever for a chunk that is gone.
            data, seq, subject = bytearray(), 0, f"$O.{self._bucket}.C.{info.nuid}"
            with suppress(NotFoundError, BadRequestError):
                for _ in range(min(info.chunks or 0, MOST_CHUNKS)):
                    chunk = await jetstream.get_msg(
                        f"OBJ_{self._bucket}", seq + 1, subject, next=True
                    )
                    data += chunk.data or b""
                    seq = chunk.seq or 0
            if digest(whole := bytes(data)) == name:
                return whole
            if (await store.get_info(name)).nuid != info.nuid:
                raise Unavailable("The blob was stored again while it was read.")
            return None
