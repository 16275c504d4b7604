"""The `keys create`, `keys list`, `keys enable` and `keys revoke` commands."""

import sys
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import Protocol

from handrail._backends.gateway_client import GatewayClient
from handrail._cli import logs
from handrail._cli.render.escapes import printable
from handrail._launch.bus import open_bus
from handrail._launch.storage.keys import known_api_key
from handrail._settings import load
from handrail_bus.admin.api_keys import ApiKeyStore
from handrail_schemas.api.keys import ApiKeyMetadata, CreateApiKeyRequest, IssuedKey
from handrail_schemas.errors import InvalidInputError


class _ApiKeyManager(Protocol):
    """The operations on a tenant's API keys, whether over the bus or through a gateway."""

    async def create(self, wanted: CreateApiKeyRequest) -> IssuedKey: ...
    async def list(self) -> list[ApiKeyMetadata]: ...
    async def revoke(self, id: str) -> None: ...
    async def enable(self, id: str) -> None: ...


class _NatsApiKeyManager:
    """Manages one tenant's API keys directly on the bus."""

    def __init__(self, key_store: ApiKeyStore, tenant: str) -> None:
        self._key_store, self._tenant = key_store, tenant

    async def create(self, wanted: CreateApiKeyRequest) -> IssuedKey:
        return await self._key_store.create(self._tenant, wanted)

    async def list(self) -> list[ApiKeyMetadata]:
        return await self._key_store.list(self._tenant)

    async def revoke(self, id: str) -> None:
        await self._key_store.revoke(self._tenant, id)

    async def enable(self, id: str) -> None:
        await self._key_store.enable(self._tenant, id)


async def create(name: str, role: str, days: int | None, tenant: str | None, json: bool) -> int:
    expiry = datetime.now(UTC) + timedelta(days=days) if days else None
    wanted = CreateApiKeyRequest.model_validate(
        {"name": name, "role": role.lower(), "expires_at": expiry}
    )
    async with _keys(tenant) as keys:
        issued = await keys.create(wanted)
    print(issued.model_dump_json() if json else printable(issued.key))
    message = f"Made the {issued.role} key {issued.id} of the tenant {issued.tenant}."
    print(printable(f"{message} It is not shown again."), file=sys.stderr)
    if tenant and issued.tenant not in load().served_tenants:
        print("It works only where HANDRAIL_TENANTS names that tenant.", file=sys.stderr)
    return 0


async def list_keys(tenant: str | None, json: bool) -> int:
    async with _keys(tenant) as keys:
        found = await keys.list()
    if json:
        for key in found:
            print(key.model_dump_json())
    elif found:
        print(f"{'ID':18}{'ROLE':9}{'CREATED':12}{'EXPIRES':12}NAME")
        for key in found:
            ends = f"{key.expires_at:%Y-%m-%d}" if key.expires_at else "never"
            ends = "expired" if key.expired(datetime.now(UTC)) else ends
            ends = ends if key.enabled else "off"
            made = f"{key.created_at:%Y-%m-%d}"
            print(printable(f"{key.id:18}{key.role:9}{made:12}{ends:12}{key.name}"))
        if not all(key.enabled for key in found):
            print("Keys from a backup are off until `handrail keys enable ID`.", file=sys.stderr)
    else:
        print("There are no keys yet, apart from HANDRAIL_API_KEY.")
    return 0


async def revoke(id: str, tenant: str | None) -> int:
    async with _keys(tenant) as keys:
        await keys.revoke(id)
    print(f"Revoked {id}.")
    return 0


async def enable(ids: list[str], tenant: str | None) -> int:
    async with _keys(tenant) as keys:
        for id in ids:
            await keys.enable(id)
            print(f"Turned on {id}.")
    return 0


@asynccontextmanager
async def _keys(tenant: str | None) -> AsyncIterator[_ApiKeyManager]:
    settings, owner = load(), load(tenant=tenant).tenant
    logs.to_file(settings.home)
    if not settings.url:
        async with open_bus(settings) as bus:
            yield _NatsApiKeyManager(ApiKeyStore(bus.log.connection), owner)
    elif tenant:
        raise InvalidInputError(
            "Through a gateway, the tenant is that of your key. "
            "Leave out --tenant, or unset HANDRAIL_URL to use the bus."
        )
    else:
        key = known_api_key(settings, settings.url)
        async with aclosing(GatewayClient(settings.url, key)) as gateway:
            yield gateway.keys
