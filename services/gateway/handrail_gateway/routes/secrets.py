"""The routes for a tenant's saved secrets. No route returns a secret's value."""

from collections.abc import Sequence

from fastapi import APIRouter

from handrail_core.secrets.saved_secrets import SavedSecretStore
from handrail_gateway.auth.callers import CallerConversations, CurrentCaller
from handrail_gateway.auth.roles import requires_role
from handrail_gateway.bodies import StoreSecretRequest
from handrail_schemas.api.keys import SavedSecretMetadata
from handrail_schemas.events.payloads import SecretName
from handrail_schemas.rpc.secret_masks import SecretFingerprintList


def add_secret_routes(router: APIRouter) -> None:
    @router.get("/secrets")
    @requires_role("operate")
    async def list_saved_secrets(
        conversations: CallerConversations,
    ) -> Sequence[SavedSecretMetadata]:
        """List the secrets that a new conversation may name in `saved_secrets`."""
        return await SavedSecretStore(conversations).list()

    @router.get("/secret-fingerprints")
    @requires_role("operate")
    async def get_secret_fingerprints(caller: CurrentCaller) -> SecretFingerprintList:
        """Get the fingerprints with which a client keeps saved secrets out of its uploads."""
        return await caller.tenant.saved_fingerprints.current()

    @router.put("/secrets/{name}", status_code=204)
    @requires_role("admin")
    async def save_secret(
        caller: CurrentCaller, name: SecretName, body: StoreSecretRequest
    ) -> None:
        """Save a secret. Conversations that already have it keep their old value."""
        await SavedSecretStore(caller.tenant.conversations).save(name, body.value, caller.key_id)
        await caller.tenant.saved_fingerprints.refresh()

    @router.delete("/secrets/{name}", status_code=204)
    @requires_role("admin")
    async def delete_saved_secret(caller: CurrentCaller, name: SecretName) -> None:
        await SavedSecretStore(caller.tenant.conversations).forget(name)
        await caller.tenant.saved_fingerprints.refresh()
