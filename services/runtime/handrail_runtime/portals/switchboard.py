"""Relays gateways' portal connections to the supervisor, beside the worker and without a lease.

Each tunnel has a subject of its own. It ends when it is closed, or when its gateway falls silent.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from handrail_bus.connection import Connection
from handrail_bus.queries import answering
from handrail_bus.tasks import stop
from handrail_runtime.supervisor.client import Supervisor
from handrail_schemas import subjects
from handrail_schemas.limits import PORTAL_LINK_SECONDS
from handrail_schemas.links import PIECE_BYTES, POLL_SECONDS, Dial, Dialled, Move, Moved
from handrail_schemas.values import new_id


@asynccontextmanager
async def switchboard(bus: Connection, supervisor: Supervisor, host: str) -> AsyncIterator[None]:
    links: set[asyncio.Task[None]] = set()

    async def dial(data: bytes) -> Dialled:
        link = _Link(*await supervisor.dial(bus.tenant, Dial.model_validate_json(data)))
        links.add(task := asyncio.create_task(link.serve(bus)))
        task.add_done_callback(links.discard)
        await link.serving.wait()
        return Dialled(link=link.id)

    try:
        async with answering(bus, subjects.portal(bus.tenant, host), dial):
            yield
    finally:
        await stop(*links)


class _Link:
    """One connection into a sandbox, which a gateway reads and writes through bus queries."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.id, self.serving = new_id(), asyncio.Event()
        self._reader, self._writer = reader, writer
        self._heard, self._closed = asyncio.Event(), False

    async def serve(self, bus: Connection) -> None:
        try:
            async with answering(bus, subjects.portal(bus.tenant, self.id), self._move):
                self.serving.set()
                with suppress(TimeoutError):
                    while not self._closed:
                        await asyncio.wait_for(self._heard.wait(), PORTAL_LINK_SECONDS)
                        self._heard.clear()
        finally:
            self.serving.set()
            self._writer.transport.abort()

    async def _move(self, data: bytes) -> Moved:
        move = Move.model_validate_json(data)
        self._closed |= move.close
        self._heard.set()
        try:
            if move.send or move.close:
                self._writer.write(move.send)
                await self._writer.drain()
                return Moved()
            piece = await asyncio.wait_for(self._reader.read(PIECE_BYTES), POLL_SECONDS)
        except TimeoutError:
            return Moved()
        except ConnectionError:
            return Moved(ended=True)
        return Moved(data=piece, ended=not piece)
