"""Authenticates API keys. A route reaches a tenant's data only through its caller."""

import asyncio
import hmac
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import Depends
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import Scope

from handrail_bus.admin.api_keys import ApiKeyStore
from handrail_core.conversations import ConversationStore
from handrail_gateway.config import GatewayConfig, TenantContext
from handrail_gateway.http_errors import HttpRejection
from handrail_schemas.api.keys import ApiKeyMetadata, Role
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.formats.json_values import digest

CONFIGURED_KEY_ID = "HANDRAIL_API_KEY"
"""The id that stands for the key in the gateway's own settings."""
RECHECK_SECONDS = 1.0
PROTOCOL = "handrail"
_BEARER = "bearer."


def key_in(scope: Scope) -> str:
    """A browser cannot give a WebSocket a header, so it offers the key as a subprotocol, in hex."""
    scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
    for offer in scope.get("subprotocols", ()):
        if not scheme and offer.startswith(_BEARER):
            with suppress(ValueError):
                return bytes.fromhex(offer.removeprefix(_BEARER)).decode("latin-1")
    return key.strip() if scheme.lower() == "bearer" else ""


@dataclass(frozen=True)
class AuthenticatedCaller:
    """An authenticated API key, with its role and its tenant."""

    key_id: str
    role: Role
    tenant_name: str
    tenant: TenantContext

    def attribution(self, name: str) -> str:
        """Returns the `by` text for an event: the name claimed, and the key that was verified."""
        return f"{name[:150]} (key {self.key_id})".lstrip()

    def check_endpoint(self, settings: Mapping[str, Any]) -> None:
        """Raises HttpRejection if the settings name an endpoint that only an admin may name."""
        if self.role != "admin" and (what := self.tenant.unnamed_endpoint(settings)):
            raise HttpRejection(
                403,
                f"Only an admin key may name {what}. Leave it out, or ask the operator to add it "
                "to HANDRAIL_MODEL_ENDPOINTS on the gateway and the agent service.",
            )


class Authenticator:
    """Finds the caller for an API key, and rejects unknown, expired and disabled keys."""

    def __init__(self, config: GatewayConfig, key_store: ApiKeyStore) -> None:
        self._config = config
        self._key_store = key_store
        self._configured = digest(config.api_key.encode())

    async def identify(self, key: str) -> AuthenticatedCaller:
        """Returns the key's caller, or raises HttpRejection."""
        # Comparing digests keeps the timing from revealing even the key's length.
        if hmac.compare_digest(digest(key.encode("latin-1")), self._configured):
            return await self.by_id(CONFIGURED_KEY_ID)
        return await self._holder(self._key_store.identify(key))

    async def by_id(self, id: str) -> AuthenticatedCaller:
        """Looks up a caller who has already presented the key with this id."""
        if id == CONFIGURED_KEY_ID:
            return self._caller(id, "admin", self._config.api_key_tenant)
        return await self._holder(self._key_store.find(id))

    async def until_refused(self, caller: AuthenticatedCaller) -> HttpRejection:
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            try:
                await self.by_id(caller.key_id)
            except HttpRejection as refusal:
                return refusal

    async def _holder(self, found: Awaitable[ApiKeyMetadata | None]) -> AuthenticatedCaller:
        try:
            info = await found
        except ServiceUnavailableError:
            # The error describes the bus, which an unauthenticated caller should not learn about.
            raise HttpRejection(
                503, "The gateway cannot check keys now. Try again shortly."
            ) from None
        if info is None:
            advice = "Send `Authorization: Bearer KEY`."
            raise HttpRejection(401, f"The key is wrong, revoked or missing. {advice}")
        if info.expired(datetime.now(UTC)):
            raise HttpRejection(401, "The key has expired. Ask an admin for a new one.")
        if not info.enabled:
            raise HttpRejection(
                401,
                "The key came from a backup, and is off. "
                f"Ask an admin to run `handrail keys enable {info.id}`.",
                reason="key_disabled",
            )
        return self._caller(info.id, info.role, info.tenant)

    def _caller(self, id: str, role: Role, tenant: str) -> AuthenticatedCaller:
        if tenant not in self._config.tenants:
            raise HttpRejection(
                403,
                f"The key is for the tenant {tenant}, which this gateway does not serve. "
                "Add it to HANDRAIL_TENANTS on every service.",
            )
        return AuthenticatedCaller(id, role, tenant, self._config.tenants[tenant])


async def _caller(request: HTTPConnection) -> AuthenticatedCaller:
    caller: AuthenticatedCaller = request.scope["caller"]
    return caller


async def _conversations(request: HTTPConnection) -> ConversationStore:
    return (await _caller(request)).tenant.conversations


CurrentCaller = Annotated[AuthenticatedCaller, Depends(_caller)]
CallerConversations = Annotated[ConversationStore, Depends(_conversations)]
