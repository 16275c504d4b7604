"""The interface between the worker and a service: the handler, and the session that it is given."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

from handrail_bus.log.event_log import EventLog
from handrail_common import awake_clock, telemetry
from handrail_common.logger import logger
from handrail_common.tasks import stop
from handrail_schemas import subjects
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.envelope import SCHEMA_VERSION, Event, PublishedEventBody
from handrail_schemas.events.frames import LiveProgressFrame
from handrail_schemas.events.payloads import (
    KIND_OF,
    ConversationCreatedPayload,
    EventPayload,
    ServiceFailurePayload,
    WorkerDowntimePayload,
)
from handrail_schemas.fold.due_work import Work
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.formats.url_credentials import without_logins

Condition = Callable[[], object]


class ServiceWorkHandlerProtocol(Protocol):
    """The code that one service runs for one conversation."""

    def on_event(self, event: Event) -> None:
        """Receive each event that is not void, from the first one, right after it was folded."""

    async def handle(self, work: Work) -> None:
        """Do `work` and append its result. The call is cancelled once the work is no longer due.

        An exception becomes an error event, which stops the conversation until it is resumed.
        """


class WorkerConversationSession:
    """Lets a handler read one conversation's state, append events, and wait for conditions."""

    def __init__(self, log: EventLog, conversation: str, actor: str) -> None:
        self.state = ConversationState(conversation)
        self.tenant = log.tenant
        self.log = log
        self._actor = actor
        self._waiting: dict[asyncio.Future[None], Condition] = {}

    @property
    def settings(self) -> ConversationCreatedPayload:
        return settings_of(self.state)

    @property
    def now(self) -> datetime:
        """The time to measure budgets against, without downtime that is not on the log yet."""
        return self.now_for(self.state)

    def now_for(self, state: ConversationState) -> datetime:
        """Like `now`, for another conversation, such as a sub-agent's."""
        return datetime.now(UTC) - timedelta(seconds=self._seconds_missed(state.working_time.since))

    def _seconds_missed(self, since: datetime | None) -> float:
        """Return for how long this worker was frozen, not running or disconnected from the bus."""
        if since is None:
            return 0
        # The two overlap, because a frozen process also loses its link.
        disconnected = self.log.connection.seconds_disconnected(since.timestamp())
        return max(awake_clock.clock().seconds_missed(since), disconnected)

    async def append(
        self,
        payload: EventPayload,
        key: str,
        parent: str | None = None,
        cost: Cost | None = None,
        blobs: Sequence[str] = (),
    ) -> bool:
        """Append an event and wait until it is folded. Return whether this very event counted.

        It does not count if, for example, another worker appended an event with the same key first.
        """
        event_id, parent = new_id(), parent or self.state.last_event_id
        if isinstance(payload, ServiceFailurePayload):
            telemetry.mark_failed(payload.code)
            logger.warning("stopped a conversation", code=payload.code)
        await self.log.connection.wait_until_connected()
        await self.report_downtime()
        seq = await self.post(
            payload,
            key,
            event_id=event_id,
            parent_event_id=parent,
            cost=cost,
            artifact_refs=list(blobs),
        )
        await self.until(lambda: self.state.seq >= seq)
        return (self._actor, event_id) in self.state.seen.event_ids

    async def report_downtime(self, unattended: float = 0) -> None:
        """Record downtime before any other event, or the fold would count that time as work.

        `unattended` is the number of seconds that the work is known to have waited for a worker.
        """
        since = self.state.working_time.since
        if since is None or self.state.rules < 2:
            return
        unattended = min(unattended, (datetime.now(UTC) - since).total_seconds())
        if (
            missed := max(unattended, self._seconds_missed(since))
        ) >= awake_clock.SHORTEST_GAP_SECONDS:
            seq = await self.post(
                WorkerDowntimePayload(seconds=missed), f"downtime:{since.isoformat()}"
            )
            await self.until(lambda: self.state.seq >= seq)

    async def post(self, payload: EventPayload, key: str, **envelope: Any) -> int:
        """Append without reading back. This also works after the worker left the conversation."""
        if isinstance(payload, ServiceFailurePayload):
            payload = payload.model_copy(update={"message": without_logins(payload.message)})
        fields: dict[str, Any] = {"event_id": new_id(), "payload": payload.model_dump()} | envelope
        body = PublishedEventBody(schema_version=SCHEMA_VERSION, idempotency_key=key, **fields)
        kind = KIND_OF[type(payload)]
        return await self.log.append(self.state.id, self._actor, kind, body, timeout=math.inf)

    async def show(self, work: Work, type: str, text: str) -> None:
        """Publish a live frame to current watchers. Frames are not stored."""
        if type in ("status", "retry"):  # The reason for a retry may quote a URL with a login.
            text = without_logins(text)
        frame = LiveProgressFrame(type=type, work=work.id, text=text).model_dump_json().encode()
        await self.log.connection.publish(subjects.live(self.tenant, self.state.id), frame)

    async def until(self, condition: Condition) -> None:
        while not condition():
            await self._once(condition)

    async def changed(self) -> None:
        await self._once(lambda: True)

    @asynccontextmanager
    async def run_when(
        self, condition: Condition, work: Callable[[], Coroutine[Any, Any, None]]
    ) -> AsyncIterator[None]:
        """Start `work` if the condition becomes true during the block, and cancel it at the end."""
        tasks, signal, over = list[asyncio.Task[None]](), self._once(condition), False

        async def logged() -> None:
            try:
                await work()
            except Exception:
                logger.exception("work beside a handler failed")

        def begin(_: object) -> None:
            if not over:
                tasks.append(asyncio.create_task(logged()))

        signal.add_done_callback(begin)
        if condition():
            signal.set_result(None)
        try:
            yield
        finally:
            over = True
            signal.cancel()
            await stop(*tasks)

    def notify(self) -> None:
        """Wake the waiters whose conditions hold. Checking here avoids waking tasks needlessly."""
        waiting, self._waiting = self._waiting, {}
        for signal, condition in waiting.items():
            if signal.done():
                continue
            if condition():
                signal.set_result(None)
            else:
                self._waiting[signal] = condition

    def _once(self, condition: Condition) -> asyncio.Future[None]:
        signal = asyncio.Future[None]()
        self._waiting[signal] = condition
        return signal
