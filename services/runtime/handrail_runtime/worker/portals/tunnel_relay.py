"""Relays gateways' portal connections to the supervisor, beside the worker and without a lease.

Each tunnel has a subject of its own. It ends when it is closed, or when its gateway falls silent.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.queries import answering
from handrail_common.tasks import AsyncioTaskSet, stop
from handrail_runtime.worker.supervisor_client import HostSandboxSupervisorClient
from handrail_schemas import subjects
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import PORTAL_LINK_SECONDS
from handrail_schemas.rpc.tunnels import (
    PIECE_BYTES,
    POLL_SECONDS,
    TunnelDataReply,
    TunnelDataRequest,
    TunnelOpenReply,
    TunnelOpenRequest,
)


@asynccontextmanager
async def tunnel_relay(
    bus: NatsConnection, supervisor: HostSandboxSupervisorClient, host: str
) -> AsyncIterator[None]:
    tunnels = AsyncioTaskSet()

    async def dial(data: bytes) -> TunnelOpenReply:
        tunnel = _SandboxTunnel(
            *await supervisor.connect_to_portal(
                bus.tenant, TunnelOpenRequest.model_validate_json(data)
            )
        )
        tunnels.start(tunnel.serve(bus))
        await tunnel.serving.wait()
        return TunnelOpenReply(link=tunnel.id)

    try:
        async with answering(bus, subjects.portal(bus.tenant, host), dial):
            yield
    finally:
        await stop(*tunnels)


class _SandboxTunnel:
    """One connection into a sandbox, which a gateway reads and writes through bus queries."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.id, self.serving = new_id(), asyncio.Event()
        self._reader, self._writer = reader, writer
        self._heard, self._closed = asyncio.Event(), False

    async def serve(self, bus: NatsConnection) -> None:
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

    async def _move(self, data: bytes) -> TunnelDataReply:
        request = TunnelDataRequest.model_validate_json(data)
        self._closed |= request.close
        self._heard.set()
        try:
            if request.send or request.close:
                self._writer.write(request.send)
                await self._writer.drain()
                return TunnelDataReply()
            piece = await asyncio.wait_for(self._reader.read(PIECE_BYTES), POLL_SECONDS)
        except TimeoutError:
            return TunnelDataReply()
        except ConnectionError:
            return TunnelDataReply(ended=True)
        return TunnelDataReply(data=piece, ended=not piece)
