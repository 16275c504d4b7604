"""The generic worker behind every service that does the work that is due in conversations.

On a wake-up, the worker starts a runner for the conversation. The runner takes the lease, follows
the log, does the work that is due, and ends when the conversation is idle. Idling costs nothing.

No work is ever forgotten, because the newest wake-up of a conversation is acknowledged only when
its event has been folded and nothing is due. Until then the wake-up is extended, forwarded to the
lease's holder, or rejected with a nak. If the worker dies, JetStream delivers the wake-up again.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass
from typing import Any

from nats.aio.msg import Msg
from nats.errors import NotJSMessageError
from structlog.contextvars import bind_contextvars

from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.queries import answering
from handrail_bus.worker.conversation_runner import ConversationRunner, WorkerSharedDependencies
from handrail_bus.worker.leases import ConversationLease, WorkerLivenessTracker
from handrail_bus.worker.load_reports import LoadReporter
from handrail_bus.worker.placement import (
    ConversationHostAffinity,
    HostAvailabilityAnswer,
    decline_wakeup,
)
from handrail_bus.worker.session import ServiceWorkHandlerProtocol, WorkerConversationSession
from handrail_bus.worker.wakeups import WakeupConsumer, WakeupMessage
from handrail_common import awake_clock
from handrail_common.logger import logger
from handrail_common.tasks import AsyncioTaskSet, background, stop
from handrail_schemas import subjects
from handrail_schemas.errors import HandrailError, ServiceUnavailableError
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import CONVERSATIONS_PER_WORKER

TICK_SECONDS = 1.0


@dataclass(frozen=True)
class WorkerPoolAndCapacityConfig:
    """A worker's pool, its capacity in conversations, and how long it may take to stop."""

    pool: str
    capacity: int = CONVERSATIONS_PER_WORKER
    drain_seconds: float = 0


class Worker:
    """Receives one service's wake-ups, and keeps a runner for each active conversation."""

    def __init__(
        self,
        log: EventLog,
        actor: str,
        config: WorkerPoolAndCapacityConfig,
        handler: Callable[[WorkerConversationSession], ServiceWorkHandlerProtocol],
        affinity: ConversationHostAffinity | None = None,
    ) -> None:
        self.id = new_id()
        self.log = log
        self.actor = actor
        self.pool = config.pool
        self.wakeups = WakeupConsumer(log.connection, config.pool, actor)
        self.load_reporter = LoadReporter(log.connection, actor, self.id, config.pool)
        self._heartbeat = WorkerLivenessTracker(log.connection, f"{config.pool}.{actor}", self.id)
        self._context = WorkerSharedDependencies(
            log, self.wakeups, self._heartbeat, self.load_reporter, handler, affinity
        )
        self._config = config
        self._arrivals: asyncio.Queue[WakeupMessage] = asyncio.Queue()
        self._runners: dict[str, ConversationRunner] = {}
        self._unreleased: list[ConversationLease] = []
        self._tasks = AsyncioTaskSet()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Serve for as long as the block lasts. No event after its start is missed."""
        connection = self.log.connection
        awake_clock.clock()  # Start the clock, so that it notices when the process is frozen.
        await self.wakeups.ensure()
        await self._renew_heartbeat()
        try:
            async with (
                connection.subscribe(subjects.worker(self.log.tenant, self.id), self._on_forwarded),
                background(self._dispatch()),
                background(_each_tick(self._renew_heartbeat)),
                background(_each_tick(self._tick)),
                background(_each_tick(self._release_again)),
                answering(connection, subjects.presence(self.log.tenant, self.pool, self.actor)),
                self._answering_capacity(),
                background(self.load_reporter.report(self._load)),
            ):
                async with background(self.wakeups.pull(self._arrivals.put_nowait)):
                    yield
                await self._drain()
        finally:
            await stop(*self._tasks)

    @property
    def _full(self) -> bool:
        # A waiting parent uses no capacity, or parents could leave none for their sub-agents.
        limit = self._config.capacity
        busy = (not runner.waits_for_children for runner in self._runners.values())
        return self._context.draining or (len(self._runners) >= limit and sum(busy) >= limit)

    def _load(self) -> dict[str, Any]:
        counts = {"conversations": len(self._runners), "capacity": self._config.capacity}
        return counts | {"draining": self._context.draining}

    def _answering_capacity(self) -> AbstractAsyncContextManager[None]:
        async def answer(_: bytes) -> HostAvailabilityAnswer:
            return HostAvailabilityAnswer(
                worker=None if self._context.draining else self.id, full=self._full
            )

        if (affinity := self._context.affinity) is None:
            return nullcontext()
        subject = subjects.host(self.log.tenant, self.pool, affinity.own_host)
        return answering(self.log.connection, subject, answer)

    async def _drain(self) -> None:
        """Start no new work, and give the running work some time to end."""
        self._context.draining = True
        for runner in self._runners.values():
            runner.notify()
        if self._tasks and self._config.drain_seconds:
            await asyncio.wait(self._tasks, timeout=self._config.drain_seconds)

    async def _renew_heartbeat(self) -> None:
        with suppress(ServiceUnavailableError):
            await self._heartbeat.own.hold()

    async def _tick(self) -> None:
        for runner in list(self._runners.values()):
            await runner.tick()

    async def _release_again(self) -> None:
        """Retry failed releases. Until they succeed, other workers forward wake-ups to this one."""
        while self._unreleased and await self._unreleased[0].release():
            del self._unreleased[0]

    def _on_forwarded(self, message: Msg) -> None:
        with suppress(NotJSMessageError, ValueError):
            conversation, ack_subject = message.data.decode().split(" ")
            self._arrivals.put_nowait(WakeupMessage.of(conversation, ack_subject))

    async def _dispatch(self) -> None:
        while True:
            wakeup = await self._arrivals.get()
            if runner := self._runners.get(wakeup.conversation):
                await runner.wake(wakeup)
            elif not subjects.is_name(wakeup.conversation):
                await self.wakeups.ack(wakeup)
            elif self._full:
                lease = ConversationLease(self._heartbeat, wakeup.conversation)
                self._tasks.start(decline_wakeup(self.log, self.wakeups, wakeup, lease))
            else:
                self._runners[wakeup.conversation] = ConversationRunner(self._context, wakeup)
                self._tasks.start(self._run_conversation(wakeup.conversation))

    async def _run_conversation(self, conversation: str) -> None:
        bind_contextvars(service=self.actor, conversation=conversation)
        runner = self._runners[conversation]
        holder, delay = self.id, 0.0
        try:
            holder = await runner.run()
        except Exception as error:
            logger.warning("left a conversation", exc_info=not isinstance(error, HandrailError))
            delay = TICK_SECONDS
        finally:
            if not await runner.lease.release():
                self._unreleased.append(runner.lease)
            del self._runners[conversation]
            if (wakeup := runner.wakeup) and holder != self.id and subjects.is_name(holder):
                await self.wakeups.forward(wakeup, holder)
            elif wakeup:
                await self.wakeups.nak(wakeup, delay)


async def _each_tick(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    while True:
        await asyncio.sleep(TICK_SECONDS)
        await work()
