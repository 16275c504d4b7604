"""Sends a subscription's events, in the order of the log, one batch at a time.

The end of a batch is stored before the batch is sent, and becomes the position once the batch has
arrived. After a crash the same events go out again under the same id, and none is skipped.
"""

import asyncio
import random
from contextlib import aclosing, suppress

import aiohttp

from handrail_automation import http_client, outgoing_signatures
from handrail_automation.config import AutomationServiceConfig
from handrail_automation.store import AutomationStore, StoredEventWebhookSubscription, stable_id
from handrail_common.tasks import first_completed
from handrail_core.conversations import ConversationStore
from handrail_schemas.errors import HandrailError
from handrail_schemas.events.envelope import Event
from handrail_schemas.limits import BATCH_BYTES, BATCH_EVENTS

GATHER_SECONDS = 0.2
GONE = 410


class WebhookSubscriptionConflictError(Exception):
    """Somebody else has changed the subscription."""


class OutgoingWebhookEventSender:
    """Delivers one subscription's events to its URL in signed batches."""

    def __init__(
        self,
        store: AutomationStore,
        conversations: ConversationStore,
        config: AutomationServiceConfig,
        http: aiohttp.ClientSession,
        subscription: StoredEventWebhookSubscription,
    ) -> None:
        self._store, self._conversations = store, conversations
        self._config, self._http, self._subscription = config, http, subscription
        self._queue: asyncio.Queue[tuple[Event, str]] = asyncio.Queue(BATCH_EVENTS)

    async def run(self) -> None:
        with suppress(WebhookSubscriptionConflictError):
            await first_completed(self._fill(), self._empty())

    async def _fill(self) -> None:
        async with aclosing(
            self._conversations.observe(self._subscription.after, self._subscription.kinds)
        ) as events:
            async for event in events:
                if not event.void:
                    await self._queue.put((event, event.model_dump_json()))

    async def _empty(self) -> None:
        while self._subscription.enabled:
            batch = await self._gather()
            last = batch[-1][0]
            await self._note(sending=last.seq)
            id = "msg_" + stable_id(
                self._subscription.name, batch[0][0].event_id, last.event_id, last.seq
            )
            events, when = ",".join(text for _, text in batch), last.timestamp.isoformat()
            body = (
                f'{{"type":"handrail.events","timestamp":"{when}","data":{{"events":[{events}]}}}}'
            )
            if await self._deliver(id, body.encode()):
                await self._note(after=last.seq, sending=0, problem="")
            else:
                await self._note(enabled=False, problem="The receiver answered 410, for good.")

    async def _gather(self) -> list[tuple[Event, str]]:
        batch, sent = [await self._queue.get()], self._subscription.sending
        while batch[-1][0].seq < sent:
            batch.append(await self._queue.get())
        with suppress(TimeoutError):
            async with asyncio.timeout(GATHER_SECONDS):
                size = len(batch[0][1])
                while not sent and len(batch) < BATCH_EVENTS and size < BATCH_BYTES:
                    batch.append(await self._queue.get())
                    size += len(batch[-1][1])
        return batch

    async def _deliver(self, id: str, body: bytes) -> bool:
        """Retry until the batch has arrived. Return False if the receiver wants no more."""
        failures = 0
        while True:
            try:
                answer = await self._send(id, body)
                if 200 <= answer.status < 300 or answer.status == GONE:
                    return answer.status != GONE
                raise http_client.RetryableHttpError(
                    f"The receiver answered {answer.status}.", answer.retry_after
                )
            except HandrailError as error:
                await self._note(problem=str(error))
                wait = http_client.back_off(failures := failures + 1, error)
            await asyncio.sleep(wait * random.uniform(1, 1.1))

    async def _send(self, id: str, body: bytes) -> http_client.HttpResponse:
        subscription = self._subscription
        self._config.check_destination(subscription.url)
        secret = self._store.unseal(subscription.sealed, "subscription", subscription.name)
        headers = {"Content-Type": "application/json"} | outgoing_signatures.headers(
            secret, id, body
        )
        return await http_client.call(
            self._http, "POST", subscription.url, headers=headers, data=body
        )

    async def _note(self, **changes: object) -> None:
        new = self._subscription.model_copy(update=changes)
        if not await self._store.subscriptions.swap(new.name, self._subscription, new):
            raise WebhookSubscriptionConflictError
        self._subscription = new
