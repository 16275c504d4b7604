"""The routes for a tenant's saved secrets. No route returns a secret's value."""

from collections.abc import Sequence

from fastapi import APIRouter

from handrail_bus.saved_secrets import SavedSecrets
from handrail_gateway.bodies import SecretValue
from handrail_gateway.callers import Theirs, Who
from handrail_gateway.roles import needs
from handrail_schemas.access import SavedSecret
from handrail_schemas.masking_query import Fingerprints
from handrail_schemas.payloads import SecretName


def add_secret_routes(router: APIRouter) -> None:
    @router.get("/secrets")
    @needs("operate")
    async def list_saved_secrets(conversations: Theirs) -> Sequence[SavedSecret]:
        """List the secrets that a new conversation may name in `saved_secrets`."""
        return await SavedSecrets(conversations).list()

    @router.get("/secret-fingerprints")
    @needs("operate")
    async def get_secret_fingerprints(caller: Who) -> Fingerprints:
        """Get the fingerprints with which a client keeps saved secrets out of its uploads."""
        return await caller.tenant.saved_fingerprints.current()

    @router.put("/secrets/{name}", status_code=204)
    @needs("admin")
    async def save_secret(caller: Who, name: SecretName, body: SecretValue) -> None:
        """Save a secret. Conversations that already have it keep their old value."""
        await SavedSecrets(caller.tenant.conversations).save(name, body.value, caller.key_id)
        await caller.tenant.saved_fingerprints.refresh()

    @router.delete("/secrets/{name}", status_code=204)
    @needs("admin")
    async def delete_saved_secret(caller: Who, name: SecretName) -> None:
        await SavedSecrets(caller.tenant.conversations).forget(name)
        await caller.tenant.saved_fingerprints.refresh()
