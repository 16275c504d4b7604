"""The rules for acting on an orphan, which is a conversation whose process has ended."""

from typing import Literal

from handrail_core.api import ConversationBackend
from handrail_schemas.fold.state import ConversationState

PendingResume = Literal["now", "later"]


async def follow_up_event(backend: ConversationBackend, conversation: str) -> PendingResume | None:
    """Follow up a user's event that no worker may have seen, and say if a resume is needed.

    An interrupt is carried out here if the conversation is an orphan. The result is "now" if the
    event has left an orphan with work to do, which the caller should resume in its own process.
    It is "later" if the conversation will not go on until the user resumes it.
    """
    state = await backend.conversations.load(conversation)
    if state.phase == "running" and await backend.is_orphan(state):
        return "now"
    if state.phase == "interrupted" and not state.is_idle and await backend.is_orphan(state):
        await backend.interrupt_orphan(state)
    if state.status == "paused" or (
        state.phase == "running" and not await backend.is_served(state)
    ):
        return "later"
    return None


async def ensure_workers_for_holder(
    backend: ConversationBackend, state: ConversationState, by: str
) -> None:
    """Replace workers that have left since a takeover, but only if `by` still has control."""
    if state.is_controlled_by(by):
        await backend.ensure_workers(state.id)
