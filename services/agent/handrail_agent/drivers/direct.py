"""One streamed POST to an OpenAI-compatible endpoint, and nothing else to load."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from pydantic_core import to_json

from handrail_agent.drivers.chunks import Assembly, error_text
from handrail_agent.drivers.interface import (
    ModelError,
    OnText,
    Reply,
    Request,
    broken,
    rejected,
    unreachable,
)
from handrail_agent.endpoint import Endpoint
from handrail_agent.profiles import Traits
from handrail_schemas.limits import EVENT_BYTES, MODEL_SILENCE_SECONDS

CONNECT_SECONDS = 10
STREAM_BYTES = 16 * EVENT_BYTES  # framing is most of a stream


class DirectDriver:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self._without_usage: set[str] = set()
        """Servers that refuse to be asked for token counts."""

    async def complete(self, endpoint: Endpoint, request: Request, on_text: OnText) -> Reply:
        try:
            return await self._post(endpoint, request, on_text)
        except ModelError as error:
            if "stream_options" not in error.cause or endpoint.where in self._without_usage:
                raise
        self._without_usage.add(endpoint.where)
        return await self._post(endpoint, request, on_text)

    async def _post(self, endpoint: Endpoint, request: Request, on_text: OnText) -> Reply:
        body: dict[str, Any] = {
            "model": endpoint.model.removeprefix("openai/"),
            "messages": request.messages,
            **({"tools": request.tools} if request.tools else {}),
            "stream": True,
        }
        if endpoint.where not in self._without_usage:
            body["stream_options"] = {"include_usage": True}
        headers = {"Content-Type": "application/json"}
        if endpoint.api_key:
            headers["Authorization"] = f"Bearer {endpoint.api_key}"
        url, proxy = _route(endpoint.base_url or "")
        assembly = Assembly()
        try:
            # No redirects: the key and the prompt go to this endpoint only.
            async with self._client().post(
                url, data=to_json(body), headers=headers, proxy=proxy, allow_redirects=False
            ) as response:
                if response.status != 200:
                    detail = await _error_detail(response)
                    raise rejected(
                        endpoint, response.status, detail, response.headers.get("Retry-After")
                    )
                if response.content_type == "text/html":
                    raise rejected(endpoint, 200, "it answers with a web page", None)
                async with aclosing(_chunks(response)) as chunks:
                    async for chunk in chunks:
                        if chunk is None:  # some servers never give a reason
                            assembly.finish_reason = assembly.finish_reason or "stop"
                        elif text := assembly.add(chunk):
                            await on_text(text)
        except aiohttp.ClientPayloadError:
            raise broken(endpoint, "the stream was cut short") from None
        except (aiohttp.ClientError, OSError) as error:
            raise unreachable(endpoint, _why(error)) from None
        except (ValueError, RecursionError) as error:
            raise broken(endpoint, str(error)) from None
        if assembly.finish_reason is None:
            raise broken(endpoint, "the stream was cut short")
        return assembly.reply()

    async def describe(self, endpoint: Endpoint) -> Traits:
        return Traits()

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _client(self) -> aiohttp.ClientSession:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(
                sock_connect=CONNECT_SECONDS, sock_read=MODEL_SILENCE_SECONDS
            ),
        )
        return self._session


@lru_cache(maxsize=64)
def _route(base_url: str) -> tuple[str, str | None]:
    """The URL to post to, and the proxy that the environment names for it."""
    url = urlsplit(base_url)
    path = url.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
    direct = url.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.hostname or "")
    return url._replace(path=path).geturl(), None if direct else getproxies().get(url.scheme)


async def _chunks(response: aiohttp.ClientResponse) -> AsyncGenerator[Any]:
    """The JSON of each server-sent event, then None for [DONE]; or that of an unstreamed body."""
    streamed = response.content_type != "application/json"
    buffer, size = bytearray(), 0
    async for data in response.content.iter_any():
        buffer += data
        size += len(data)
        if size > STREAM_BYTES or len(buffer) > EVENT_BYTES:
            raise ValueError("it is too long")
        if streamed and b"\n" in data:
            *lines, buffer = buffer.split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and (text := line[5:].strip()):
                    yield None if text == b"[DONE]" else json.loads(text)
    if not streamed:
        yield json.loads(buffer)


async def _error_detail(response: aiohttp.ClientResponse) -> str:
    text = (await response.content.read(16_384)).decode(errors="replace")
    with suppress(ValueError, RecursionError):
        return error_text(json.loads(text))
    return text


def _why(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error
        return "connection refused" if isinstance(cause, ConnectionRefusedError) else str(cause)
    return str(error) or type(error).__name__
