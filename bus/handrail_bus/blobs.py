"""Large values, stored under their digest."""

import asyncio
from io import BytesIO

from nats.js.errors import NotFoundError, ObjectNotFoundError

from handrail_bus.connection import Connection
from handrail_bus.streams import blob_bucket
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
        """The blob, or None if the store has nothing with that digest."""
        buffer = BytesIO()
        async with self._connection.jetstream() as jetstream, asyncio.timeout(READ_SECONDS):
            store = await jetstream.object_store(self._bucket)
            try:
                await store.get(name, writeinto=buffer)
            except ObjectNotFoundError:
                return None
        data = buffer.getvalue()
        return data if digest(data) == name else None
