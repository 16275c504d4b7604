"""The routes by which an admin manages its own tenant's keys."""

from fastapi import APIRouter

from handrail_bus.admin.api_keys import ApiKeyStore
from handrail_common.logger import logger
from handrail_gateway.auth.callers import CurrentCaller
from handrail_gateway.auth.roles import requires_role
from handrail_schemas.api.keys import (
    ApiKeyListResponse,
    ApiKeyMetadata,
    CreateApiKeyRequest,
    IssuedKey,
)


def add_key_routes(router: APIRouter, key_store: ApiKeyStore) -> None:
    @router.post("/keys", status_code=201)
    @requires_role("admin")
    async def create_key(caller: CurrentCaller, body: CreateApiKeyRequest) -> IssuedKey:
        """Create an API key. Only this response contains the key itself."""
        issued = await key_store.create(caller.tenant_name, body, caller.key_id)
        logger.info(
            "made a key", tenant=issued.tenant, id=issued.id, role=issued.role, by=caller.key_id
        )
        return issued

    @router.get("/keys")
    @requires_role("admin")
    async def list_keys(caller: CurrentCaller) -> ApiKeyListResponse:
        """List the keys that are not revoked, oldest first."""
        return ApiKeyListResponse(keys=await key_store.list(caller.tenant_name))

    @router.put("/keys/{key_id}/enabled")
    @requires_role("admin")
    async def enable_key(caller: CurrentCaller, key_id: str) -> ApiKeyMetadata:
        """Turn on a key that came from a backup. Check first that it was not revoked since."""
        enabled = await key_store.enable(caller.tenant_name, key_id)
        logger.info("turned on a key", tenant=caller.tenant_name, id=key_id, by=caller.key_id)
        return enabled

    @router.delete("/keys/{key_id}", status_code=204)
    @requires_role("admin")
    async def revoke_key(caller: CurrentCaller, key_id: str) -> None:
        """Revoke a key. Within seconds every gateway refuses it, and closes its WebSockets."""
        await key_store.revoke(caller.tenant_name, key_id)
        logger.info("revoked a key", tenant=caller.tenant_name, id=key_id, by=caller.key_id)
