"""The client backend that talks to a remote gateway over HTTP."""

from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import TypeVar

from handrail._backends.gateway_client import GatewayClient
from handrail._launch.storage import keys
from handrail._settings import Settings
from handrail_schemas.events.payloads import (
    ConversationCreatedPayload,
    ConversationDeletedPayload,
    RewindRequestPayload,
)
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.rpc.rewinds import RewindFileChangesPreview
from handrail_schemas.rpc.secret_masks import SecretsToExcludeFromUpload

T = TypeVar("T")


@asynccontextmanager
async def open_http_backend(settings: Settings, url: str) -> AsyncIterator["HttpBackend"]:
    async with aclosing(GatewayClient(url, keys.known_api_key(settings, url))) as gateway:
        yield HttpBackend(settings, gateway)


class HttpBackend:
    """Reaches conversations through a gateway.

    The services run elsewhere, so the methods that would start or manage them do nothing.
    """

    runs_workers = False

    def __init__(self, settings: Settings, gateway: GatewayClient) -> None:
        self.settings = settings
        self.conversations = self.exporter = gateway

    async def with_watchdog(self, work: Awaitable[T]) -> T:
        return await work

    async def known_secrets(self, given: Mapping[str, str]) -> SecretsToExcludeFromUpload:
        return SecretsToExcludeFromUpload(
            given, (await self.conversations.saved_fingerprints()).fingerprints
        )

    async def create(self, created: ConversationCreatedPayload, secrets: Mapping[str, str]) -> str:
        """Create a conversation. The gateway's settings decide whatever the user has not set."""
        chosen = {name.removeprefix("model_") for name in self.settings.model_fields_set}
        chosen |= {"workspace", "upload", "repo", "branch", "unattended"}
        chosen |= {"registered"} if created.registered else set()
        return await self.conversations.create(created, only=chosen, secrets=secrets)

    async def adopt(self, state: ConversationState) -> None:
        pass

    async def ensure_workers(self, conversation: str) -> None:
        pass

    async def is_served(self, state: ConversationState) -> bool:
        return True

    async def missing_services(self, state: ConversationState) -> list[str]:
        return []

    async def is_orphan(self, state: ConversationState) -> bool:
        return False

    async def interrupt_orphan(self, state: ConversationState) -> None:
        pass

    async def preview_rewind(
        self, state: ConversationState, rewind: RewindRequestPayload
    ) -> RewindFileChangesPreview:
        body = {"at": rewind.to} | rewind.model_dump(exclude={"to"})
        path = f"/conversations/{state.id}/rewind-previews"
        answer = await self.conversations.call("POST", path, retry_seconds=0, json=body)
        return RewindFileChangesPreview.model_validate(answer)

    async def start_persister(self) -> None:
        pass

    async def delete(
        self, conversation: str, deletion: ConversationDeletedPayload
    ) -> Sequence[str]:
        return await self.conversations.delete(conversation, deletion)

    async def prune(self) -> None:
        pass
