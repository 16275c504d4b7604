"""The driver for OpenAI-compatible endpoints, which avoids the cost of importing LiteLLM."""

import json
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from pydantic_core import to_json

from handrail_agent.models.drivers.claude import with_cache_marks
from handrail_agent.models.drivers.interface import (
    CompletionRequest,
    ModelError,
    ModelReply,
    OnText,
    rejected,
    too_long,
    unreachable,
    unusable_reply,
)
from handrail_agent.models.drivers.options import options, purpose_header
from handrail_agent.models.drivers.reply_assembler import (
    ModelProviderStreamError,
    ModelReplyTooLongError,
    ReplyAssembler,
    error_text,
)
from handrail_agent.models.drivers.sse import DONE, SseParser
from handrail_agent.models.drivers.unsupported_requests import classify_error
from handrail_agent.models.endpoint import ModelEndpoint
from handrail_schemas.config.profiles import ModelTraits
from handrail_schemas.limits import EVENT_BYTES, MODEL_SILENCE_SECONDS, MODEL_STREAM_BYTES

CONNECT_SECONDS = 10
ERROR_BYTES = 16_384

# Parameters that this driver adds by itself, and the error text of a server that rejects each.
_REJECTED_PARAMETER_PATTERNS = {
    "stream_options": re.compile("stream_options"),
    "max_tokens": re.compile(r"(?i)use \W?max_completion_tokens"),
}


class ChatCompletionsDriver:
    """Calls a Chat Completions endpoint with one streamed POST."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self._refused: set[tuple[str, str, str]] = set()
        """The server, model and name of each parameter that has been rejected."""

    async def complete(
        self, endpoint: ModelEndpoint, request: CompletionRequest, on_text: OnText
    ) -> ModelReply:
        while True:
            data = _encoded(body := self._body(endpoint, request), request)
            try:
                return await self._post(endpoint, data, purpose_header(request), on_text)
            except ModelError as error:
                refused = [
                    n
                    for n, o in _REJECTED_PARAMETER_PATTERNS.items()
                    if n in body and o.search(error.cause)
                ]
                if not refused:
                    raise
                self._refused.add((endpoint.where, endpoint.model, refused[0]))

    def _body(self, endpoint: ModelEndpoint, request: CompletionRequest) -> dict[str, Any]:
        messages, where = request.messages, endpoint.where
        if request.cache_key and "claude" in endpoint.model and "//openrouter.ai/" in where:
            messages = with_cache_marks(messages, in_parts=True)
        body: dict[str, Any] = {
            "model": endpoint.model.removeprefix("openai/"),
            "messages": messages,
            **({"tools": request.tools} if request.tools else {}),
            **options(endpoint, request),
            "stream": True,
        }
        if (where, endpoint.model, "stream_options") not in self._refused:
            body["stream_options"] = {"include_usage": True}
        if (where, endpoint.model, "max_tokens") in self._refused and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        return body

    async def _post(
        self, endpoint: ModelEndpoint, data: bytes, headers: dict[str, str], on_text: OnText
    ) -> ModelReply:
        headers["Content-Type"] = "application/json"
        if endpoint.api_key:
            headers["Authorization"] = f"Bearer {endpoint.api_key}"
        url, proxy = _route(endpoint.base_url or "")
        assembler = ReplyAssembler()
        try:
            # No redirects: the key and the prompt go to this endpoint only.
            async with self._client().post(
                url, data=data, headers=headers, proxy=proxy, allow_redirects=False
            ) as response:
                if response.status != 200:
                    raise await _error_from_response(endpoint, response)
                if response.content_type == "text/html":
                    raise rejected(endpoint, 200, "it answers with a web page", None)
                async with aclosing(_chunks(response)) as chunks:
                    async for chunk in chunks:
                        if chunk is DONE:  # some servers never give a reason
                            assembler.finish_reason = assembler.finish_reason or "stop"
                        elif text := assembler.add(chunk):
                            await on_text(text)
        except aiohttp.ClientPayloadError:
            raise unusable_reply(endpoint, "the stream was cut short") from None
        except (aiohttp.ClientError, OSError) as error:
            raise unreachable(endpoint, _describe_failure(error)) from None
        except ModelReplyTooLongError:
            raise too_long(endpoint) from None
        except ModelProviderStreamError as error:
            raise classify_error(unusable_reply(endpoint, str(error)), str(error.body)) from None
        except (ValueError, RecursionError) as error:
            raise unusable_reply(endpoint, str(error)) from None
        if assembler.finish_reason is None:
            raise unusable_reply(endpoint, "the stream was cut short")
        return assembler.reply(endpoint.traits)

    async def describe(self, endpoint: ModelEndpoint) -> ModelTraits:
        return ModelTraits()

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


def _encoded(body: dict[str, Any], request: CompletionRequest) -> bytes:
    if request.encoded is None or body["messages"] is not request.messages:
        return to_json(body)
    return b'{"messages":%s,%s' % (request.encoded, to_json(body, exclude={"messages"})[1:])


@lru_cache(maxsize=64)
def _route(base_url: str) -> tuple[str, str | None]:
    """The URL to post to, and the proxy that the environment names for it."""
    url = urlsplit(base_url)
    path = url.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
    direct = url.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.hostname or "")
    proxy = None if direct else getproxies().get(url.scheme)
    if proxy and "://" not in proxy:  # curl takes this form, and aiohttp's error would quote it
        proxy = f"http://{proxy}"
    return url._replace(path=path).geturl(), proxy


async def _chunks(response: aiohttp.ClientResponse) -> AsyncGenerator[Any]:
    """The JSON of each server-sent event, or that of an unstreamed body."""
    events, whole, size = SseParser(), bytearray(), 0
    streamed = None
    async for data in response.content.iter_any():
        size += len(data)
        if size > (MODEL_STREAM_BYTES if streamed else EVENT_BYTES):
            raise ModelReplyTooLongError
        if streamed is None and data.strip():  # the content type is too often wrong to go by
            streamed = not data.lstrip().startswith(b"{")
        if streamed:
            for chunk in events.feed(data):
                yield chunk
        else:
            whole += data
    for chunk in [json.loads(whole), DONE] if whole.strip() else events.end():
        yield chunk


async def _error_from_response(
    endpoint: ModelEndpoint, response: aiohttp.ClientResponse
) -> ModelError:
    body = b""
    while len(body) < ERROR_BYTES and (data := await response.content.read(ERROR_BYTES)):
        body += data
    detail = error_body = body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        parsed = json.loads(error_body)
        detail, error_body = error_text(parsed), str(parsed)
    error = rejected(endpoint, response.status, detail, response.headers.get("Retry-After"))
    return classify_error(error, error_body, response.status)


def _describe_failure(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error
        return "connection refused" if isinstance(cause, ConnectionRefusedError) else str(cause)
    return str(error) or type(error).__name__
