"""The rules for the agent service's events."""

from handrail_schemas.errors import one_line
from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.due_work import RequestModelReplyWork, RequestSystemActionWork, due
from handrail_schemas.fold.rules.registry import rule_for
from handrail_schemas.fold.rules.transitions import finish
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.steps import ModelToolCallsStep, SystemActionStep, ToolCallState


@rule_for(p.SystemPromptAndToolsPayload)
def on_briefing(
    state: ConversationState, briefing: p.SystemPromptAndToolsPayload, _: Event
) -> str | None:
    if state.briefing:
        return "the conversation has a briefing already"
    state.briefing = briefing
    return None


@rule_for(p.AgentMessagePayload, p.AgentToolCallsPayload)
def on_reply(state: ConversationState, reply: p.AgentMessagePayload, event: Event) -> str | None:
    if state.phase != "running" or state.actions or reply.turn != state.turn:
        return "out of turn"
    if state.holder or state.rewinding:
        return "a person has stopped the agent"
    if not state.inbox.heard <= reply.heard <= state.inbox.count:
        return "it names messages that it cannot have heard"
    if state.inbox.unchecked and state.inbox.unchecked[0][0] <= reply.heard:
        return "it has heard a message that hooks have not seen"
    calls = reply.calls if isinstance(reply, p.AgentToolCallsPayload) else []
    ids = {call.action_id for call in calls}
    if len(ids) < len(calls) or not ids.isdisjoint(state.seen.action_ids):
        return "it repeats an action id"
    state.seen.action_ids |= ids
    state.step = (
        ModelToolCallsStep([ToolCallState(call, event.event_id) for call in calls])
        if calls
        else None
    )
    state.inbox.heard = reply.heard
    state.turn += 1
    state.steps += 1
    state.progress.record_reply()
    state.completion = None
    if not calls:
        assert state.settings
        # If a user is present, the reply may be a question to them, so the check is skipped.
        finish(state, reply.text, verify=state.settings.unattended)
        # A job in the background may have written something since the last action.
        tracked = state.files.snapshot or state.files.problem
        state.files.saving |= bool(
            tracked and state.sandbox.id and state.progress.steps_since_user > 1
        )
    return None


@rule_for(p.StuckAgentReminderPayload)
def on_nudge(state: ConversationState, nudge: p.StuckAgentReminderPayload, _: Event) -> str | None:
    if not isinstance(due(state, "agent"), RequestModelReplyWork) or nudge.turn != state.turn:
        return "out of turn"
    state.inbox.add_notice()
    state.progress.nudges += 1
    return None


@rule_for(p.HistoryCondensationPayload)
def on_condensation(
    state: ConversationState, condensation: p.HistoryCondensationPayload, _: Event
) -> str | None:
    if state.actions or condensation.number != state.condensations + 1:
        return "out of turn"
    if not condensation.summarized <= condensation.trimmed <= state.steps:
        return "it names steps that there have not been"
    state.condensations += 1
    return None


@rule_for(p.LearnedModelLimitsPayload)
def on_adaptation(_: ConversationState, __: p.LearnedModelLimitsPayload, ___: Event) -> None:
    pass  # only the agent service reads this event


@rule_for(p.SystemActionDuePayload)
def on_routine(
    state: ConversationState, routine: p.SystemActionDuePayload, event: Event
) -> str | None:
    work = due(state, "agent")
    if not isinstance(work, RequestSystemActionWork) or (work.turn, work.moment) != (
        routine.turn,
        routine.moment,
    ):
        return "out of turn"
    if routine.call.action_id in state.seen.action_ids:
        return "it repeats an action id"
    state.seen.action_ids.add(routine.call.action_id)
    assert not isinstance(state.step, SystemActionStep)  # system actions never nest
    state.step = SystemActionStep(
        [ToolCallState(routine.call, event.event_id)], routine.moment, state.step
    )
    state.turn += 1
    return None


@rule_for(p.ConversationTitlePayload)
def on_title(state: ConversationState, title: p.ConversationTitlePayload, _: Event) -> str | None:
    if state.titled:
        return "the conversation has a title already"
    state.title, state.titled = one_line(title.text, 100), True
    return None
