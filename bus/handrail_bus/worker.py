"""The one worker behind the agent, security and runtime services.

A wake-up makes the worker attend to a conversation: it takes the lease, follows the log, does what
is due, and lets go when the conversation rests. An idle conversation costs nothing.

No work is ever forgotten, because the newest wake-up of a conversation is acknowledged only when
its event has been folded and nothing is due. Until then it is extended, or passed to the lease's
holder, or given back. If the worker dies, it comes again by itself.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import (
    AbstractAsyncContextManager,
    aclosing,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass
from typing import Any

from nats.aio.msg import Msg
from nats.errors import NotJSMessageError
from structlog.contextvars import bind_contextvars

from handrail_bus import telemetry
from handrail_bus.leases import Lease
from handrail_bus.loads import Gauge
from handrail_bus.log import Log, Traced
from handrail_bus.logs import logger
from handrail_bus.placing import Room, due_in, turn_away, worker_on
from handrail_bus.queries import answering
from handrail_bus.session import Handler, Session
from handrail_bus.strikes import striking
from handrail_bus.tasks import background, first, stop
from handrail_bus.wakeups import Wakeup, Wakeups
from handrail_schemas import subjects
from handrail_schemas.due import Prepare, Save, Think, Work
from handrail_schemas.errors import HandrailError, Unavailable, one_line
from handrail_schemas.fold import fold
from handrail_schemas.limits import CONVERSATIONS_PER_WORKER
from handrail_schemas.payloads import Admitted, Failure
from handrail_schemas.values import new_id, well_formed

TICK_SECONDS = 1.0
# How long to stay when nothing is due. Coming back means reading the whole log again.
LINGER_RUNNING_SECONDS = 120.0
LINGER_AT_REST_SECONDS = 1.0


@dataclass(frozen=True)
class Duty:
    """Whose work a worker takes, how much of it, and how long it may take to stop."""

    pool: str
    capacity: int = CONVERSATIONS_PER_WORKER
    drain_seconds: float = 0


class Worker:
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
        self.draining = False
        self.handler = handler
        self.wakeups = Wakeups(log.connection, duty.pool, actor)
        self.gauge = Gauge(log.connection, actor, self.id, duty.pool)
        self._duty = duty
        self._arrivals: asyncio.Queue[Wakeup] = asyncio.Queue()
        self._attending: dict[str, _Attendance] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Serve for as long as the block lasts. No event after its start is missed."""
        connection = self.log.connection
        await self.wakeups.ensure()
        try:
            async with (
                connection.subscribe(subjects.worker(self.log.tenant, self.id), self._passed_on),
                background(self._dispatch()),
                answering(connection, subjects.presence(self.log.tenant, self.pool, self.actor)),
                self._offering_room(),
                background(self.gauge.report(self._load)),
            ):
                async with background(self.wakeups.pull(self._arrivals.put_nowait)):
                    yield
                await self._drain()
        finally:
            await stop(*self._tasks)

    def lease(self, conversation: str) -> Lease:
        return Lease(self.log.connection, f"{self.pool}.{self.actor}.{conversation}", self.id)

    @property
    def _full(self) -> bool:
        # A parent only waits. If it kept its place, parents could leave none for their children.
        most = self._duty.capacity
        busy = (not attendance.waits_for_children for attendance in self._attending.values())
        return self.draining or (len(self._attending) >= most and sum(busy) >= most)

    def _load(self) -> dict[str, Any]:
        counts = {"conversations": len(self._attending), "capacity": self._duty.capacity}
        return counts | {"draining": self.draining}

    def _offering_room(self) -> AbstractAsyncContextManager[None]:
        async def answer(_: bytes) -> Room:
            return Room(worker=None if self.draining else self.id, full=self._full)

        if self.host is None:
            return nullcontext()
        subject = subjects.host(self.log.tenant, self.pool, self.host)
        return answering(self.log.connection, subject, answer)

    async def _drain(self) -> None:
        """Begin nothing more, and give what has begun some time to end."""
        self.draining = True
        for attendance in self._attending.values():
            attendance.notify()
        if self._tasks and self._duty.drain_seconds:
            await asyncio.wait(self._tasks, timeout=self._duty.drain_seconds)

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
                await self.wakeups.done(wakeup)
            elif self._full:
                lease = self.lease(wakeup.conversation)
                self._spawn(turn_away(self.log, self.wakeups, wakeup, lease))
            else:
                self._attending[wakeup.conversation] = _Attendance(self, wakeup)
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
            await attendance.lease.release()
            del self._attending[conversation]
            if (wakeup := attendance.wakeup) and holder != self.id and subjects.is_name(holder):
                await self.wakeups.pass_on(wakeup, holder)
            elif wakeup:
                await self.wakeups.give_back(wakeup, delay)


class _Attendance:
    """A worker's stay with one conversation."""

    def __init__(self, worker: Worker, wakeup: Wakeup) -> None:
        self.wakeup: Wakeup | None = wakeup
        self._after_a_death = wakeup.deliveries > 1
        self.lease = worker.lease(wakeup.conversation)
        self._worker = worker
        self._session = Session(worker.log, wakeup.conversation, worker.actor)
        self.notify = self._session.notify
        self._state = self._session.state
        self._handler = worker.handler(self._session)
        self._asked: str | None = None
        self._cause: Traced | None = None
        self._last_busy = time.monotonic()

    @property
    def waits_for_children(self) -> bool:
        return self._state.delegating

    async def wake(self, wakeup: Wakeup) -> None:
        """Keep the newer of two wake-ups. It brings back all that the older one would."""
        older, self.wakeup = self.wakeup, wakeup
        if older and older.seq > wakeup.seq:
            older, self.wakeup = wakeup, older
        self._session.notify()
        if older and older.seq != self.wakeup.seq:
            await self._worker.wakeups.done(older)

    async def run(self) -> str:
        """Stay until the conversation rests or the lease is another's. Gives the holder."""
        if (holder := await self.lease.hold()) != self._worker.id:
            return holder
        newest = await self._worker.log.last_seq(self._state.id)
        if not newest and (wakeup := self.wakeup):
            self.wakeup = None
            await self._worker.wakeups.done(wakeup)
            return holder
        return await first(self._follow(), self._work(newest), self._keep()) or holder

    async def _follow(self) -> None:
        async with aclosing(self._worker.log.follow_traced(self._state.id)) as entries:
            async for event, trace in entries:
                before = self._due()
                if not fold(self._state, event).void and not self._state.deleted:
                    if (work := self._due()) and not (before and before.id == work.id):
                        self._cause = event, trace
                    self._handler.see(event)
                self._last_busy = time.monotonic()
                self._session.notify()

    async def _work(self, newest: int) -> str | None:
        await self._session.until(lambda: self._state.seq >= newest)
        if self._state.too_new:
            raise HandrailError("This conversation is for a newer worker.")
        async with background(self._announce_admission()):
            return await self._do_what_is_due()

    async def _nearer_worker(self) -> str | None:
        worker, state = self._worker, self._state
        self._asked = state.host
        # A result, unsaved files, or a parent's.
        only_there = bool(state.claimed or state.files.saving or state.shares)
        return await worker_on(worker.log, worker.pool, str(state.host), even_if_full=only_there)

    async def _announce_admission(self) -> None:
        while True:
            await self._session.until(
                lambda: self._worker.actor in self._state.queued and self._due()
            )
            await self._session.append(Admitted(), f"admitted:{new_id()}")

    async def _do_what_is_due(self) -> str | None:
        # Files that are not saved would stay behind on this host.
        while not self._worker.draining or isinstance(self._due(), Save):
            work, host = self._due(), self._worker.host
            if work and host and self._state.host not in (None, host, self._asked):
                if nearer := await self._nearer_worker():
                    return nearer
            elif work and self.lease.fresh:
                await self._attempt(work)
            elif not work and (wakeup := self.wakeup) and wakeup.seq <= self._state.seq:
                self.wakeup = None
                await self._worker.wakeups.done(wakeup)
            else:
                await self._session.changed()
        return None

    def _due(self) -> Work | None:
        return due_in(self._worker.pool, self._worker.actor, self._state)

    async def _attempt(self, work: Work) -> None:
        def settled() -> bool:
            needless = self._worker.draining and isinstance(work, Prepare)
            return needless or (now := self._due()) is None or now.id != work.id

        async def traced() -> None:
            assert self._cause
            (event, trace), service = self._cause, {"handrail.service": self._worker.actor}
            self._worker.gauge.took_up(event)
            telemetry.failovers.add(int(self._after_a_death), service)
            attributes = service | {"gen_ai.conversation.id": self._state.id}
            new_step = isinstance(work, Think) and self._state.steps_unaided > 0
            with telemetry.span(type(work).__name__.lower(), trace, attributes, fresh=new_step):
                await self._handle(work, settled)

        async with background(traced()) as attempt:
            attempt.add_done_callback(lambda _: self._session.notify())
            await self._session.until(lambda: settled() or attempt.done())
            if attempt.done():
                attempt.result()

    async def _handle(self, work: Work, settled: Callable[[], bool]) -> None:
        turn = self._state.turn
        try:
            wary, self._after_a_death = self._after_a_death, False
            connection = self._worker.log.connection
            async with striking(connection, self.lease.key, work.id) if wary else nullcontext():
                await self._handler.handle(work)
            if settled() or self._state.turn != turn:
                return
            raise RuntimeError(f"{work.id} is still due after its handler ended")
        except HandrailError as error:
            code, message = error.code, str(error)
        except Exception as error:
            logger.exception("a handler failed", work=work.id)
            code = "internal"
            message = f"The {self._worker.actor} service failed: {one_line(repr(error))}"
        failure = Failure(work=work.id, code=code, message=well_formed(message))
        await self._session.append(failure, f"error:{new_id()}")

    async def _keep(self) -> str | None:
        """Renew the lease and the wake-up, until it is time to leave."""
        while True:
            await asyncio.sleep(TICK_SECONDS)
            # Two full services must not each keep a place for what waits in the other's queue.
            waits = self._state.at_rest or self._state.queued or self._state.delegating
            linger = LINGER_AT_REST_SECONDS if waits else LINGER_RUNNING_SECONDS
            if self.wakeup is None and time.monotonic() - self._last_busy > linger:
                return None
            with suppress(Unavailable):
                if (holder := await self.lease.hold()) != self._worker.id:
                    return holder
                self._session.notify()
            if self.wakeup:
                await self._worker.wakeups.extend(self.wakeup)
