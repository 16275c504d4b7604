"""Runs one conversation in a worker: follows the log, and hands the due work to the handler.

1. Work starts only while the worker holds the conversation's lease.
2. The newest wake-up is acknowledged only when its event has been folded and nothing is due.
3. A handler is cancelled as soon as its work is no longer due.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing, nullcontext, suppress
from dataclasses import dataclass

from handrail_bus.log.event_log import EventLog
from handrail_bus.log.positions import wait_for_loss_check
from handrail_bus.log.shared_tails import TracedEvent
from handrail_bus.worker.crash_counts import counting_crashes
from handrail_bus.worker.leases import ConversationLease, WorkerLivenessTracker
from handrail_bus.worker.load_reports import LoadReporter
from handrail_bus.worker.placement import ConversationHostAffinity, due_in, worker_on
from handrail_bus.worker.session import ServiceWorkHandlerProtocol, WorkerConversationSession
from handrail_bus.worker.wakeups import WakeupConsumer, WakeupMessage
from handrail_common import telemetry
from handrail_common.logger import logger
from handrail_common.tasks import background, first_completed
from handrail_schemas.errors import HandrailError, ServiceUnavailableError, one_line
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import QueuedWorkStartedPayload, ServiceFailurePayload
from handrail_schemas.fold.due_work import Work
from handrail_schemas.fold.reducer import fold
from handrail_schemas.formats.json_values import new_id, well_formed

# How long to keep a conversation when nothing is due. Taking it again means rereading its log.
LINGER_RUNNING_SECONDS = 120.0
LINGER_IDLE_SECONDS = 1.0


@dataclass
class WorkerSharedDependencies:
    """The dependencies and the state that all of one worker's conversation runners share."""

    log: EventLog
    wakeups: WakeupConsumer
    heartbeat: WorkerLivenessTracker
    load_reporter: LoadReporter
    handler: Callable[[WorkerConversationSession], ServiceWorkHandlerProtocol]
    affinity: ConversationHostAffinity | None
    draining: bool = False


class ConversationRunner:
    """The loop for one conversation in one worker, from a wake-up until the lease is given up."""

    def __init__(self, context: WorkerSharedDependencies, wakeup: WakeupMessage) -> None:
        self.wakeup: WakeupMessage | None = wakeup
        self._was_redelivered = wakeup.deliveries > 1
        self._seconds_unattended = wakeup.seconds_waited
        self.lease = ConversationLease(context.heartbeat, wakeup.conversation)
        self._context, self._worker_id = context, context.heartbeat.worker
        self._pool, self._actor = context.wakeups.pool, context.wakeups.service
        self._session = WorkerConversationSession(context.log, wakeup.conversation, self._actor)
        self.notify = self._session.notify
        self._state = self._session.state
        self._handler = context.handler(self._session)
        self._handler_error: Exception | None = None
        self._due: Work | None = None
        self._lease_check = asyncio.Event()
        self._asked_host: str | None = None
        self._cause: TracedEvent | None = None
        self._last_busy = time.monotonic()

    @property
    def waits_for_children(self) -> bool:
        return self._state.delegating

    async def wake(self, wakeup: WakeupMessage) -> None:
        """Keep the newer of two wake-ups and acknowledge the older, which the newer one covers."""
        older, self.wakeup = self.wakeup, wakeup
        if older and older.seq > wakeup.seq:
            older, self.wakeup = wakeup, older
        self._session.notify()
        if older and older.seq != self.wakeup.seq:
            await self._context.wakeups.ack(older)

    async def tick(self) -> None:
        """Called each second. It usually wakes no task, as there may be thousands of runners."""
        if self._is_idle or self.lease.needs_renewal:
            self._lease_check.set()
        if self.wakeup:
            await self._context.wakeups.extend(self.wakeup)

    async def run(self) -> str:
        """Run until the conversation is idle or another worker has the lease. Return the holder."""
        if (holder := await self.lease.hold()) != self._worker_id:
            return holder
        await wait_for_loss_check(self._context.log.connection)
        newest = await self._context.log.last_seq(self._state.id)
        if not newest and (wakeup := self.wakeup):
            self.wakeup = None
            await self._context.wakeups.ack(wakeup)
            return holder
        return (
            await first_completed(self._follow(), self._work(newest), self._keep_lease()) or holder
        )

    async def _follow(self) -> None:
        async with aclosing(self._context.log.follow_traced(self._state.id)) as entries:
            async for event, trace in entries:
                counted, before = not fold(self._state, event).void, self._due
                self._due = work = due_in(self._pool, self._actor, self._state)
                if counted and not self._state.deleted:
                    if work and not (before and before.id == work.id):
                        self._cause = event, trace
                    self._show_handler(event)
                self._last_busy = time.monotonic()
                self._session.notify()

    def _show_handler(self, event: Event) -> None:
        """Pass an event to the handler. An error is kept, and fails the next piece of work."""
        if self._handler_error is None:
            try:
                self._handler.on_event(event)
            except Exception as error:
                self._handler_error = error

    async def _work(self, newest: int) -> str | None:
        await self._session.until(lambda: self._state.seq >= newest)
        if self._state.too_new:
            raise HandrailError("This conversation is for a newer worker.")
        if self._due and self._seconds_unattended:
            await self._session.report_downtime(self._seconds_unattended)
        async with self._session.run_when(self._is_queued, self._announce_admission):
            return await self._do_what_is_due()

    def _host_to_ask(self, affinity: ConversationHostAffinity) -> str | None:
        """Return the conversation's preferred host, unless it is this one or has been asked."""
        host = affinity.preferred_host(self._state)
        return None if host in (affinity.own_host, self._asked_host) else host

    async def _worker_on(self, host: str, even_if_full: bool) -> str | None:
        self._asked_host = host
        return await worker_on(self._context.log, self._pool, self._actor, host, even_if_full)

    def _is_queued(self) -> bool:
        return self._actor in self._state.queued and self._due is not None

    async def _announce_admission(self) -> None:
        while True:
            await self._session.until(self._is_queued)
            await self._session.append(QueuedWorkStartedPayload(), f"admitted:{new_id()}")

    async def _do_what_is_due(self) -> str | None:
        while not self._context.draining or (self._due and self._due.starts_while_draining):
            work, affinity = self._due, self._context.affinity
            if work and affinity and (host := self._host_to_ask(affinity)):
                if nearer := await self._worker_on(host, affinity.must_stay(self._state)):
                    return nearer
            elif work and self.lease.is_valid:
                await self._attempt(work)
            elif not work and (wakeup := self.wakeup) and wakeup.seq <= self._state.seq:
                self.wakeup = None
                await self._context.wakeups.ack(wakeup)
            elif work:
                await self._session.changed()
            else:
                await self._session.until(self._has_news)
        return None

    def _has_news(self) -> bool:
        folded = self.wakeup and self.wakeup.seq <= self._state.seq
        return bool(self._due or folded or self._context.draining)

    async def _attempt(self, work: Work) -> None:
        def settled() -> bool:
            is_dropped = self._context.draining and work.is_dropped_when_draining
            return is_dropped or (now := self._due) is None or now.id != work.id

        async def traced() -> None:
            assert self._cause
            (event, trace), service = self._cause, {"handrail.service": self._actor}
            self._context.load_reporter.record_lag(event)
            telemetry.failovers.add(int(self._was_redelivered), service)
            attributes = service | {"gen_ai.conversation.id": self._state.id}
            fresh = work.starts_new_trace(self._state)
            with telemetry.span(work.span_name, trace, attributes, fresh=fresh):
                await self._handle(work, settled)

        async with background(traced()) as attempt:
            attempt.add_done_callback(lambda _: self._session.notify())
            await self._session.until(lambda: settled() or attempt.done())
            if attempt.done():
                attempt.result()

    async def _handle(self, work: Work, settled: Callable[[], bool]) -> None:
        turn = self._state.turn
        try:
            if self._handler_error:
                raise self._handler_error
            suspect_crash, self._was_redelivered = self._was_redelivered, False
            connection = self._context.log.connection
            async with (
                counting_crashes(connection, self.lease.key, work.id)
                if suspect_crash
                else nullcontext()
            ):
                await self._handler.handle(work)
            if settled() or self._state.turn != turn:
                return
            raise RuntimeError(f"{work.id} is still due after its handler ended")
        except HandrailError as error:
            code, message = error.code, str(error)
        except Exception as error:
            logger.exception("a handler failed", work=work.id)
            code = "internal"
            message = f"The {self._actor} service failed: {one_line(repr(error))}"
        failure = ServiceFailurePayload(work=work.id, code=code, message=well_formed(message))
        await self._session.append(failure, f"error:{new_id()}")

    async def _keep_lease(self) -> str | None:
        """Renew the lease until the conversation is idle, or return the worker that took it."""
        while True:
            await self._lease_check.wait()
            self._lease_check.clear()
            if self._is_idle:
                return None
            with suppress(ServiceUnavailableError):
                if (holder := await self.lease.hold()) != self._worker_id:
                    return holder
                self._session.notify()

    @property
    def _is_idle(self) -> bool:
        if self.wakeup:
            return False
        # A queued conversation is dropped soon. Otherwise two full services could each keep a
        # slot for a conversation that waits in the other's queue.
        waits = self._state.is_idle or self._state.queued or self._state.delegating
        linger = LINGER_IDLE_SECONDS if waits else LINGER_RUNNING_SECONDS
        return time.monotonic() - self._last_busy > linger
