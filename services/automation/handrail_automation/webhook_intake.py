"""Checks an incoming webhook's signature, sender and filter, and queues a run for it."""

from urllib.parse import parse_qs

from handrail_automation import templates
from handrail_automation.sources import SOURCES
from handrail_automation.sources.base import Json
from handrail_automation.store import AutomationStore
from handrail_schemas.api.automations import IncomingWebhookRequest, IncomingWebhookResponse
from handrail_schemas.api.webhook_signatures import NOT_GENUINE, is_genuine
from handrail_schemas.errors import one_line
from handrail_schemas.formats.json_values import read_object, well_formed


async def receive(
    store: AutomationStore, delivery: IncomingWebhookRequest
) -> IncomingWebhookResponse:
    """Handle a delivery. An unwanted one gets 200, or its sender would retry and then give up."""
    stored = (await store.automations.refresh()).get(delivery.automation)
    if not (
        stored and stored.address == delivery.address and (webhook := stored.definition.webhook)
    ):
        return _refused(404, "There is no such webhook.")
    source = SOURCES[webhook.source]
    if not is_genuine(webhook.source, delivery, store.secret(stored, "signing_secret")):
        return _refused(401, NOT_GENUINE)
    try:
        payload = _payload(delivery)
    except ValueError as error:
        return _refused(400, f"The body cannot be read: {error}.")
    if isinstance(webhook_event := source.read(delivery, payload), dict):
        return IncomingWebhookResponse(status=200, body=webhook_event)
    fields = {name: getattr(webhook_event, name) for name in ("event", "sender", "title", "text")}
    fields["payload"] = payload
    if not stored.definition.enabled:
        return _ignored("The automation is turned off.")
    if webhook_event.ours:
        return _ignored("No person wrote it.")
    if webhook.senders and webhook_event.sender.lower() not in (
        s.strip(" @").lower() for s in webhook.senders
    ):
        return _ignored("Its sender is not allowed.")
    if not templates.passes(webhook.filter, fields):
        return _ignored("It does not pass the filter.")
    sender = f" by {webhook_event.sender}" if webhook_event.sender else ""
    cause = f"{webhook_event.event or 'a webhook'}{sender}"
    run = await store.add_run(
        stored,
        webhook_event.key,
        well_formed(one_line(cause, 200)),
        task=templates.task(stored.definition.task, fields),
        thread={key: well_formed(value[:1000]) for key, value in webhook_event.thread.items()},
        at=delivery.at,
    )
    return IncomingWebhookResponse(status=200, body={"run": run.id})


def _payload(delivery: IncomingWebhookRequest) -> Json:
    if delivery.body.startswith(b"payload="):  # GitHub sends this form encoding by default.
        return read_object(parse_qs(delivery.body.decode()).get("payload", [""])[0].encode())
    return read_object(delivery.body)


def _ignored(why: str) -> IncomingWebhookResponse:
    return IncomingWebhookResponse(status=200, body={"ignored": why})


def _refused(status: int, why: str) -> IncomingWebhookResponse:
    return IncomingWebhookResponse(status=status, body={"detail": why})
