"""The route that opens a portal."""

from contextlib import suppress
from ipaddress import ip_address

from fastapi import APIRouter, Request
from starlette.datastructures import URL

from handrail_gateway.auth.callers import CurrentCaller
from handrail_gateway.auth.roles import requires_role
from handrail_gateway.bodies import OpenSandboxPortalRequest, SandboxPortalLinkResponse
from handrail_gateway.portals.middleware import ENTRANCE, LOCAL
from handrail_gateway.portals.requests import open_or_join
from handrail_gateway.portals.tokens import PortalToken, PortalTokenCipher
from handrail_gateway.routes.conversations import checked_id
from handrail_schemas.errors import StateConflictError
from handrail_schemas.events.payloads import SandboxPortalDestination, SandboxPortalRequestPayload
from handrail_schemas.rpc.tunnels import TunnelOpenRequest


def add_portal_routes(router: APIRouter, cipher: PortalTokenCipher, configured: str | None) -> None:
    @router.post("/conversations/{id}/portals", status_code=201)
    @requires_role("operate")
    async def open_portal(
        caller: CurrentCaller, id: str, body: OpenSandboxPortalRequest, request: Request
    ) -> SandboxPortalLinkResponse:
        """Open the editor, the desktop or a port of the sandbox, for a browser."""
        base = URL(configured) if configured else _local(request.base_url)
        conversations = caller.tenant.conversations
        await conversations.load(checked_id(id))  # 404 comes before any fault of the body
        portal = SandboxPortalRequestPayload(
            to=body.to, port=body.port, by=caller.attribution(body.by)
        )
        opened = await open_or_join(conversations, id, portal)
        if not (opened.sandbox_id and opened.host):
            raise StateConflictError(opened.problem)
        destination = SandboxPortalDestination(to=body.to, port=body.port)
        ticket = PortalToken(
            form="ticket",
            key_id=caller.key_id,
            tenant=caller.tenant_name,
            host=opened.host,
            dial=TunnelOpenRequest(
                conversation=id, sandbox_id=opened.sandbox_id, destination=destination
            ),
        )
        origin = f"{base.scheme}://{ticket.label}.{base.netloc}"
        return SandboxPortalLinkResponse(url=f"{origin}{ENTRANCE}?ticket={cipher.write(ticket)}")


def _local(gateway: URL) -> URL:
    """Returns a `localhost` base URL, since browsers resolve all its subdomains to loopback."""
    name = gateway.hostname or ""
    with suppress(ValueError):  # The host is a name, and not an IP address.
        if name == LOCAL or ip_address(name).is_loopback:
            return URL(f"{gateway.scheme}://{LOCAL}").replace(port=gateway.port)
    raise StateConflictError("Each portal needs a host name of its own. Set HANDRAIL_PORTAL_URL.")
