"""Asks for a portal, and waits for the runtime to open it.

A person may take longer to approve than a request can wait. So the caller is told to come back, and
its next request takes up the earlier one instead of asking again.
"""

import asyncio
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

from handrail_core.conversations import ConversationStore
from handrail_core.files import runtime_queries
from handrail_schemas import limits
from handrail_schemas.errors import ForbiddenError, ServiceUnavailableError, StateConflictError
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.events.payloads import (
    ApprovalDecisionPayload,
    SandboxPortalOpenedPayload,
    SandboxPortalRequestPayload,
    SecurityVerdictPayload,
)
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of

WAIT_SECONDS = limits.SANDBOX_START_SECONDS + limits.PORTAL_START_SECONDS
APPROVAL_WAIT_SECONDS = 3.0
"""This is long enough for an approval that a program gives."""
APPROVAL_LASTS = timedelta(minutes=10)


async def open_or_join(
    conversations: ConversationStore, id: str, portal: SandboxPortalRequestPayload
) -> SandboxPortalOpenedPayload:
    state = ConversationState(id)
    earlier, approved = await _read_requests(conversations, state, portal)
    settings_of(state)
    await runtime_queries.check_served(conversations.log, state)
    if approved and approved.sandbox_id and approved.sandbox_id == state.sandbox.id:
        return approved
    if earlier:
        return await _answer(conversations, state, earlier)
    return await _answer(conversations, state, await conversations.submit(id, portal))


async def _read_requests(
    conversations: ConversationStore, state: ConversationState, portal: SandboxPortalRequestPayload
) -> tuple[Event | None, SandboxPortalOpenedPayload | None]:
    """Folds the log. Returns an identical pending request and a recent approved opening, if any."""
    requests: dict[str, Event] = {}
    approved_at: dict[str, datetime] = {}
    approved = None
    async for event in conversations.read(state):
        if event.void:
            continue
        match payload := content(event):
            case SandboxPortalRequestPayload() if payload == portal:
                requests[event.event_id] = event
            case ApprovalDecisionPayload() if payload.action_id in requests:
                approved_at[payload.action_id] = event.timestamp
            case SandboxPortalOpenedPayload() if payload.portal_id in approved_at:
                recent = datetime.now(UTC) - approved_at[payload.portal_id] < APPROVAL_LASTS
                approved = payload if recent else None
    return next((event for id, event in requests.items() if id in state.portals), None), approved


async def _answer(
    conversations: ConversationStore, state: ConversationState, request_event: Event
) -> SandboxPortalOpenedPayload:
    try:
        async with aclosing(conversations.watch(state)) as log, asyncio.timeout(None) as deadline:
            waited = None
            while True:
                if (waits := _waits(state, request_event)) != waited:
                    seconds = APPROVAL_WAIT_SECONDS if waits else WAIT_SECONDS
                    deadline.reschedule(asyncio.get_running_loop().time() + seconds)
                    waited = waits
                event = await anext(log)
                if not isinstance(event, Event) or event.seq < request_event.seq:
                    continue
                if request_event.event_id not in state.portals:
                    return _outcome(event)
    except TimeoutError:
        if _waits(state, request_event):
            raise StateConflictError(
                f"The policy asks for approval of this portal, as action {request_event.event_id}. "
                "Approve it, and then open the portal again."
            ) from None
        raise ServiceUnavailableError(
            f"It did not open within {WAIT_SECONDS} s. Try again."
        ) from None


def _waits(state: ConversationState, event: Event) -> bool:
    return event.event_id in state.portals and state.portals[event.event_id].waiting


def _outcome(event: Event) -> SandboxPortalOpenedPayload:
    """`event` is the one that ended the request."""
    match ending := content(event):
        case SandboxPortalOpenedPayload():
            return ending
        case SecurityVerdictPayload():
            raise ForbiddenError(f"It was not opened: {ending.reason.rstrip('.')}.")
        case ApprovalDecisionPayload():
            raise ForbiddenError(f"It was not opened, as it was rejected. {ending.reason}".strip())
    raise StateConflictError(f"It was not opened. {event.payload.get('message', '')}".strip())
