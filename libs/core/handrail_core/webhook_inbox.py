"""Buffers incoming webhooks on the bus while no automation service answers the gateways.

A ring of slots stays bounded however many gateways write to it. Deliveries whose signature a
gateway has checked have one ring, and unchecked deliveries have another, so the unchecked ones can
never crowd out the checked. The service ignores the records here that hold no delivery.
"""

import asyncio

from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.records import EXPIRING_BUCKET, KeyValueRecordStore
from handrail_schemas.api.automations import IncomingWebhookRequest
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.formats.json_values import digest
from handrail_schemas.limits import KEPT_WEBHOOKS

SLOTS_TRIED = 8
"""Several slots are tried, as a delivery that the service cannot check stays after others go."""


class IncomingWebhookOutageBuffer:
    """Stores webhook deliveries in bounded rings, from which the automation service takes them."""

    def __init__(self, bus: NatsConnection) -> None:
        self._records = KeyValueRecordStore(bus, EXPIRING_BUCKET, "inbox")
        self._keeping = asyncio.Lock()

    async def store_verified(self, delivery: IncomingWebhookRequest, identity: str) -> None:
        """Store a checked delivery. Anybody can replay one, so equal identities share a slot."""
        pointer = "place-of-" + digest(identity.encode())[-32:]
        async with self._keeping:
            slot, _, earlier = (await self._records.get(pointer)).data.decode().partition(" ")
            if slot and str((await self._records.get(slot)).revision) == earlier:
                return
            slot, revision = await self._keep(delivery, ring="")
            await self._records.put(pointer, f"{slot} {revision}".encode())

    async def store_unverified(self, delivery: IncomingWebhookRequest) -> None:
        await self._keep(delivery, ring="unchecked-")

    async def _keep(self, delivery: IncomingWebhookRequest, ring: str) -> tuple[str, int]:
        """Store a delivery. Return its slot, and the slot's revision while the delivery waits."""
        data = delivery.model_dump_json().encode()
        for _ in range(SLOTS_TRIED):
            slot = await self._records.get(await self._next_place(ring))
            if slot.data:
                continue
            if revision := await self._records.put(slot.name, data, slot.revision):
                return slot.name, revision
        raise ServiceUnavailableError(
            "Too many webhooks wait for the automation service. Send it again later."
        )

    async def _next_place(self, ring: str) -> str:
        while True:
            turn = await self._records.get(f"{ring}next")
            slot = int(turn.data or 0) % KEPT_WEBHOOKS
            if await self._records.put(turn.name, b"%d" % (slot + 1), turn.revision):
                return f"{ring}{slot}"
