"""The transport for an MCP server that is a URL.

Each request needs the same permission that the sandbox would need. It goes to the exact address
that was checked, and ignores any proxy in this process's environment. The `mcp` package follows no
redirect to another origin.
"""

import asyncio
import json
import re
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client

from handrail_runtime.supervisor.context import ToolContext
from handrail_runtime.supervisor.mcp.errors import McpServerError
from handrail_runtime.supervisor.network.proxy import CONNECT_SECONDS, ProxyConnectionRefusedError
from handrail_schemas import limits
from handrail_schemas.errors import one_line
from handrail_schemas.events.payloads import McpServerDefinition

_PORTS = {"http": 80, "https": 443}
_ADVICE = {
    401: " (give it a secret in its headers: Handrail does not log in through a browser)",
    405: " (give its URL for streamable HTTP)",
}


class McpHttpTransport(httpx2.AsyncBaseTransport):
    """Sends MCP requests over HTTP, to addresses that the sandbox's proxy has allowed."""

    ended = False
    stderr_tail = ""

    def __init__(self, context: ToolContext, server: McpServerDefinition) -> None:
        self.start_seconds = limits.MCP_REMOTE_START_SECONDS
        self.problem = ""
        self.unsent = False
        """True if the latest request was not sent, or was rejected without being run."""
        self._context, self._server = context, server
        self._inner: httpx2.AsyncHTTPTransport | None = None

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        server = self._server
        if not re.match(r"(?i)https?://[^\s/@]+(/|\?|$)", server.url):
            raise McpServerError(
                "has a url that does not start with http:// or https:// and a host"
            )
        for name, value in server.headers.items():
            if not re.fullmatch(r"[\t -~]*", value):
                raise McpServerError(
                    f"has a line break, or what is not ASCII, in its header {name}"
                )
        trust = await asyncio.to_thread(ssl.create_default_context)
        self._inner = httpx2.AsyncHTTPTransport(verify=trust, trust_env=False)
        headers = {name: value.strip() for name, value in server.headers.items()}
        timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
        async with (
            self._inner,
            httpx2.AsyncClient(
                transport=self, headers=headers, timeout=timeout, trust_env=False
            ) as client,
            streamable_http_client(
                server.url,
                http_client=client,
                max_sse_event_size=limits.EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def is_active(self) -> bool:
        return True

    async def close(self) -> None:
        pass

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        # Only requests count. The server's own event stream, our notifications and our answers do
        # not.
        sent = json.loads(await request.aread()) if request.method == "POST" else {}
        message = "method" in sent and "id" in sent
        if message:
            self.problem, self.unsent = "", False
        response = await self._send(request, message)
        status = response.status_code
        if message and status >= 400:
            self.problem = f"answered HTTP {status}{_ADVICE.get(status, '')}"
            self.unsent = status < 500
        if response.headers.get("Content-Encoding", "identity").lower() != "identity":
            await response.aclose()
            raise self._failure(message, "sent a compressed answer unasked")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        too_much = f"sent a message of over {limits.EVENT_BYTES // limits.MIB} MiB"
        response.stream = _SizeLimitedStream(
            response.stream, lambda: self._failure(message, too_much)
        )
        return response

    async def _send(self, request: httpx2.Request, message: bool) -> httpx2.Response:
        assert self._inner
        url, cause = request.url, ""
        host, port = url.raw_host.decode().rstrip("."), url.port or _PORTS[url.scheme]
        headers = request.headers.copy()
        headers["Host"], headers["Accept-Encoding"] = url.netloc.decode(), "identity"
        try:
            if not re.fullmatch(r"[a-z0-9_.:-]{1,253}", host) or not 0 < port < 65536:
                raise ProxyConnectionRefusedError(
                    "400 Bad request", "its url has no valid host and port."
                )
            addresses = await self._context.proxy.addresses_for((host, port))
        except ProxyConnectionRefusedError as refusal:
            advice = ""
            if refusal.unlisted:
                advice = f". Allow it with --allow-host {host}:{port}"
            why = f"may not be reached: {refusal.why.rstrip('.')}{advice}"
            raise self._failure(message, why, unsent=True) from None
        for address in addresses:
            direct = httpx2.Request(
                request.method,
                url.copy_with(host=address),
                headers=headers,
                stream=request.stream,
                extensions={**request.extensions, "sni_hostname": host},
            )
            try:
                return await self._inner.handle_async_request(direct)
            except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                cause = one_line(str(error))
        why = f"cannot be reached at {host}: {cause or 'no answer'}"
        raise self._failure(message, why, unsent=True)

    def _failure(self, message: bool, problem: str, unsent: bool = False) -> Exception:
        if message:
            self.problem, self.unsent = problem, unsent
        return httpx2.ReadError(problem)


class _SizeLimitedStream(httpx2.AsyncByteStream):
    """A response stream that fails once it exceeds the size limit of an event."""

    def __init__(self, inner: httpx2.AsyncByteStream, too_much: Callable[[], Exception]) -> None:
        self._inner, self._too_much = inner, too_much

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self._inner:
            if (size := size + len(piece)) > limits.EVENT_BYTES:
                raise self._too_much()
            yield piece

    async def aclose(self) -> None:
        await self._inner.aclose()
