"""The automation service: every replica answers, and the one with the lease does what is due."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import aiohttp

from handrail_automation import clock, intake, templates, web
from handrail_automation.config import AutomationConfig
from handrail_automation.desk import Desk
from handrail_automation.ledger import Kept, Ledger
from handrail_automation.outbox import Outbox
from handrail_automation.runner import Runner
from handrail_bus.conversations import Conversations
from handrail_bus.leases import Lease
from handrail_bus.loads import Gauge
from handrail_bus.logs import logger
from handrail_bus.queries import answering
from handrail_bus.tasks import background, first, stop
from handrail_schemas import subjects
from handrail_schemas.automations import Delivery, Receipt
from handrail_schemas.errors import HandrailError, Unavailable
from handrail_schemas.values import new_id

ROUND_SECONDS = 0.5
LEASE_ROUND_SECONDS = 1.0
SET_ASIDE_SECONDS = 5

Job = Callable[[], Coroutine[Any, Any, None]]


@asynccontextmanager
async def serve(conversations: Conversations, config: AutomationConfig) -> AsyncIterator[None]:
    async def webhook(data: bytes) -> Receipt:
        return await intake.receive(ledger, Delivery.model_validate_json(data))

    log = conversations.log
    bus, id = log.connection, new_id()
    ledger = Ledger(bus, config.key)
    desk = Desk(ledger, conversations, config)
    async with (
        web.client() as http,
        answering(bus, subjects.query(log.tenant, "automation"), desk.answer),
        answering(bus, subjects.query(log.tenant, "webhook"), webhook),
        background(Gauge(bus, "automation", id, subjects.SHARED_POOL).report()),
        background(_Foreman(ledger, conversations, config, http, id).stand_by()),
    ):
        with suppress(Unavailable):  # After a round trip, NATS has registered the subscriptions.
            await ledger.automations.refresh()
        yield


class _Foreman:
    """Triggers schedules, drives runs and sends events, while this replica holds the lease."""

    def __init__(
        self,
        ledger: Ledger,
        conversations: Conversations,
        config: AutomationConfig,
        http: aiohttp.ClientSession,
        id: str,
    ) -> None:
        self._ledger = ledger
        self._lease = Lease(conversations.log.connection, "default.automation", id)
        self._runner = Runner(ledger, conversations, config, http)
        self._outbox = partial(Outbox, ledger, conversations, config, http)
        self._jobs: dict[Hashable, asyncio.Task[None]] = {}
        self._set_aside: dict[Hashable, float] = {}

    async def stand_by(self) -> None:
        try:
            while True:
                if await self._leads():
                    await first(self._keep_the_lease(), self._work())
                await asyncio.sleep(LEASE_ROUND_SECONDS)
        finally:
            await self._lease.release()

    async def _leads(self) -> bool:
        with suppress(Unavailable):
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
            await self._keep_going({})

    async def _round(self) -> None:
        ledger = self._ledger
        await ledger.runs.refresh()  # Runs come first, so that none is newer than its automation.
        for kept in list((await ledger.automations.refresh()).values()):
            await self._try(("tick", kept.name), partial(self._tick, kept))
        for name, delivery in list((await ledger.inbox.refresh()).items()):
            await self._try(("inbox", delivery.automation, name), partial(self._take, name))
        ledger.forget_old_runs()
        # A job starts anew when its key changes, so a run notices that its automation has gone.
        jobs: dict[Hashable, Job] = {
            (id, self._runner.is_orphaned(id)): partial(self._runner.attend, id)
            for id in self._runner.admitted()
        }
        for each in (await ledger.subscriptions.refresh()).values():
            if each.enabled:
                jobs[each.name, each.sealed, each.url, *each.kinds] = self._outbox(each).run
        await self._keep_going(jobs)

    async def _try(self, what: tuple[str, ...], job: Job) -> None:
        """Run a job. A job that fails is tried again later, and does not delay the others."""
        if self._set_aside.get(what, 0) > time.monotonic():
            return
        self._set_aside.pop(what, None)
        try:
            await job()
        except Exception as error:
            self._set_aside[what] = time.monotonic() + SET_ASIDE_SECONDS
            unforeseen = not isinstance(error, HandrailError)
            logger.warning("a trigger failed", what=what, why=str(error), exc_info=unforeseen)

    async def _take(self, name: str) -> None:
        await intake.receive(self._ledger, delivery := self._ledger.inbox.rows[name])
        await self._ledger.inbox.swap(name, delivery, None)

    async def _tick(self, kept: Kept) -> None:
        """Queue the due runs before advancing the schedule, so that a crash loses none of them."""
        definition, now = kept.definition, datetime.now(UTC)
        if not (definition.enabled and definition.schedule):
            return
        for tick in (ticks := clock.due(definition.schedule, kept.since, now)):
            task = templates.task(definition.task, {"time": tick.isoformat()})
            await self._ledger.add_run(kept, tick.isoformat(), "schedule", task=task, at=tick)
        if ticks:
            await self._ledger.automations.swap(
                kept.name, kept, kept.model_copy(update={"since": now})
            )

    async def _keep_going(self, wanted: Mapping[Hashable, Job]) -> None:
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
