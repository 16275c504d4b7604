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
from handrail_schemas.values import new_id

RECEIPT_SECONDS = 2  # Slack waits for three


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
    await Records(bus, RECENT, "inbox").put(new_id(), delivery.model_dump_json().encode())
    return Receipt(status=200, body={"kept": "It will be checked when the service is back."})
