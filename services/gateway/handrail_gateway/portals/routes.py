"""The route that opens a portal."""

import asyncio
from contextlib import aclosing, suppress
from ipaddress import ip_address

from fastapi import APIRouter, Request
from starlette.datastructures import URL

from handrail_bus.conversations import Conversations
from handrail_gateway import runtimes
from handrail_gateway.bodies import Entrance, NewPortal
from handrail_gateway.callers import Who
from handrail_gateway.portals.gate import ENTRANCE, LOCAL
from handrail_gateway.portals.passes import Pass, Passes
from handrail_gateway.roles import needs
from handrail_gateway.routes import checked_id
from handrail_schemas import limits
from handrail_schemas.errors import Forbidden, Refused, Unavailable
from handrail_schemas.events import Event, content
from handrail_schemas.links import Dial
from handrail_schemas.payloads import Destination, Opened, Portal, Verdict
from handrail_schemas.state import State

WAIT_SECONDS = limits.SANDBOX_START_SECONDS + limits.PORTAL_START_SECONDS


def add_portal_routes(router: APIRouter, passes: Passes, configured: str | None) -> None:
    @router.post("/conversations/{id}/portals", status_code=201)
    @needs("operate")
    async def open_portal(caller: Who, id: str, body: NewPortal, request: Request) -> Entrance:
        """Open the editor, the desktop or a port of the sandbox, for a browser."""
        base = URL(configured) if configured else _local(request.base_url)
        conversations = caller.tenant.conversations
        state = await conversations.load(checked_id(id))
        await runtimes.check_served(conversations.log, state)
        portal = Portal(to=body.to, port=body.port, by=caller.signing(body.by))
        opened = await _answer(conversations, state, await conversations.submit(id, portal))
        if not (opened.sandbox_id and opened.host):
            raise Refused(opened.problem)
        destination = Destination(to=body.to, port=body.port)
        ticket = Pass(
            form="ticket",
            key_id=caller.key_id,
            tenant=caller.tenant_name,
            host=opened.host,
            dial=Dial(conversation=id, sandbox_id=opened.sandbox_id, destination=destination),
        )
        origin = f"{base.scheme}://{ticket.label}.{base.netloc}"
        return Entrance(url=f"{origin}{ENTRANCE}?ticket={passes.write(ticket)}")


def _local(gateway: URL) -> URL:
    """Browsers take every name under `localhost` for their own machine."""
    name = gateway.hostname or ""
    with suppress(ValueError):  # it is a name, and no address
        if name == LOCAL or ip_address(name).is_loopback:
            return URL(f"{gateway.scheme}://{LOCAL}").replace(port=gateway.port)
    raise Refused("Each portal needs a host name of its own. Set HANDRAIL_PORTAL_URL.")


async def _answer(conversations: Conversations, state: State, asked: Event) -> Opened:
    try:
        async with asyncio.timeout(WAIT_SECONDS), aclosing(conversations.watch(state)) as log:
            while True:
                event = await anext(log)
                if not isinstance(event, Event) or event.seq < asked.seq:
                    continue
                if asked.event_id in state.portals:
                    continue
                if isinstance(ending := content(event), Opened):
                    return ending
                if isinstance(ending, Verdict):
                    raise Forbidden(f"It was not opened: {ending.reason.rstrip('.')}.")
                raise Refused(f"It was not opened. {event.payload.get('message', '')}".strip())
    except TimeoutError:
        raise Unavailable(f"It did not open within {WAIT_SECONDS} s. Try again.") from None
