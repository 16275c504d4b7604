"""The rules for a takeover, a rewind and a deletion, and the initial state of a fork."""

from dataclasses import fields

from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.action_end_reasons import ActionDeniedOrCancelledReason
from handrail_schemas.fold.control import (
    AgentControlsConversationState,
    RewindInProgress,
    UserTakeoverState,
)
from handrail_schemas.fold.rules import interruptions
from handrail_schemas.fold.rules.registry import rule_for
from handrail_schemas.fold.rules.transitions import (
    apply_trigger,
    can_hand_over,
    cancel,
    cancel_unstarted,
    hand_over,
    wake,
)
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.steps import ToolCallState, UserToolCallStep

ACTION_STILL_OPEN = "another action is still open"
"""Why a person's call is void if it came too early. Clients may then send it again."""


@rule_for(p.ConversationTakeoverPayload)
def on_takeover(
    state: ConversationState, takeover: p.ConversationTakeoverPayload, _: Event
) -> str | None:
    if holder := state.holder:
        if holder.by != takeover.by and not takeover.force:
            return f"{holder.by} has control"
        holder.by = takeover.by
    elif can_hand_over(state, UserTakeoverState):
        hand_over(state, UserTakeoverState(takeover.by, state.phase, state.result))
    else:
        return "a rewind is under way"
    wake(state)
    cause = ActionDeniedOrCancelledReason("taken_over", takeover.by)
    # A system action is left to finish.
    cancel(state, state.suspended_actions if state.routine else state.actions, cause)
    if takeover.interrupt:
        interruptions.stop_still_running_command(state)
        if running := state.claimed:
            cancel_unstarted(state, cause)
            running.interrupted = True
    return None


@rule_for(p.UserToolCallPayload)
def on_action(state: ConversationState, act: p.UserToolCallPayload, event: Event) -> str | None:
    if why := _not_in_control(state, act.by):
        return why
    # A `delegate` call whose sub-agents are stopped stays open, so that they can carry on later.
    may_suspend = state.rules >= 2 and state.children_are_stopped and state.step is state.model_step
    if (state.step and not may_suspend) or state.cloning:
        return ACTION_STILL_OPEN
    if act.action_id in state.seen.action_ids:
        return "it repeats an action id"
    if act.tool == "finish":
        return "only the agent can finish"
    if act.tool == "delegate" and state.rules >= 2:
        return "sub-agents do not work during a takeover"
    assert state.holder
    call = p.ModelReplyToolCallRecord(
        action_id=act.action_id, tool=act.tool, arguments=act.arguments
    )
    state.seen.action_ids.add(call.action_id)
    action = ToolCallState(call, event.event_id, by=act.by, as_agent=act.as_agent)
    state.step = UserToolCallStep([action], suspended=state.model_step)
    state.holder.acted = True
    wake(state)
    return None


@rule_for(p.UserControlReleasedPayload)
def on_release(
    state: ConversationState, release: p.UserControlReleasedPayload, _: Event
) -> str | None:
    if why := _not_in_control(state, release.by):
        return why
    holder = state.holder
    assert holder
    hand_over(state, AgentControlsConversationState())
    wake(state)
    has_news = holder.acted or release.note or not state.inbox.all_heard
    if not state.title or (holder.found in ("idle", "finished") and not has_news):
        # There is no task, or none that is open.
        cancel_unstarted(state, ActionDeniedOrCancelledReason("control_released"))
        apply_trigger(state, "finish" if holder.result else "await_task")
        state.result = holder.result
    else:
        state.inbox.add_notice()
        state.completion = None
    return None


def _not_in_control(state: ConversationState, by: str) -> str | None:
    if state.holder is None:
        return "nobody has taken over"
    return None if state.holder.by == by else f"{state.holder.by} has control"


@rule_for(p.RewindRequestPayload)
def on_rewind(state: ConversationState, rewind: p.RewindRequestPayload, event: Event) -> str | None:
    assert state.settings
    if not any((actor, rewind.to) in state.seen.event_ids for actor in ("user", *p.WORKERS)):
        return f"no event {rewind.to} has counted here"
    if state.settings.lineage:
        return "a sub-agent cannot be rewound. Fork it"
    if state.holder:
        return f"{state.holder.by} has control"
    busy = state.claimed or state.suspended_model_step or state.inbox.unchecked or state.cloning
    if busy or not can_hand_over(state, RewindInProgress):
        return "the conversation is busy. Interrupt it, or wait"
    if rewind.files and not state.files.snapshot:
        return "the files have no checkpoint"
    hand_over(
        state,
        RewindInProgress(event.event_id, rewind, state.inbox.tasks, state.completion, state.phase),
    )
    apply_trigger(state, "rewind")
    state.result, state.failure = None, None
    state.turn += 1
    cancel_unstarted(state, ActionDeniedOrCancelledReason("rewound"))
    if state.rules >= 2:
        state.completion = None
    state.files.saving |= rewind.files
    return None


@rule_for(p.RewindCompletedPayload)
def on_rewound(state: ConversationState, rewound: p.RewindCompletedPayload, _: Event) -> str | None:
    rewind = state.rewinding
    if not rewind or rewind.event_id != rewound.rewind or state.files.saving:
        return "that rewind is not due"
    hand_over(state, AgentControlsConversationState())
    state.plan, state.completion = rewound.plan, None
    state.inbox.tasks -= rewind.earlier_tasks
    # A resume that came during the rewind has nothing to continue, unless a message came too.
    stopped = state.phase == "interrupted" or (state.rules >= 2 and not state.inbox.tasks)
    if rewound.has_task:
        state.inbox.tasks += 1
    if stopped and not rewound.resumable:
        apply_trigger(state, "await_task")
    return None


@rule_for(p.ConversationDeletedPayload)
def on_delete(state: ConversationState, delete: p.ConversationDeletedPayload, event: Event) -> None:
    blank = ConversationState(state.id, state.seq, deleted=(delete, event.timestamp))
    for each in fields(ConversationState):
        setattr(state, each.name, getattr(blank, each.name))


def inherit(state: ConversationState, heritage: p.InheritedForkHistory) -> None:
    state.steps, state.plan, state.title = heritage.steps, heritage.plan, heritage.title[:100]
    state.subagents.reports = {child.conversation: child for child in heritage.children}
    state.inbox.tasks = 1 if heritage.has_task else 0
    if heritage.resumable:
        apply_trigger(state, "rewind")
    state.titled, state.sandbox.is_new = bool(heritage.title), heritage.had_sandbox
