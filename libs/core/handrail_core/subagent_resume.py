"""Resumes a conversation together with the parent or the sub-agents that it depends on."""

from contextlib import aclosing
from typing import Any

from handrail_core.api import Backend
from handrail_schemas.events.payloads import Pause, Resume
from handrail_schemas.fold.state import State
from handrail_schemas.fold.summary import settings_of


async def stopped_root(backend: Backend, state: State) -> State | None:
    """Return a sub-agent's root, if the root must be resumed before the sub-agent can report."""
    if (lineage := settings_of(state).lineage) and not state.is_over:
        root = await backend.conversations.load(lineage.ancestors[0])
        report, call = root.subagents.reports.get([*lineage.ancestors, state.id][1]), root.claimed
        if not (call and root.delegating) or (report and report.action_id != call.id):
            return None  # the root is not waiting for this sub-agent
        if root.phase in ("paused", "error") or await backend.is_orphan(root):
            return root
    return None


def waits_for_stopped_children(state: State) -> bool:
    return state.phase == "running" and not state.holder and bool(state.awaited_children)


async def resume(backend: Backend, conversation: str, flags: dict[str, Any]) -> None:
    state = await backend.conversations.load(conversation)
    if state.rules < 2 and waits_for_stopped_children(state):
        # Under these rules the parent shows as running, so a resume counts only after a pause.
        await backend.conversations.post(conversation, Pause())
    await backend.resume(conversation, flags)


async def resume_with_root(
    backend: Backend, child: State, root: State, flags: dict[str, Any]
) -> None:
    """Resume a root and its sub-agent. The root's workers move the sub-agent to their own pool."""
    await resume(backend, root.id, flags)
    if child.status == "paused":
        await backend.conversations.post(child.id, Resume())


async def wait_for_root(backend: Backend, child: State, root: str) -> None:
    """Wait until the root is idle and has seen the answers to the sub-agent's questions."""
    state, unanswered = await backend.conversations.load(root), {a.id for a in child.questions}

    def is_behind() -> bool:
        return any(a.subagent_id == child.id and a.id not in unanswered for a in state.questions)

    async with aclosing(backend.conversations.watch(state)) as items:
        while not state.is_idle or (state.phase == "running" and is_behind()):
            await anext(items)
