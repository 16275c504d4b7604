"""Forwards HTTP and WebSocket requests to a sandbox, whose responses are not trusted."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import httpcore2 as httpcore
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from handrail_bus.log.event_log import EventLog
from handrail_common.tasks import AsyncioTaskSet, first_completed
from handrail_gateway.http_errors import HttpRejection
from handrail_gateway.portals import sockets
from handrail_gateway.portals.tokens import PortalToken
from handrail_gateway.portals.tunnel import SandboxTunnelConnector
from handrail_schemas.errors import ServiceUnavailableError

COOKIE = "handrail_pass"
CONNECTIONS = 32
# A tunnel cannot tell that its server has disconnected, and some servers do after two seconds.
KEEP_ALIVE_SECONDS = 1.0

Header = tuple[bytes, bytes]
_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
_GATEWAY_ONLY = {b"date", b"alt-svc", b"clear-site-data", b"strict-transport-security"}
_GATEWAY_ONLY |= {
    b"x-accel-redirect"
}  # an nginx in front would obey it, even to an internal location
_ADDED = [(b"content-security-policy", b"frame-ancestors 'self'")]
_BROKEN = (httpcore.NetworkError, httpcore.ProtocolError, sockets.WebSocketHandshakeError)


@dataclass
class _SandboxPortalProxyConnectionPool:
    """A connection pool, with the number of requests that are keeping it open."""

    connections: httpcore.AsyncConnectionPool
    users: int = 0


class PortalProxy:
    """A reverse proxy into sandboxes, with one connection pool for each portal token."""

    def __init__(self) -> None:
        self._pools: dict[PortalToken, _SandboxPortalProxyConnectionPool] = {}
        self._closing = AsyncioTaskSet()

    async def serve(
        self, log: EventLog, token: PortalToken, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Forwards one request. It may raise HttpRejection even after the response has begun."""
        target = scope["raw_path"] + (
            b"?" + scope["query_string"] if scope["query_string"] else b""
        )
        headers = _request_headers(scope["headers"])
        try:
            if scope["type"] == "websocket":
                tunnel = await SandboxTunnelConnector(log, token).connect_tcp()
                await sockets.relay(tunnel, target, headers, scope, receive, send)
            else:
                async with self._pool(log, token) as pool:
                    await _exchange(pool, target, headers, Request(scope, receive), send)
        except (ServiceUnavailableError, *_BROKEN) as error:
            name = token.dial.destination.name
            message = isinstance(error, ServiceUnavailableError) and str(error)
            raise HttpRejection(502, message or f"No proper answer came from {name}.") from None

    @asynccontextmanager
    async def _pool(
        self, log: EventLog, token: PortalToken
    ) -> AsyncIterator[httpcore.AsyncConnectionPool]:
        async def leave() -> None:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            pool.users -= 1
            if not pool.users:
                await self._pools.pop(token).connections.aclose()

        if token not in self._pools:
            connections = httpcore.AsyncConnectionPool(
                max_connections=CONNECTIONS,
                keepalive_expiry=KEEP_ALIVE_SECONDS,
                network_backend=SandboxTunnelConnector(log, token),
            )
            self._pools[token] = _SandboxPortalProxyConnectionPool(connections)
        pool = self._pools[token]
        pool.users += 1
        try:
            yield pool.connections
        finally:
            self._closing.start(leave())


async def _exchange(
    pool: httpcore.AsyncConnectionPool,
    target: bytes,
    headers: list[Header],
    request: Request,
    send: Send,
) -> None:
    uploaded = asyncio.Event()

    async def body() -> AsyncIterator[bytes]:
        try:
            async for piece in request.stream():
                yield piece
        finally:
            uploaded.set()

    async def pass_on() -> None:
        url = httpcore.URL(scheme=b"http", host=b"sandbox", target=target)
        is_chunked = "transfer-encoding" in request.headers
        chunked = [(b"transfer-encoding", b"chunked")] if is_chunked else []
        api_request = httpcore.Request(
            request.method, url, headers=headers + chunked, content=body()
        )
        response = await pool.handle_async_request(api_request)
        try:
            outward = _response_headers(response.headers)
            await send(
                {"type": "http.response.start", "status": response.status, "headers": outward}
            )
            async for piece in response.aiter_stream():
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        finally:
            await response.aclose()
        await send({"type": "http.response.body"})

    async def hung_up() -> None:
        await uploaded.wait()
        while (await request.receive())["type"] != "http.disconnect":
            pass

    with suppress(ClientDisconnect):
        await first_completed(pass_on(), hung_up())


def _request_headers(headers: Iterable[Header]) -> list[Header]:
    kept = []
    for name, value in headers:
        if name == b"cookie":
            value = b"; ".join(each.strip() for each in value.split(b";") if not _is_ours(each))
        if name not in (*_HOP_BY_HOP, b"expect") and (value or name != b"cookie"):
            kept.append((name, value))
    return kept


def _response_headers(headers: Iterable[Header]) -> list[Header]:
    lowered = ((name.lower(), value) for name, value in headers)
    return _ADDED + [
        (name, value)
        for name, value in lowered
        if name not in _HOP_BY_HOP | _GATEWAY_ONLY
        and not (name == b"set-cookie" and _is_ours(value))
    ]


def _is_ours(cookie: bytes) -> bool:
    return cookie.partition(b"=")[0].strip() == COOKIE.encode()
