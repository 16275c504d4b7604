"""Applies Handrail's rules to the HTTP requests that LiteLLM makes for one model call.

LiteLLM follows redirects with the key in a header that httpx does not remove, falls back on keys
that it finds in the environment, and reads responses of any size. It has no setting for these,
and builds its HTTP clients in many places. All of them use the `send` method of httpx
or of httpx2, so that method is wrapped. The wrapper does nothing outside `guarded`, so the other
requests of a program that embeds Handrail are not affected.
"""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any

import httpx
import httpx2

from handrail_agent.models import provider_environment
from handrail_agent.models.drivers.reply_assembler import ModelReplyTooLongError
from handrail_schemas.limits import EVENT_BYTES, MODEL_STREAM_BYTES

_CREDENTIAL_HEADER = re.compile("auth|key|token|secret|cookie")
_FALLBACK_VARIABLES = {
    "OPENAI_API_KEY": "openai",
    "ANTHROPIC_API_KEY": "anthropic",
    "ANTHROPIC_AUTH_TOKEN": "anthropic",
}
"""LiteLLM sends these to other providers that speak the same format and have no key set."""


@dataclass
class LiteLLMCredentialGuard:
    """Decides which credentials one LiteLLM call may send, and records how its requests ended."""

    provider: str
    key: str | None
    """The key that LiteLLM was given for this call."""
    trusted: bool
    """Whether the provider's credentials in the environment are meant for this endpoint."""
    overflowed: bool = False
    """Set when a response was too long, because LiteLLM rewrites the exception."""
    refusal: int | None = None
    """The status of the latest response if that was no success. LiteLLM often loses it."""

    def remove_foreign_credentials(self, request: httpx.Request) -> None:
        foreign = self._foreign_values()
        for name, value in list(request.headers.items()):
            if not _CREDENTIAL_HEADER.search(name) or (self.key and self.key in value):
                continue
            if not self.trusted or any(each in value for each in foreign):
                del request.headers[name]

    def _foreign_values(self) -> set[str]:
        """Other providers' keys, unless one of this provider's variables has the same value."""
        provider = self.provider.removeprefix("text-completion-")
        own, foreign = set[str](), set[str]()
        for name, value in provider_environment.credentials().items():
            is_own = _FALLBACK_VARIABLES.get(name) in (None, provider)
            (own if is_own else foreign).add(value)
        return foreign - own


_guard: ContextVar[LiteLLMCredentialGuard | None] = ContextVar("handrail_model_call", default=None)


@contextmanager
def guarded(guard: LiteLLMCredentialGuard) -> Iterator[None]:
    token = _guard.set(guard)
    try:
        yield
    finally:
        _guard.reset(token)


def install() -> None:
    """Call this once, before LiteLLM's first request."""
    for library in (httpx, httpx2):
        _wrap_send(library.AsyncClient)
        _wrap_blocking_send(library.Client)


def _wrap_blocking_send(client_class: Any) -> None:
    """LiteLLM asks some servers about their models with a blocking client."""
    original = client_class.send

    @wraps(original)
    def send(client: Any, request: Any, **options: Any) -> Any:
        if guard := _guard.get():
            guard.remove_foreign_credentials(request)
            options["follow_redirects"] = False
        return original(client, request, **options)

    client_class.send = send


def _wrap_send(client_class: Any) -> None:
    original = client_class.send

    @wraps(original)
    async def send(client: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
        if (guard := _guard.get()) is None:
            return await original(client, request, stream=stream, **options)
        guard.remove_foreign_credentials(request)
        options["follow_redirects"] = False
        response = await original(client, request, stream=True, **options)
        guard.refusal = None if response.is_success else response.status_code
        streamed = stream and response.is_success
        response.stream = _SizeLimitedReplyStream(response.stream, guard, streamed)
        if not stream:
            await response.aread()
        return response

    client_class.send = send


class _SizeLimitedReplyStream(httpx.AsyncByteStream, httpx2.AsyncByteStream):
    """A response body that raises an error once it, or one of its lines, is over the limit."""

    def __init__(
        self, stream: httpx.AsyncByteStream, guard: LiteLLMCredentialGuard, streamed: bool
    ) -> None:
        self._stream, self._guard = stream, guard
        self._limit = MODEL_STREAM_BYTES if streamed else EVENT_BYTES

    async def __aiter__(self) -> AsyncIterator[bytes]:
        total = line = 0
        async for data in self._stream:
            total += len(data)
            line = 0 if b"\n" in data else line + len(data)
            if total > self._limit or line > EVENT_BYTES:
                self._guard.overflowed = True
                await self.aclose()
                raise ModelReplyTooLongError
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()
