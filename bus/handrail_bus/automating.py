"""Sends requests and webhook deliveries from the gateway and the CLI to the automation service."""

from typing import Any

from handrail_bus.connection import Connection
from handrail_bus.queries import ask
from handrail_schemas import subjects
from handrail_schemas.automations import Delivery, Order, Outcome, Receipt
from handrail_schemas.errors import of_code

RECEIPT_SECONDS = 2  # Slack waits only three seconds for a reply.


async def order(bus: Connection, asked: Order) -> Any:
    outcome = await ask(bus, "automation", subjects.query(bus.tenant, "automation"), asked, Outcome)
    if outcome.error:
        raise of_code(*outcome.error)
    return outcome.value


async def deliver(bus: Connection, delivery: Delivery) -> Receipt:
    subject = subjects.query(bus.tenant, "webhook")
    return await ask(bus, "automation", subject, delivery, Receipt, RECEIPT_SECONDS)
