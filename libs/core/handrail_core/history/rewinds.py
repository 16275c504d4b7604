"""The steps of a rewind: its request, a runtime's preview, the check, and the rewind itself."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import ValidationError

from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.queries import ask, first_answering
from handrail_core.api import ConversationBackend
from handrail_core.conversation_handle import EventOrFrame, open_handle
from handrail_core.history import inherited_history
from handrail_schemas import subjects
from handrail_schemas.errors import (
    InvalidInputError,
    ServiceUnavailableError,
    StateConflictError,
    explain,
)
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import RewindRequestPayload
from handrail_schemas.fold import timeline
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.limits import REWIND_SECONDS
from handrail_schemas.rpc.rewinds import (
    RewindFileChangesPreview,
    RewindPreviewAnswer,
    RewindPreviewQuery,
)


def preview_subject(tenant: str, runtime: str) -> str:
    """Return the subject for previews of `runtime`, which is a pool or a host."""
    return subjects.files(tenant, f"rewind-{runtime}")


async def request(
    source: inherited_history.EventAndBlobSource, conversation: str, at: str, **choices: Any
) -> RewindRequestPayload:
    """Build a rewind.

    Raise InvalidInputError if there is no such point, or its wanted files are unknown.
    """
    point = timeline.find_point(await inherited_history.counted_events(source, conversation), at)
    try:
        rewind = RewindRequestPayload(to=point.events[-1].event_id, **choices)
    except ValidationError as error:
        raise InvalidInputError(explain(error)) from None
    if rewind.files:
        _ = point.snapshot
    return rewind


async def preview(
    log: EventLog, state: ConversationState, rewind: RewindRequestPayload, pool: str | None = None
) -> RewindFileChangesPreview:
    """Get a preview, from a runtime that has the folder if possible. Others use checkpoints."""
    pool = pool or settings_of(state).pool
    own_pools = [] if pool == subjects.SHARED_POOL else [pool]
    runtimes = filter(None, (*own_pools, state.sandbox.host, subjects.SHARED_POOL))
    candidates = (preview_subject(log.tenant, runtime) for runtime in runtimes)
    subject = await first_answering(log.connection, "runtime", candidates)
    query = RewindPreviewQuery(conversation=state.id, rewind=rewind)
    answer = await ask(
        log.connection, "runtime", subject, query, RewindPreviewAnswer, REWIND_SECONDS
    )
    return answer.preview


async def check(
    state: ConversationState,
    rewind: RewindRequestPayload,
    get_preview: Callable[
        [ConversationState, RewindRequestPayload], Awaitable[RewindFileChangesPreview]
    ],
) -> None:
    """Refuse a rewind before it is on the log, where it would already stop the conversation.

    The runtime checks again before it changes a file, so it is safe to go on without a preview.
    """
    if rewind.files and not (state.claimed or state.rewinding):
        with suppress(ServiceUnavailableError):
            if refusal := (await get_preview(state, rewind)).refusal(rewind):
                raise StateConflictError(refusal)


async def rewind(
    backend: ConversationBackend,
    state: ConversationState,
    rewind: RewindRequestPayload,
    on_item: Callable[[EventOrFrame], None] = lambda _: None,
) -> Event:
    """Carry out a rewind, and return the `rewound` event."""
    async with open_handle(backend.conversations, state, on_item) as handle:
        return await backend.with_watchdog(
            handle.rewind(rewind, partial(backend.ensure_workers, state.id))
        )
