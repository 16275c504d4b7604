"""Stops a conversation whose workers are about to leave, so that it can be resumed later."""

from contextlib import aclosing

from handrail_core.api import ConversationStoreProtocol
from handrail_schemas.events.payloads import InterruptPayload, PausePayload
from handrail_schemas.fold.state import ConversationState


async def wind_down(conversations: ConversationStoreProtocol, conversation: str) -> None:
    """Interrupt the conversation if it is at work, and wait for a running command to end."""
    state = await conversations.load(conversation)
    if state.is_idle and not state.claimed:
        return
    if state.delegating and (state.is_idle or state.phase == "paused"):
        await _pause_children(conversations, state)
        return
    await conversations.post(conversation, InterruptPayload())
    async with aclosing(conversations.watch(state)) as items:
        while state.claimed or not state.is_idle:
            await anext(items)


async def _pause_children(
    conversations: ConversationStoreProtocol, state: ConversationState
) -> None:
    """Pause the sub-agents, which wait for a person, so that a later `resume` can continue."""
    if any(child.status in ("running", "queued") for child in state.current_children):
        await conversations.post(state.id, PausePayload())
        async with aclosing(conversations.watch(state)) as items:
            while state.delegating and not state.children_are_stopped:
                await anext(items)
