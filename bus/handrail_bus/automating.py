"""How the gateway and the CLI reach the automation service."""

import hmac
import json
from contextlib import suppress
from typing import Any

from handrail_bus.connection import Connection
from handrail_bus.queries import ask
from handrail_bus.records import LASTING, RECENT, Records
from handrail_schemas import subjects
from handrail_schemas.automations import Delivery, Order, Outcome, Receipt
from handrail_schemas.errors import NotFound, Unavailable, of_code
from handrail_schemas.limits import KEPT_WEBHOOKS

RECEIPT_SECONDS = 2  # Slack waits for three
PLACES_TRIED = 8
_NEXT = "next"
"""The inbox's record of whose turn it is. It is no delivery, so the service passes over it."""


async def order(bus: Connection, asked: Order) -> Any:
    outcome = await ask(bus, "automation", subjects.query(bus.tenant, "automation"), asked, Outcome)
    if outcome.error:
        raise of_code(*outcome.error)
    return outcome.value


async def deliver(bus: Connection, delivery: Delivery) -> Receipt:
    """GitHub never tries again. So if no replica answers, the delivery is kept for the next."""
    record = await Records(bus, LASTING, "automation").get(delivery.automation)
    address = json.loads(record.data or b"{}").get("address", "")
    if not hmac.compare_digest(address, delivery.address):
        raise NotFound("There is no such webhook.")
    with suppress(Unavailable):
        subject = subjects.query(bus.tenant, "webhook")
        return await ask(bus, "automation", subject, delivery, Receipt, RECEIPT_SECONDS)
    await _keep(Records(bus, RECENT, "inbox"), delivery)
    return Receipt(status=200, body={"kept": "It will be checked when the service is back."})


async def _keep(inbox: Records, delivery: Delivery) -> None:
    """The inbox is a ring of places, so it has a bound however many gateways write to it.

    Several are tried, as one that the service cannot check stays when the others have gone.
    """
    data = delivery.model_dump_json().encode()
    for _ in range(PLACES_TRIED):
        place = await inbox.get(await _next_place(inbox))
        if not place.data and await inbox.put(place.name, data, place.revision):
            return
    raise Unavailable("Too many webhooks wait for the automation service. Send it again later.")


async def _next_place(inbox: Records) -> str:
    while True:
        turn = await inbox.get(_NEXT)
        place = int(turn.data or 0) % KEPT_WEBHOOKS
        if await inbox.put(_NEXT, b"%d" % (place + 1), turn.revision):
            return str(place)
