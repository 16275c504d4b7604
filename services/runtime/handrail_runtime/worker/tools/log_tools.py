"""The tools that are answered from the log. They change nothing, so any runtime may answer."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing

from handrail_bus.worker.session import WorkerConversationSession
from handrail_core.conversations import ConversationStore
from handrail_core.history import inherited_history
from handrail_schemas import tools
from handrail_schemas.errors import one_line
from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import content
from handrail_schemas.fold import timeline
from handrail_schemas.fold.state import ToolCallState
from handrail_schemas.limits import RECALL_CHARS
from handrail_schemas.tools.results import render

AROUND_CHARS = 80
MAX_MATCHES = 15


async def answer(session: WorkerConversationSession, tool: tools.Tool) -> str:
    """Return the output of a call. Raises UnrunnableToolCallError if there is no answer."""
    state = session.state
    match tool:
        case tools.FinishTool():
            return tool.message
        case tools.TaskTrackerTool():
            plan = tools.plan_in(state.plan) if tool.task_list is None else tool.task_list
            return tools.plan_text(plan) or "There is no plan."
        case tools.LoadSkillTool():
            guides = state.guidance.guides if state.guidance else []
            names = [guide.name for guide in guides if guide.listed]
            if tool.skill.casefold() not in map(str.casefold, names):
                known = one_line(", ".join(names), 1000) or "none"
                raise tools.UnrunnableToolCallError(
                    f"there is no skill {tool.skill[:64]!r}. The skills are: {known}"
                )
            return "The skill follows."
        case tools.McpServerPolicyCheckSystemAction():
            return ""
        case tools.RecallHistoryTool(step=int() as step):
            return await _step(session, step, tool.offset)
        case tools.RecallHistoryTool():
            return await _search(session, tool.search or "")
    return "Noted."


async def _step(session: WorkerConversationSession, number: int, offset: int) -> str:
    async with aclosing(_past_steps(session)) as past_steps:
        async for step, label, text in past_steps:
            if step == number and label.startswith("Step"):
                end = offset + RECALL_CHARS
                more = f"\n[{len(text) - end:,} more characters. Go on with offset {end}.]"
                return text[offset:end] + (more if end < len(text) else "")
    raise tools.UnrunnableToolCallError(f"the steps so far are 1 to {session.state.steps - 1}")


async def _search(session: WorkerConversationSession, wanted: str) -> str:
    found = []
    async with aclosing(_past_steps(session, recalls=False)) as past_steps:
        async for _, label, text in past_steps:
            if (at := text.lower().find(wanted.lower())) >= 0:
                excerpt = text[max(0, at - AROUND_CHARS) : at + len(wanted) + AROUND_CHARS]
                found.append(f"{label}, at {at}: {one_line(excerpt, 3 * AROUND_CHARS)}")
    if len(found) > MAX_MATCHES:
        found[MAX_MATCHES // 3 : -MAX_MATCHES * 2 // 3] = [
            f"[{len(found) - MAX_MATCHES:,} more are left out here.]"
        ]
    return "\n".join(found) or "No earlier step or message holds that."


async def _past_steps(
    session: WorkerConversationSession, recalls: bool = True
) -> AsyncGenerator[tuple[int, str, str]]:
    """Yield each step's number, label and full text, with the messages that it answers."""
    step_text, label, actions, unsent = None, "", list[ToolCallState](), dict[int, str]()
    heard: list[str] = []
    generations = await inherited_history.inherited_and_own_logs(
        ConversationStore(session.log), session.state.id
    )
    for state, event in timeline.replay_visible_events(generations):
        match event and content(event):
            case None:
                step_text, unsent, heard = None, {}, []
            case p.UserMessagePayload() as message:
                unsent[state.inbox.count] = f"[Before this step, the user said:]\n{message.text}"
            case p.AgentMessagePayload() as reply:
                new = {n: unsent.pop(n) for n in list(unsent) if n <= reply.heard}
                heard = [text for number, text in new.items() if number not in state.inbox.withheld]
                step_text, label, actions = reply.text, "Step", state.actions
            case p.UserToolCallPayload() if (
                state.suspended_model_step
            ):  # shown with the step that it suspends
                actions = [*actions, *state.actions]
            case p.UserToolCallPayload():
                step_text, label, actions = "", "The user after step", state.actions
        if step_text is not None and not state.actions:
            rendered = [
                _describe_action(a)
                for a in actions
                if recalls or a.call.tool != tools.RecallHistoryTool.name
            ]
            yield (
                state.steps,
                f"{label} {state.steps}",
                "\n".join([step_text, *rendered, *heard]).strip(),
            )
            step_text, heard = None, []


def _describe_action(action: ToolCallState) -> str:
    assert action.result
    arguments = json.dumps(action.call.arguments, ensure_ascii=False)
    return f"{action.call.tool} {arguments}\n{render(action.result)}"
