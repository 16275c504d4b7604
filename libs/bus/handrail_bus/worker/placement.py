"""Routes a wake-up to the lease's holder, a worker on the preferred host, or one with capacity.

Safety does not depend on any of this, because a lost wake-up is delivered again.
"""

from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass

from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.queries import ask
from handrail_bus.worker.leases import Lease
from handrail_bus.worker.wakeups import WakeupConsumer, WakeupMessage
from handrail_schemas import subjects
from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.events.envelope import SCHEMA_VERSION, PublishedEventBody
from handrail_schemas.fold.due_work import Work, due
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import new_id

HOST_SECONDS = 1.5  # A frozen host delays a failover by this much.
FIRST_RETRY_SECONDS = 0.02
RETRY_SECONDS = 1.0
QUEUED_AFTER = 6  # This many deliveries mean that every worker was full for about a second.
RECHECK_EVERY = 30


@dataclass(frozen=True)
class ConversationHostAffinity:
    """A service's rule for sending a conversation back to the host that last worked on it."""

    own_host: str
    preferred_host: Callable[[ConversationState], str | None]
    must_stay: Callable[[ConversationState], bool]
    """Whether the conversation goes to its preferred host even if that host is full."""


class HostAvailabilityAnswer(LazyPydanticModel):
    """A host's answer to whether it can take a conversation."""

    worker: str | None
    """The worker's id, or None if the worker is stopping."""
    full: bool


def due_in(pool: str, service: str, state: ConversationState) -> Work | None:
    return due(state, service) if state.settings and state.settings.pool == pool else None


async def worker_on(
    log: EventLog, pool: str, service: str, host: str, even_if_full: bool
) -> str | None:
    subject = subjects.host(log.tenant, pool, host)
    with suppress(ServiceUnavailableError, ValueError):
        capacity = await ask(
            log.connection, service, subject, None, HostAvailabilityAnswer, HOST_SECONDS
        )
        return capacity.worker if even_if_full or not capacity.full else None
    return None


async def decline_wakeup(
    log: EventLog, wakeups: WakeupConsumer, wakeup: WakeupMessage, lease: Lease
) -> None:
    """Forward or nak a wake-up in a full worker. If all workers are full, append `queued`."""
    with suppress(ServiceUnavailableError):
        if subjects.is_name(holder := await lease.holder()):
            await wakeups.forward(wakeup, holder)
            return
        if wakeup.deliveries % RECHECK_EVERY == QUEUED_AFTER and await _record_queued(
            log, wakeups, wakeup
        ):
            await wakeups.ack(wakeup)
            return
    delay = FIRST_RETRY_SECONDS * 2 ** min(wakeup.deliveries - 1, QUEUED_AFTER)
    await wakeups.nak(wakeup, min(delay, RETRY_SECONDS))


async def _record_queued(log: EventLog, wakeups: WakeupConsumer, wakeup: WakeupMessage) -> bool:
    """Record on the log that the work is queued. Return True if no work turns out to be due."""
    state, service = ConversationState(wakeup.conversation), wakeups.service
    async with aclosing(log.read(state.id)) as events:
        async for event in events:
            fold(state, event)
    if not due_in(wakeups.pool, service, state):
        return state.seq >= wakeup.seq and not state.too_new
    if service not in state.queued:
        body = PublishedEventBody(
            schema_version=SCHEMA_VERSION, idempotency_key=f"queued:{new_id()}"
        )
        await log.append(state.id, service, "queued", body)
    return False
