"""Resumes a conversation, and the parent or the sub-agents that it depends on.

In each function, `flags` names the settings that the user wants changed first.
"""

from contextlib import aclosing
from typing import Any

from handrail_core.api import ConversationBackend, ConversationStoreProtocol
from handrail_core.control import settings_changes
from handrail_schemas.errors import StateConflictError
from handrail_schemas.events.payloads import PausePayload, ResumePayload
from handrail_schemas.fold.state import RESUMABLE, ConversationState
from handrail_schemas.fold.summary import settings_of


async def resume(backend: ConversationBackend, conversation: str, flags: dict[str, Any]) -> None:
    """Set a conversation going again, and find it workers if it has none."""
    conversations = backend.conversations
    state = await conversations.load(conversation)
    if (change := settings_changes.on_resume(state, backend.settings, flags)).model_fields_set:
        await conversations.post(conversation, change)
        state = await conversations.load(conversation)
    if pool := await backend.adopt(state):
        await conversations.post(conversation, ResumePayload(pool=pool))
    elif state.status in RESUMABLE:
        await conversations.post(conversation, ResumePayload())


async def resume_with_subagents(
    backend: ConversationBackend, conversation: str, flags: dict[str, Any]
) -> None:
    """Like `resume`, but also restart the stopped sub-agents of a conversation under old rules."""
    state = await backend.conversations.load(conversation)
    if state.rules < 2 and _waits_for_stopped_children(state):
        # Under these rules the parent shows as running, so a resume counts only after a pause.
        await backend.conversations.post(conversation, PausePayload())
    await resume(backend, conversation, flags)


async def resume_if_unfinished(
    backend: ConversationBackend, conversation: str, flags: dict[str, Any]
) -> None:
    """Resume a conversation, unless it has no work left and only waits for a message."""
    if (await backend.conversations.load(conversation)).status not in ("finished", "idle"):
        await resume_with_subagents(backend, conversation, flags)


async def resume_after_message(
    backend: ConversationBackend, before: ConversationState, flags: dict[str, Any]
) -> None:
    """Resume a conversation that a message does not set going, given its state before the message.

    That is one which the user has paused, or which waits for stopped sub-agents.
    """
    if before.phase == "paused" or before.awaited_children:
        await resume(backend, before.id, flags)


async def resume_if_stopped(
    backend: ConversationBackend,
    state: ConversationState,
    flags: dict[str, Any],
    *,
    just_prompted: bool,
) -> ConversationState | None:
    """Resume a conversation, or its root, if it would not go on. Return the one that was resumed.

    If the user has just prompted it, an error is the answer to that, and is not resumed from.
    """
    if root := await _stopped_root(backend, state):
        await resume_with_subagents(backend, root.id, flags)  # Its workers adopt the sub-agent.
        if state.status == "paused":
            await backend.conversations.post(state.id, ResumePayload())
        return root
    has_stopped = state.status in RESUMABLE or _waits_for_stopped_children(state)
    if (
        state.phase == "paused"
        or (has_stopped and not just_prompted)
        or (not state.is_idle and not await backend.is_served(state))
    ):
        await resume_with_subagents(backend, state.id, flags)
        return state
    return None


async def accept_lost_events(
    conversations: ConversationStoreProtocol, state: ConversationState
) -> ConversationState:
    """Accept that the log has lost events, if it has, without resuming. Return the state after."""
    if not state.loss:
        return state
    await conversations.submit(state.id, ResumePayload(accept_loss=True, hold=True))
    return await conversations.load(state.id)


async def conversation_to_resume(
    backend: ConversationBackend, state: ConversationState
) -> ConversationState:
    """Return a sub-agent's stopped root, or else the conversation itself.

    Raise StateConflictError if its log has lost events, and the user has not accepted the loss.
    """
    target = await _stopped_root(backend, state) or state
    if target.loss:
        raise StateConflictError(f"{target.loss}.")
    return target


async def _stopped_root(
    backend: ConversationBackend, state: ConversationState
) -> ConversationState | None:
    """Return a sub-agent's root, if the root must be resumed before the sub-agent can report."""
    if (lineage := settings_of(state).lineage) and not state.is_over:
        root = await backend.conversations.load(lineage.ancestors[0])
        report, call = root.subagents.reports.get([*lineage.ancestors, state.id][1]), root.claimed
        if not (call and root.delegating) or (report and report.action_id != call.id):
            return None  # the root is not waiting for this sub-agent
        if root.phase in ("paused", "error") or await backend.is_orphan(root):
            return root
    return None


def _waits_for_stopped_children(state: ConversationState) -> bool:
    return state.phase == "running" and not state.holder and bool(state.awaited_children)


async def wait_for_root(backend: ConversationBackend, child: ConversationState, root: str) -> None:
    """Wait until the root is idle and has seen the answers to the sub-agent's questions."""
    state, unanswered = await backend.conversations.load(root), {a.id for a in child.questions}

    def is_behind() -> bool:
        return any(a.subagent_id == child.id and a.id not in unanswered for a in state.questions)

    async with aclosing(backend.conversations.watch(state)) as items:
        while not state.is_idle or (state.phase == "running" and is_behind()):
            await anext(items)
