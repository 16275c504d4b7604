"""Real gateways for several tenants, and their clients."""

from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import aiohttp

from handrail._launch.service_context import ServiceContext
from handrail._launch.services import listen
from handrail._launch.tenants import open_buses, service_instances
from handrail._settings import load
from handrail_bus.admin.api_keys import ApiKeyStore
from handrail_bus.log.event_log import EventLog
from handrail_gateway.app import create_app
from handrail_gateway.config import GatewayConfig, TenantContext
from handrail_schemas.api.keys import CreateApiKeyRequest


async def request_api(http, method, path, **how):
    """Send a request, and return its status and its body, parsed if it is JSON."""
    async with http.request(method, path, **how) as response:
        is_json = response.content_type == "application/json" and response.status != 204
        return response.status, await (response.json() if is_json else response.read())


def bearer(key):
    """Return the Authorization header for an API key."""
    return {"Authorization": f"Bearer {key}"}


@dataclass
class RunningGateway:
    """A running gateway, with its URL and the event log of each tenant."""

    url: str
    logs: dict[str, EventLog]
    exits: AsyncExitStack

    @property
    def keyring(self):
        return ApiKeyStore(next(iter(self.logs.values())).connection)

    async def key(self, tenant="default", role="admin", **more):
        """Create an API key."""
        return await self.keyring.create(
            tenant, CreateApiKeyRequest(name="test", role=role, **more)
        )

    def client(self, key):
        """Return an HTTP session for the API that authenticates with `key`."""
        http = aiohttp.ClientSession(f"{self.url}/api/v1/", headers=bearer(key) if key else {})
        self.exits.push_async_callback(http.close)
        return http


@asynccontextmanager
async def run_gateway(*services, **flags):
    """Run a gateway and the named services, on their own connections to the test's bus.

    The operator's API key is "key".
    """
    settings = load(api_key="key", **flags)
    async with AsyncExitStack() as exits:
        listener = exits.enter_context(listen("127.0.0.1", 0))
        logs = {
            bus.log.tenant: bus.log for bus in await exits.enter_async_context(open_buses(settings))
        }
        posts = [
            ServiceContext(log, settings.for_tenant(t), listener=listener)
            for t, log in logs.items()
        ]
        for name in ("gateway", *services):
            for service in service_instances(name, posts, settings):
                await exits.enter_async_context(service)
        yield RunningGateway(f"http://127.0.0.1:{listener.getsockname()[1]}", logs, exits)


def unserved_app():
    """Build the gateway's application without a bus, to inspect its routes and schema."""
    tenant = TenantContext(SimpleNamespace(log=SimpleNamespace(connection=None)), *[None] * 6)
    return create_app(GatewayConfig({"t": tenant}, "key", "t", [], False, [], 1, 1, None))
