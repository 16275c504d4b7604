"""The generic worker behind the agent, security and runtime services.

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

from handrail_bus import awake
from handrail_bus.attendance import Attendance, Desk
from handrail_bus.leases import Pulse, Tenure
from handrail_bus.loads import Gauge
from handrail_bus.log import Log
from handrail_bus.logs import logger
from handrail_bus.placing import Room, turn_away
from handrail_bus.queries import answering
from handrail_bus.session import Handler, Session
from handrail_bus.tasks import background, stop
from handrail_bus.wakeups import Wakeup, Wakeups
from handrail_schemas import subjects
from handrail_schemas.errors import HandrailError, Unavailable
from handrail_schemas.limits import CONVERSATIONS_PER_WORKER
from handrail_schemas.values import new_id

TICK_SECONDS = 1.0


@dataclass(frozen=True)
class Duty:
    """A worker's pool, its capacity in conversations, and how long it may take to stop."""

    pool: str
    capacity: int = CONVERSATIONS_PER_WORKER
    drain_seconds: float = 0


class Worker:
    """Receives one service's wake-ups, and keeps a runner for each active conversation."""

    def __init__(
        self,
        log: Log,
        actor: str,
        duty: Duty,
        handler: Callable[[Session], Handler],
        host: str | None = None,
    ) -> None:
        """With `host`, a conversation goes back to the host where it last was, if that has room."""
        self.host = host
        self.id = new_id()
        self.log = log
        self.actor = actor
        self.pool = duty.pool
        self.wakeups = Wakeups(log.connection, duty.pool, actor)
        self.gauge = Gauge(log.connection, actor, self.id, duty.pool)
        self._pulse = Pulse(log.connection, f"{duty.pool}.{actor}", self.id)
        self._desk = Desk(log, self.wakeups, self._pulse, self.gauge, handler, host)
        self._duty = duty
        self._arrivals: asyncio.Queue[Wakeup] = asyncio.Queue()
        self._attending: dict[str, Attendance] = {}
        self._unreleased: list[Tenure] = []
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Serve for as long as the block lasts. No event after its start is missed."""
        connection = self.log.connection
        awake.clock()  # Start the clock, so that it notices when the process is frozen.
        await self.wakeups.ensure()
        await self._beat()
        try:
            async with (
                connection.subscribe(subjects.worker(self.log.tenant, self.id), self._passed_on),
                background(self._dispatch()),
                background(_each_tick(self._beat)),
                background(_each_tick(self._tick)),
                background(_each_tick(self._release_again)),
                answering(connection, subjects.presence(self.log.tenant, self.pool, self.actor)),
                self._offering_room(),
                background(self.gauge.report(self._load)),
            ):
                async with background(self.wakeups.pull(self._arrivals.put_nowait)):
                    yield
                await self._drain()
        finally:
            await stop(*self._tasks)

    @property
    def _full(self) -> bool:
        # A waiting parent uses no capacity, or parents could leave none for their sub-agents.
        most = self._duty.capacity
        busy = (not attendance.waits_for_children for attendance in self._attending.values())
        return self._desk.draining or (len(self._attending) >= most and sum(busy) >= most)

    def _load(self) -> dict[str, Any]:
        counts = {"conversations": len(self._attending), "capacity": self._duty.capacity}
        return counts | {"draining": self._desk.draining}

    def _offering_room(self) -> AbstractAsyncContextManager[None]:
        async def answer(_: bytes) -> Room:
            return Room(worker=None if self._desk.draining else self.id, full=self._full)

        if self.host is None:
            return nullcontext()
        subject = subjects.host(self.log.tenant, self.pool, self.host)
        return answering(self.log.connection, subject, answer)

    async def _drain(self) -> None:
        """Start no new work, and give the running work some time to end."""
        self._desk.draining = True
        for attendance in self._attending.values():
            attendance.notify()
        if self._tasks and self._duty.drain_seconds:
            await asyncio.wait(self._tasks, timeout=self._duty.drain_seconds)

    async def _beat(self) -> None:
        with suppress(Unavailable):
            await self._pulse.own.hold()

    async def _tick(self) -> None:
        for attendance in list(self._attending.values()):
            await attendance.tick()

    async def _release_again(self) -> None:
        """Retry failed releases. Until they succeed, other workers forward wake-ups to this one."""
        while self._unreleased and await self._unreleased[0].release():
            del self._unreleased[0]

    def _passed_on(self, message: Msg) -> None:
        with suppress(NotJSMessageError, ValueError):
            conversation, receipt = message.data.decode().split(" ")
            self._arrivals.put_nowait(Wakeup.of(conversation, receipt))

    async def _dispatch(self) -> None:
        while True:
            wakeup = await self._arrivals.get()
            if attendance := self._attending.get(wakeup.conversation):
                await attendance.wake(wakeup)
            elif not subjects.is_name(wakeup.conversation):
                await self.wakeups.ack(wakeup)
            elif self._full:
                lease = Tenure(self._pulse, wakeup.conversation)
                self._spawn(turn_away(self.log, self.wakeups, wakeup, lease))
            else:
                self._attending[wakeup.conversation] = Attendance(self._desk, wakeup)
                self._spawn(self._attend(wakeup.conversation))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _attend(self, conversation: str) -> None:
        bind_contextvars(service=self.actor, conversation=conversation)
        attendance = self._attending[conversation]
        holder, delay = self.id, 0.0
        try:
            holder = await attendance.run()
        except Exception as error:
            logger.warning("left a conversation", exc_info=not isinstance(error, HandrailError))
            delay = TICK_SECONDS
        finally:
            if not await attendance.tenure.release():
                self._unreleased.append(attendance.tenure)
            del self._attending[conversation]
            if (wakeup := attendance.wakeup) and holder != self.id and subjects.is_name(holder):
                await self.wakeups.pass_on(wakeup, holder)
            elif wakeup:
                await self.wakeups.give_back(wakeup, delay)


async def _each_tick(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    while True:
        await asyncio.sleep(TICK_SECONDS)
        await work()
