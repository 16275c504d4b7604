"""The automation service: every replica answers, and the one with the lease does what is due."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import aiohttp

from handrail_automation import http_client, schedules, templates, webhook_intake
from handrail_automation.config import AutomationServiceConfig
from handrail_automation.request_handler import AutomationRequestHandler
from handrail_automation.runner import AutomationRunner
from handrail_automation.store import AutomationStore, StoredAutomation
from handrail_automation.subscription_sender import OutgoingWebhookEventSender
from handrail_bus.nats.queries import answering
from handrail_bus.worker.leases import Lease
from handrail_bus.worker.load_reports import LoadReporter
from handrail_common.logger import logger
from handrail_common.tasks import background, first_completed, stop
from handrail_core.conversations import ConversationStore
from handrail_schemas import subjects
from handrail_schemas.api.automations import IncomingWebhookRequest, IncomingWebhookResponse
from handrail_schemas.errors import HandrailError, ServiceUnavailableError
from handrail_schemas.formats.json_values import new_id

ROUND_SECONDS = 0.5
LEASE_ROUND_SECONDS = 1.0
RETRY_SECONDS = 5

Job = Callable[[], Coroutine[Any, Any, None]]


@asynccontextmanager
async def serve(
    conversations: ConversationStore, config: AutomationServiceConfig
) -> AsyncIterator[None]:
    async def webhook(data: bytes) -> IncomingWebhookResponse:
        return await webhook_intake.receive(store, IncomingWebhookRequest.model_validate_json(data))

    log = conversations.log
    bus, id = log.connection, new_id()
    store = AutomationStore(bus, config.key)
    answer = AutomationRequestHandler(store, conversations, config).answer
    async with (
        http_client.client() as http,
        answering(bus, subjects.query(log.tenant, "automation"), answer),
        answering(bus, subjects.query(log.tenant, "webhook"), webhook),
        background(LoadReporter(bus, "automation", id, subjects.SHARED_POOL).report()),
        background(_AutomationScheduler(store, conversations, config, http, id).stand_by()),
    ):
        with suppress(
            ServiceUnavailableError
        ):  # After a round trip, NATS has registered the subscriptions.
            await store.automations.refresh()
        yield


class _AutomationScheduler:
    """Triggers schedules, drives runs and sends events, while this replica holds the lease."""

    def __init__(
        self,
        store: AutomationStore,
        conversations: ConversationStore,
        config: AutomationServiceConfig,
        http: aiohttp.ClientSession,
        id: str,
    ) -> None:
        self._store = store
        self._lease = Lease(conversations.log.connection, "default.automation", id)
        self._runner = AutomationRunner(store, conversations, config, http)
        self._outbox = partial(OutgoingWebhookEventSender, store, conversations, config, http)
        self._jobs: dict[Hashable, asyncio.Task[None]] = {}
        self._retry_at: dict[Hashable, float] = {}

    async def stand_by(self) -> None:
        try:
            while True:
                if await self._leads():
                    await first_completed(self._keep_the_lease(), self._work())
                await asyncio.sleep(LEASE_ROUND_SECONDS)
        finally:
            await self._lease.release()

    async def _leads(self) -> bool:
        with suppress(ServiceUnavailableError):
            await self._lease.hold()
        return self._lease.fresh

    async def _keep_the_lease(self) -> None:
        while self._lease.fresh and await self._leads():
            await asyncio.sleep(LEASE_ROUND_SECONDS)

    async def _work(self) -> None:
        try:
            while True:
                try:
                    await self._round()
                except Exception as error:
                    logger.warning("a round failed", exc_info=not isinstance(error, HandrailError))
                await asyncio.sleep(ROUND_SECONDS)
        finally:
            await self._sync_jobs({})

    async def _round(self) -> None:
        store = self._store
        await store.runs.refresh()  # Runs come first, so that none is newer than its automation.
        for stored in list((await store.automations.refresh()).values()):
            await self._try(("tick", stored.name), partial(self._tick, stored))
        for name, delivery in list((await store.inbox.refresh()).items()):
            await self._try(("inbox", delivery.automation, name), partial(self._take, name))
        store.forget_old_runs()
        # A job starts anew when its key changes, so a run notices that its automation has gone.
        jobs: dict[Hashable, Job] = {
            (id, self._runner.is_orphaned(id)): partial(self._runner.complete_run, id)
            for id in self._runner.runnable()
        }
        for each in (await store.subscriptions.refresh()).values():
            if each.enabled:
                jobs[each.name, each.sealed, each.url, *each.kinds] = self._outbox(each).run
        await self._sync_jobs(jobs)

    async def _try(self, what: tuple[str, ...], job: Job) -> None:
        """Run a job. A job that fails is tried again later, and does not delay the others."""
        if self._retry_at.get(what, 0) > time.monotonic():
            return
        self._retry_at.pop(what, None)
        try:
            await job()
        except Exception as error:
            self._retry_at[what] = time.monotonic() + RETRY_SECONDS
            is_unexpected = not isinstance(error, HandrailError)
            logger.warning("a trigger failed", what=what, why=str(error), exc_info=is_unexpected)

    async def _take(self, name: str) -> None:
        await webhook_intake.receive(self._store, delivery := self._store.inbox.rows[name])
        await self._store.inbox.swap(name, delivery, None)

    async def _tick(self, stored: StoredAutomation) -> None:
        """Queue the due runs before advancing the schedule, so that a crash loses none of them."""
        definition, now = stored.definition, datetime.now(UTC)
        if not (definition.enabled and definition.schedule):
            return
        for tick in (ticks := schedules.due(definition.schedule, stored.since, now)):
            task = templates.task(definition.task, {"time": tick.isoformat()})
            await self._store.add_run(stored, tick.isoformat(), "schedule", task=task, at=tick)
        if ticks:
            await self._store.automations.swap(
                stored.name, stored, stored.model_copy(update={"since": now})
            )

    async def _sync_jobs(self, wanted: Mapping[Hashable, Job]) -> None:
        over = [key for key, task in self._jobs.items() if task.done() or key not in wanted]
        for key in over:
            task = self._jobs[key]
            if task.done() and not task.cancelled() and (error := task.exception()):
                # Only the name is logged. The rest of a subscription's key has its secret and URL.
                name = key[0] if isinstance(key, tuple) else key
                trace = None if isinstance(error, HandrailError) else error
                logger.warning("a job failed", what=name, why=str(error), exc_info=trace)
        await stop(*map(self._jobs.pop, over))
        for key in wanted.keys() - self._jobs.keys() - set(over):
            self._jobs[key] = asyncio.create_task(wanted[key]())
