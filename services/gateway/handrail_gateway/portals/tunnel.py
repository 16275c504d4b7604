"""A connection into a sandbox, as a stream that an HTTP client can use."""

from contextlib import suppress
from typing import Any

import httpcore2 as httpcore

from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.queries import ask
from handrail_gateway.portals.tokens import PortalToken
from handrail_schemas import subjects
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.limits import PORTAL_LINK_SECONDS
from handrail_schemas.rpc.tunnels import (
    PIECE_BYTES,
    POLL_SECONDS,
    TunnelDataReply,
    TunnelDataRequest,
    TunnelOpenReply,
)


class SandboxTunnelStream(httpcore.AsyncNetworkStream):
    """A TCP stream carried over the bus. After an outage, it is unknown what was delivered."""

    def __init__(self, log: EventLog, id: str) -> None:
        self._bus, self._subject = log.connection, subjects.portal(log.tenant, id)
        self._unread, self._ended = b"", False

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        while not (self._unread or self._ended):
            moved = await self._move(TunnelDataRequest(), 2 * POLL_SECONDS)
            self._unread, self._ended = moved.data, moved.ended
        data, self._unread = self._unread[:max_bytes], self._unread[max_bytes:]
        return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for at in range(0, len(buffer), PIECE_BYTES):
            request = TunnelDataRequest(send=buffer[at : at + PIECE_BYTES])
            if (await self._move(request, PORTAL_LINK_SECONDS)).ended:
                raise httpcore.WriteError

    async def aclose(self) -> None:
        with suppress(ServiceUnavailableError):
            await self._bus.publish(
                self._subject,
                TunnelDataRequest(close=True).model_dump_json().encode(),
                self._bus.new_inbox(),
            )

    async def _move(self, request: TunnelDataRequest, seconds: float) -> TunnelDataReply:
        return await ask(self._bus, "runtime", self._subject, request, TunnelDataReply, seconds)


class SandboxTunnelConnector(httpcore.AsyncNetworkBackend):
    """Opens tunnels to the destination that a portal token names."""

    def __init__(self, log: EventLog, token: PortalToken) -> None:
        self._log, self._token = log, token

    async def connect_tcp(self, *_: Any, **__: Any) -> SandboxTunnelStream:
        """Ignores the address that it is given, because the token names the destination."""
        log, token = self._log, self._token
        subject = subjects.portal(log.tenant, token.host)
        return SandboxTunnelStream(
            log, (await ask(log.connection, "runtime", subject, token.dial, TunnelOpenReply)).link
        )
