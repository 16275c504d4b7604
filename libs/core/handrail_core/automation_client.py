"""Sends requests and webhook deliveries from the gateway and the CLI to the automation service."""

from typing import Any

from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.queries import ask
from handrail_schemas import subjects
from handrail_schemas.api.automations import (
    AutomationReply,
    AutomationServiceRpcRequest,
    IncomingWebhookRequest,
    IncomingWebhookResponse,
)
from handrail_schemas.errors import StateConflictError

RECEIPT_SECONDS = 2  # Slack waits only three seconds for a reply.


async def send_request(bus: NatsConnection, request: AutomationServiceRpcRequest) -> Any:
    subject = subjects.query(bus.tenant, "automation")
    outcome = await ask(
        bus, "automation", subject, request, AutomationReply, other_errors=StateConflictError
    )
    return outcome.value


async def deliver(bus: NatsConnection, delivery: IncomingWebhookRequest) -> IncomingWebhookResponse:
    subject = subjects.query(bus.tenant, "webhook")
    return await ask(bus, "automation", subject, delivery, IncomingWebhookResponse, RECEIPT_SECONDS)
