"""Opens the backend that the settings ask for: a gateway over HTTP, or else NATS."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from handrail._backends.nats_backend import open_nats_backend
from handrail._settings import Settings
from handrail_core.api import ConversationBackend
from handrail_core.changes.recovery import recover


class ConversationBackendWithSettings(ConversationBackend, Protocol):
    """A backend, with all of the user's settings that it was opened with."""

    @property
    def settings(self) -> Settings: ...


@asynccontextmanager
async def open_backend(settings: Settings) -> AsyncIterator[ConversationBackendWithSettings]:
    await recover(settings.home)
    if settings.url:
        from handrail._backends.http_backend import open_http_backend

        async with open_http_backend(settings, settings.url) as http_backend:
            yield http_backend
    else:
        async with open_nats_backend(settings) as nats_backend:
            yield nats_backend
