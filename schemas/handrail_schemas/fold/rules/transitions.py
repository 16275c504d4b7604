"""The changes of state that several rules make. Only this file changes the phase or controller."""

from handrail_schemas.events import payloads as p
from handrail_schemas.fold import hooks
from handrail_schemas.fold.action_end_reasons import ActionDeniedOrCancelledReason
from handrail_schemas.fold.control import HANDOVERS, TRANSITIONS, Controller, Trigger
from handrail_schemas.fold.parts.step_counters import StepCounters
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.steps import PendingFinalAnswer, SystemActionStep, ToolCallState


def apply_trigger(state: ConversationState, trigger: Trigger) -> bool:
    """Change the phase as `TRANSITIONS` says. Return False if the trigger has no effect."""
    sources, target = TRANSITIONS[trigger]
    if state.phase not in sources:
        return False
    state.phase = target
    return True


def can_hand_over(state: ConversationState, to: type[Controller]) -> bool:
    return to in HANDOVERS[type(state.controller)]


def hand_over(state: ConversationState, to: Controller) -> None:
    assert can_hand_over(state, type(to))
    state.controller = to


def wake(state: ConversationState) -> None:
    apply_trigger(state, "wake")
    state.result, state.failure = None, None
    state.turn += 1
    state.progress = StepCounters(woken_at=state.seq)
    state.system_actions.forget_failures()
    if action := state.claimed:
        action.runtime_failures = 0
    if state.rules >= 2 and not state.holder:
        actions = step.actions if (step := state.model_step) else []
        state.subagents.expect_to_resume({action.id for action in actions if not action.result})


def stop(state: ConversationState, trigger: Trigger, failure: p.ServiceFailurePayload) -> None:
    if apply_trigger(state, trigger):
        state.failure = failure


def finish(state: ConversationState, result: str, verify: bool) -> None:
    assert state.settings
    if not state.inbox.all_heard:
        return  # a message that the model has not seen keeps the conversation going
    if state.rewinding and state.rules >= 2:
        return
    routines: list[p.Moment] = []
    if verify and state.settings.check and state.settings.mode != "plan":
        routines.append("check")
    ending: list[p.Moment] = ["SubagentStop"] if state.settings.lineage else ["Stop", "SessionEnd"]
    routines += [moment for moment in ending if hooks.hooks_of(state, moment)]
    state.completion = PendingFinalAnswer(result, routines)
    finish_if_clear(state)


def finish_if_clear(state: ConversationState) -> None:
    completion = state.completion
    if completion and not (completion.routines or state.holder) and state.inbox.all_heard:
        apply_trigger(state, "finish")
        state.result, state.failure = completion.result, None


def schedule_setup(state: ConversationState) -> None:
    """Schedule the repository's setup script and start hooks before the model's next turn."""
    assert state.settings
    wanted: list[p.Moment] = [] if state.settings.lineage else ["SessionStart"]
    # A parent's workspace is already set up. In plan mode the script could write nothing.
    if not (state.shares or state.settings.mode == "plan" or state.system_actions.setup_failed):
        wanted.insert(0, "setup")
    state.system_actions.due[:0] = [
        moment
        for moment in wanted
        if moment not in state.system_actions.due and hooks.invocations(state, moment)
    ]


def cancel_unstarted(state: ConversationState, cause: ActionDeniedOrCancelledReason) -> None:
    """Cancel the actions that have not started, except in a step suspended by a person's call."""
    cancel_unapproved(
        state.connections
        if state.suspended_model_step
        else state.connections + state.subagents.questions,
        cause,
    )
    cancel(state, state.open_actions, cause)
    for action in (*state.actions, *state.suspended_actions):
        action.pending_hook = None


def cancel(
    state: ConversationState, actions: list[ToolCallState], cause: ActionDeniedOrCancelledReason
) -> None:
    """Cancel those of `actions` that have not started, and the hooks that were to check them."""
    action_awaiting_hooks = state.action_awaiting_hooks
    for action in actions:
        if not (action.claim or action.result):
            close(action, "cancelled", cause)
    if (
        state.rules >= 2
        and isinstance(state.step, SystemActionStep)
        and action_awaiting_hooks
        and not action_awaiting_hooks.pending_hook
    ):
        [routine] = state.step.actions
        if not (routine.claim or routine.result):
            close(routine, "cancelled", cause)


def cancel_unapproved(actions: list[ToolCallState], cause: ActionDeniedOrCancelledReason) -> None:
    for action in actions:
        if not (action.allowed or action.result):
            close(action, "cancelled", cause)


def close(action: ToolCallState, outcome: p.Outcome, cause: ActionDeniedOrCancelledReason) -> None:
    action.pending_hook, action.cause = None, cause
    action.result = p.ObservationPayload(action_id=action.id, outcome=outcome, notes=[cause.note])
