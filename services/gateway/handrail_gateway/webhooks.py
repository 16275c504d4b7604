"""Receives incoming webhooks: checks each signature, then passes the delivery on or keeps it.

GitHub never sends a delivery twice, so one that no automation service answers is kept. The room for
that is limited, and a forged delivery must not take any. So the service seals a copy of each
signing secret to a key that all gateways derive from HANDRAIL_API_KEY. Tokens are never shared.
"""

import asyncio
import hashlib
import hmac
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import cached_property

from pydantic import ValidationError

from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.records import PERMANENT_BUCKET, KeyValueRecord, KeyValueRecordStore
from handrail_core import automation_client, sealing
from handrail_core.webhook_inbox import IncomingWebhookOutageBuffer
from handrail_gateway.config import GatewayConfig
from handrail_schemas.api import webhook_signatures as signatures
from handrail_schemas.api.automations import (
    AutomationServiceRpcRequest,
    GatewayViewOfStoredAutomation,
    IncomingWebhookRequest,
    IncomingWebhookResponse,
    Source,
)
from handrail_schemas.errors import HandrailError, ResourceNotFoundError

SHARE_SECONDS = 2


class WebhookReceiver:
    """Passes each delivery to the automation service, or stores it while that service is down."""

    def __init__(self, config: GatewayConfig) -> None:
        self._api_key = config.api_key
        self._buses = {
            name: tenant.conversations.log.connection for name, tenant in config.tenants.items()
        }

    @cached_property
    def _inboxes(self) -> dict[str, IncomingWebhookOutageBuffer]:
        return {name: IncomingWebhookOutageBuffer(bus) for name, bus in self._buses.items()}

    @cached_property
    def public_key(self) -> str:
        return b64encode(sealing.public_key_of(self._private_key)).decode()

    @cached_property
    def _private_key(self) -> bytes:
        """A person may have chosen the API key. A slow hash keeps a backup from giving it away."""
        return hashlib.scrypt(self._api_key.encode(), salt=b"webhooks", n=2**14, r=8, p=1, dklen=32)

    async def receive(
        self, tenant: str, delivery: IncomingWebhookRequest
    ) -> IncomingWebhookResponse:
        stored, source = await self._find(tenant, delivery)
        secret = self._signing_secret(tenant, stored)
        if secret and not signatures.is_genuine(source, delivery, secret):
            return IncomingWebhookResponse(status=401, body={"detail": signatures.NOT_GENUINE})
        with suppress(HandrailError):  # After any failure, the delivery is kept for later.
            return await automation_client.deliver(self._buses[tenant], delivery)
        inbox = self._inboxes[tenant]
        if secret:
            await inbox.store_verified(delivery, signatures.delivery_id(source, delivery))
        else:
            await inbox.store_unverified(delivery)
        return IncomingWebhookResponse(
            status=200, body={"kept": "It will be handled when the service is back."}
        )

    async def _find(
        self, tenant: str, delivery: IncomingWebhookRequest
    ) -> tuple[GatewayViewOfStoredAutomation, Source]:
        if bus := self._buses.get(tenant):
            stored = _parsed(
                await KeyValueRecordStore(bus, PERMANENT_BUCKET, "automation").get(
                    delivery.automation
                )
            )
            known = stored and hmac.compare_digest(stored.address, delivery.address)
            if stored and known and stored.definition.webhook:
                return stored, stored.definition.webhook.source
        raise ResourceNotFoundError("There is no such webhook.")

    def _signing_secret(self, tenant: str, stored: GatewayViewOfStoredAutomation) -> str | None:
        if stored.gateway_copy is None:
            return None
        sealed = b64decode(stored.gateway_copy.sealed)
        return sealing.unseal(self._private_key, sealed, tenant, stored.address)

    async def ask_for_secrets(self) -> None:
        """Gets a copy for each webhook that was saved on the bus, or under another API key."""
        await asyncio.gather(*map(self._ask_for_secrets, self._buses.values()))

    async def _ask_for_secrets(self, bus: NatsConnection) -> None:
        read, lacking = 0, set[str]()
        while True:
            with suppress(HandrailError):
                async for record in KeyValueRecordStore(bus, PERMANENT_BUCKET, "automation").since(
                    read
                ):
                    read, stored = record.revision, _parsed(record)
                    lacking.discard(record.name)
                    # Testing this first avoids the slow key derivation where no webhook exists.
                    has_webhook = stored and stored.definition.webhook
                    if stored and has_webhook and stored.lacks_copy_for(self.public_key):
                        lacking.add(record.name)
            for name in lacking:
                with suppress(HandrailError):  # the service is down, or cannot open this secret
                    request = AutomationServiceRpcRequest(
                        do="share_secret", name=name, gateway_key=self.public_key
                    )
                    await automation_client.send_request(bus, request)
            await asyncio.sleep(SHARE_SECONDS)


def _parsed(record: KeyValueRecord) -> GatewayViewOfStoredAutomation | None:
    with suppress(ValidationError):
        return GatewayViewOfStoredAutomation.model_validate_json(record.data)
    return None
