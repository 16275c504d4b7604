"""One service's view of one conversation: what a handler is given, and what it must be."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

from handrail_bus import awake, telemetry
from handrail_bus.log import Log
from handrail_bus.logs import logger
from handrail_bus.tasks import stop
from handrail_schemas import subjects
from handrail_schemas.costs import Cost
from handrail_schemas.due import Work
from handrail_schemas.events import Body, Event
from handrail_schemas.logins import without_logins
from handrail_schemas.payloads import KIND_OF, Created, Downtime, Failure, Payload
from handrail_schemas.state import State
from handrail_schemas.summary import settings_of
from handrail_schemas.transient import Frame
from handrail_schemas.upcast import SCHEMA_VERSION
from handrail_schemas.values import new_id

Condition = Callable[[], object]


class Handler(Protocol):
    """A service's part in one conversation."""

    def see(self, event: Event) -> None:
        """Hear of each event that counted, from the first, right after it was folded."""

    async def handle(self, work: Work) -> None:
        """Append what settles `work`. Cancelled as soon as that is no longer due.

        An exception becomes an error event, which stops the conversation until it is resumed.
        """


class Session:
    def __init__(self, log: Log, conversation: str, actor: str) -> None:
        self.state = State(conversation)
        self.tenant = log.tenant
        self.log = log
        self._actor = actor
        self._waiting: dict[asyncio.Future[None], Condition] = {}

    @property
    def settings(self) -> Created:
        return settings_of(self.state)

    @property
    def now(self) -> datetime:
        """The time to measure budgets against, without downtime that is not on the log yet."""
        return self.now_for(self.state)

    def now_for(self, state: State) -> datetime:
        """Like `now`, for another conversation, such as a sub-agent's."""
        return datetime.now(UTC) - timedelta(seconds=self._seconds_missed(state.working_since))

    def _seconds_missed(self, since: datetime | None) -> float:
        """For how long this worker was frozen, not running or without the bus."""
        if since is None:
            return 0
        # The two overlap, because a frozen process also loses its link.
        disconnected = self.log.connection.seconds_disconnected(since.timestamp())
        return max(awake.clock().seconds_missed(since), disconnected)

    async def append(
        self,
        payload: Payload,
        key: str,
        parent: str | None = None,
        cost: Cost | None = None,
        blobs: Sequence[str] = (),
    ) -> bool:
        """Append an event and read it back. True if it counted, and not a rival with its key."""
        event_id, parent = new_id(), parent or self.state.last_event_id
        if isinstance(payload, Failure):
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
        return (self._actor, event_id) in self.state.event_ids

    async def report_downtime(self, unattended: float = 0) -> None:
        """The fold counts the time up to a worker's next event as work, so this must come first.

        `unattended` is for how long the work is known to have waited for a worker.
        """
        since = self.state.working_since
        if since is None or self.state.rules < 2:
            return
        unattended = min(unattended, (datetime.now(UTC) - since).total_seconds())
        if (missed := max(unattended, self._seconds_missed(since))) >= awake.SHORTEST_GAP_SECONDS:
            seq = await self.post(Downtime(seconds=missed), f"downtime:{since.isoformat()}")
            await self.until(lambda: self.state.seq >= seq)

    async def post(self, payload: Payload, key: str, **envelope: Any) -> int:
        """Append without reading back, which also works once the worker has left."""
        if isinstance(payload, Failure):
            payload = payload.model_copy(update={"message": without_logins(payload.message)})
        fields: dict[str, Any] = {"event_id": new_id(), "payload": payload.model_dump()} | envelope
        body = Body(schema_version=SCHEMA_VERSION, idempotency_key=key, **fields)
        kind = KIND_OF[type(payload)]
        return await self.log.append(self.state.id, self._actor, kind, body, patience=math.inf)

    async def show(self, work: Work, type: str, text: str) -> None:
        """Tell whoever is watching now."""
        if type in ("status", "retry"):  # such as why a request is being tried again
            text = without_logins(text)
        frame = Frame(type=type, work=work.id, text=text).model_dump_json().encode()
        await self.log.connection.publish(subjects.live(self.tenant, self.state.id), frame)

    async def until(self, condition: Condition) -> None:
        while not condition():
            await self._once(condition)

    async def changed(self) -> None:
        await self._once(lambda: True)

    @asynccontextmanager
    async def beside(
        self, condition: Condition, work: Callable[[], Coroutine[Any, Any, None]]
    ) -> AsyncIterator[None]:
        """Begin `work` if the condition comes true during the block, and end it with that."""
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
        """Conditions are looked at here, so that nobody is woken for nothing."""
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
