"""The client backend that talks to a remote gateway over HTTP."""

from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any, TypeVar

from handrail._settings import Settings
from handrail._stack import keys, resuming
from handrail._stack.gateway import Gateway
from handrail_schemas.masking_query import KnownSecrets
from handrail_schemas.payloads import Created, Resume
from handrail_schemas.state import RESUMABLE, State

T = TypeVar("T")


@asynccontextmanager
async def open_outpost(settings: Settings, url: str) -> AsyncIterator["Outpost"]:
    async with aclosing(Gateway(url, keys.known_api_key(settings, url))) as gateway:
        yield Outpost(settings, gateway)


class Outpost:
    """Reaches conversations through a gateway.

    The services run elsewhere, so the methods that would start or manage them do nothing.
    """

    hosting = False

    def __init__(self, settings: Settings, gateway: Gateway) -> None:
        self.settings = settings
        self.conversations = self.depot = gateway

    async def guarded(self, work: Awaitable[T]) -> T:
        return await work

    async def known_secrets(self, given: Mapping[str, str]) -> KnownSecrets:
        return KnownSecrets(given, (await self.conversations.saved_fingerprints()).fingerprints)

    async def create(self, created: Created) -> str:
        """Create a conversation. The gateway's settings decide whatever the user has not set."""
        chosen = {name.removeprefix("model_") for name in self.settings.model_fields_set}
        chosen |= {"workspace", "upload", "repo", "branch", "unattended"}
        chosen |= {"registered"} if created.registered else set()
        return await self.conversations.create(
            created.model_dump(include=chosen, exclude_none=True)
        )

    async def resume(self, conversation: str, flags: dict[str, Any]) -> None:
        state = await self.conversations.load(conversation)
        if (change := resuming.changes(state, self.settings, flags)).model_fields_set:
            await self.conversations.post(conversation, change)
        if state.status in RESUMABLE:
            await self.conversations.post(conversation, Resume())

    async def staff(self, conversation: str) -> None:
        pass

    async def is_served(self, state: State) -> bool:
        return True

    async def missing_services(self, state: State) -> list[str]:
        return []

    async def is_orphan(self, state: State) -> bool:
        return False

    async def start_persister(self) -> None:
        pass

    async def prune(self) -> None:
        pass
