"""The rules for completing a step that has all its results, including a system action's step."""

from handrail_schemas import limits
from handrail_schemas.events import payloads as p
from handrail_schemas.fold import hooks
from handrail_schemas.fold.action_end_reasons import NOT_RUN, ActionDeniedOrCancelledReason
from handrail_schemas.fold.rules import registered_tools
from handrail_schemas.fold.rules.transitions import (
    apply_trigger,
    cancel_unstarted,
    close,
    finish,
    finish_if_clear,
    stop,
)
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.steps import (
    ModelToolCallsStep,
    SystemActionStep,
    ToolCallState,
    UserToolCallStep,
    first_unsettled,
)


def close_finished_steps(state: ConversationState) -> None:
    """Close each step that has all its results, and go back to the step that it suspended."""
    while (step := state.step) and not first_unsettled(step.actions):
        match step:
            case SystemActionStep(actions=[routine], moment=moment):
                assert routine.result
                action_awaiting_hooks, state.step = state.action_awaiting_hooks, step.suspended
                if not _is_to_be_repeated(state, moment, routine.result):
                    _end_routine(state, moment, routine, action_awaiting_hooks)
            case UserToolCallStep():
                delegating = step.suspended and first_unsettled(step.suspended.actions)
                if delegating and (state.files.saving or state.must_stop_command):
                    break  # neither can be done once the `delegate` call is running again
                state.step = step.suspended
            case ModelToolCallsStep():
                state.step = None
                _finish_if_called(state, step)
    if state.rules >= 2 and state.phase == "running" and _has_nothing_to_work_on(state):
        apply_trigger(state, "await_task")


def _finish_if_called(state: ConversationState, step: ModelToolCallsStep) -> None:
    results = [(action.call.tool, action.result) for action in step.actions if action.result]
    # The model called `finish` without knowing that another call would not work.
    if all(result.outcome == "done" for _, result in results):
        for tool, result in results:
            if tool == "finish":
                finish(state, result.output, verify=True)


def _has_nothing_to_work_on(state: ConversationState) -> bool:
    """True when a hook has kept the only message from the model, or a rewind has undone it."""
    return not (state.inbox.tasks or state.holder or state.rewinding or state.step)


def _is_to_be_repeated(
    state: ConversationState, moment: p.Moment, result: p.ObservationPayload
) -> bool:
    """Decide whether to retry. Cloning and guarding hooks are safe to repeat, as new actions."""
    lost = result.outcome == "unknown" and (moment == "clone" or moment in hooks.GUARDING)
    state.system_actions.attempts = (
        (state.system_actions.attempts + 1) % limits.ROUTINE_ATTEMPTS if lost else 0
    )
    stopped = result.outcome in ("cancelled", "interrupted")
    return bool(state.system_actions.attempts) or (
        stopped and moment in ("clone", "UserPromptSubmit")
    )


def _end_routine(
    state: ConversationState,
    moment: p.Moment,
    routine: ToolCallState,
    action_awaiting_hooks: ToolCallState | None,
) -> None:
    result = routine.result
    assert result
    succeeded = (result.outcome, result.exit_code) == ("done", 0)
    match moment:
        case "check":
            _end_completion_step(state, moment, succeeded)
        case "mcp_server" | "mcp_tools":
            registered_tools.end_routine(state, moment, routine)
        case "clone":
            _end_clone(state, routine, succeeded)
        case _:
            ruling = hooks.ruling_of(moment, result)
            if moment in ("PreToolUse", "PostToolUse"):
                _rule_on_action(state, action_awaiting_hooks, ruling)
            else:
                _rule_between_steps(state, moment, ruling)
            if ruling.decision == "halt":
                cancel_unstarted(
                    state, ActionDeniedOrCancelledReason("blocked_by_hook", ruling.reason)
                )
                _stop(state, moment, "hook", ruling.reason)


def _end_completion_step(state: ConversationState, moment: p.Moment, succeeded: bool) -> None:
    """Record the result of a system action that must succeed before the conversation finishes.

    If a person has withdrawn the agent's answer meanwhile, a success finishes nothing.
    """
    if not succeeded:
        state.completion = None
        state.system_actions.failed_checks += 1
    elif state.completion and moment in state.completion.routines:
        state.completion.routines.remove(moment)
        finish_if_clear(state)


def _end_clone(state: ConversationState, clone: ToolCallState, succeeded: bool) -> None:
    if succeeded:
        state.system_actions.due.remove("clone")
        # The conversation's changes count from the next checkpoint, and its sandbox is yet to
        # start.
        state.files.first = state.sandbox.id = None
    else:
        _stop(state, "clone", "repository", f"The repository was not cloned: {_why_failed(clone)}")


def _why_failed(action: ToolCallState) -> str:
    if action.cause:
        return action.cause.explanation
    assert action.result
    # A stored result from the runtime has its reason only as text.
    return action.result.output.strip() or " ".join(action.result.notes).removeprefix(NOT_RUN)


def _rule_on_action(
    state: ConversationState, action: ToolCallState | None, ruling: p.CombinedHookDecision
) -> None:
    if action is None:  # it was cancelled meanwhile
        return
    assert state.settings
    assert action.verdict
    action.pending_hook = None
    notes = [ruling.context] if ruling.context else []
    if action.result:
        if ruling.decision != "pass":
            notes.insert(0, ruling.reason)
        action.result = action.result.model_copy(update={"notes": action.result.notes + notes})
    elif ruling.decision in ("block", "halt"):
        close(
            action,
            "refused",
            ActionDeniedOrCancelledReason("blocked_by_hook", " ".join([ruling.reason, *notes])),
        )
    elif ruling.decision == "ask" and state.settings.unattended:
        close(action, "refused", ActionDeniedOrCancelledReason("nobody_to_approve", ruling.reason))
    else:
        action.hook_notes = notes
        if ruling.decision == "ask":
            question = {"decision": "ask", "rule": "hook", "reason": ruling.reason}
            action.signed = action.verdict
            action.verdict = action.verdict.model_copy(update=question)


def _rule_between_steps(
    state: ConversationState, moment: p.Moment, ruling: p.CombinedHookDecision
) -> None:
    passed = ruling.decision == "pass"
    if moment in ("Stop", "SubagentStop"):
        state.system_actions.stop_blocked = not passed
        _end_completion_step(state, moment, passed)
    elif moment == "SessionEnd":
        _end_completion_step(state, moment, succeeded=True)
        if (
            hooks.invocations(state, "SessionStart")
            and "SessionStart" not in state.system_actions.due
        ):
            state.system_actions.due.insert(
                0, "SessionStart"
            )  # runs if a message restarts the session
    else:
        state.system_actions.due.remove(moment)
    if moment == "setup":
        state.system_actions.setup_failed = not passed
    elif moment == "UserPromptSubmit":
        state.inbox.end_check(passed)
        if not passed:
            _stop(state, moment, "hook", f"The message was kept from the model. {ruling.reason}")


def _stop(state: ConversationState, moment: p.Moment, code: str, message: str) -> None:
    stop(state, "halt", p.ServiceFailurePayload(work=moment, code=code, message=message))
