"""Large values, stored under their digest."""

import asyncio
from io import BytesIO

from nats.js.errors import (
    BadObjectMetaError,
    DigestMismatchError,
    NotFoundError,
    ObjectNotFoundError,
)

from handrail_bus.connection import Connection
from handrail_bus.streams import blob_bucket
from handrail_schemas.errors import Unavailable
from handrail_schemas.values import digest

READ_SECONDS = 10


class Blobs:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._bucket = blob_bucket(connection.tenant)

    async def put(self, data: bytes) -> str:
        name = digest(data)
        async with self._connection.jetstream() as jetstream:
            store = await jetstream.object_store(self._bucket)
            try:
                # Storing a name again would purge its chunks from under a reader.
                await store.get_info(name)
            except NotFoundError:
                await store.put(name, data)
        return name

    async def get(self, name: str) -> bytes | None:
        """The blob, or None if it is missing or damaged. An outage is neither, and raises."""
        buffer = BytesIO()
        async with self._connection.jetstream() as jetstream, asyncio.timeout(READ_SECONDS):
            store = await jetstream.object_store(self._bucket)
            try:
                info = await store.get_info(name)
                # `get` would wait for ever for a chunk that is gone.
                chunks = f"$O.{self._bucket}.C.{info.nuid}"
                held = (await jetstream.stream_info(f"OBJ_{self._bucket}", chunks)).state.subjects
                if (held or {}).get(chunks, 0) != (info.chunks or 0):
                    if (await store.get_info(name)).nuid != info.nuid:
                        raise Unavailable("The blob was stored again while it was read.")
                    return None
                await store.get(name, writeinto=buffer)
            except (ObjectNotFoundError, BadObjectMetaError, DigestMismatchError):
                return None
        data = buffer.getvalue()
        return data if digest(data) == name else None
