"""The rules for an action, and for the network connections and sub-agents that it starts."""

from typing import Any

from handrail_schemas.events import payloads as p
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold import hooks
from handrail_schemas.fold.action_end_reasons import ActionDeniedOrCancelledReason
from handrail_schemas.fold.rules import interruptions, portals
from handrail_schemas.fold.rules.registry import rule_for
from handrail_schemas.fold.rules.transitions import close, schedule_setup, wake
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.steps import ActionClaim, StillRunningCommand, ToolCallState
from handrail_schemas.limits import HOSTS_PER_ACTION


@rule_for(
    p.SecurityVerdictPayload,
    p.ApprovalDecisionPayload,
    p.ActionStartedPayload,
    p.ObservationPayload,
)
def on_progress(
    state: ConversationState,
    step: p.SecurityVerdictPayload
    | p.ApprovalDecisionPayload
    | p.ActionStartedPayload
    | p.ObservationPayload,
    event: Event,
) -> str | None:
    """Advance an action through its life: verdict, perhaps approval, claim, result."""
    if isinstance(step, p.SecurityVerdictPayload) and step.action_id in state.portals:
        return portals.on_verdict(state, step)
    if isinstance(step, p.ApprovalDecisionPayload) and step.action_id in state.portals:
        return portals.on_approval(state, step)
    judged = (
        state.connections
        if isinstance(step, p.SecurityVerdictPayload | p.ApprovalDecisionPayload)
        else []
    )
    subagent_questions = (
        state.subagents.questions if isinstance(step, p.ApprovalDecisionPayload) else []
    )
    known = state.actions + state.suspended_actions + judged + subagent_questions
    found = (each for each in known if each.id == step.action_id)
    action = next((each for each in found if each.result is None), None)
    if action is None:
        return f"no action {step.action_id} is open"
    match step:
        case p.SecurityVerdictPayload():
            if action.verdict:
                return "the action has a verdict already"
            action.verdict = step
            action.approved = bool(action.original) and step.decision == "ask"
            if step.decision == "deny":
                close(action, "refused", ActionDeniedOrCancelledReason("denied", step.reason))
            elif action not in judged:
                _schedule_hooks(state, action, "PreToolUse")
            interruptions.cancel_overtaken(state)
        case p.ApprovalDecisionPayload():
            if not action.waiting:
                return "the action is not waiting for approval"
            if step.approved and step.arguments is not None and not action.subagent_id:
                return _edit(state, action, step.arguments, event)
            action.approved, action.answer = step.approved, step
            if not step.approved:
                close(action, "refused", ActionDeniedOrCancelledReason("rejected", step.reason))
            elif not action.subagent_id and (step.scope == "conversation" or action in judged):
                state.standing_approvals.append(action.call)
        case p.ActionStartedPayload():
            if action.claim:
                return "the action was claimed already"
            if state.phase != "running" or action is not state.next_action or not action.allowed:
                return "the action may not start now"
            if state.files.saving or step.copy_id != state.files.copy_id:
                return "the workspace is not ready for it"
            _claim(state, action, step, event)
        case p.ObservationPayload():
            if bool(action.claim) == (step.outcome == "refused"):
                return "an action is either started or refused"
            _observe(state, action, step)
    return None


def _edit(
    state: ConversationState, action: ToolCallState, arguments: dict[str, Any], event: Event
) -> str | None:
    """Replace the arguments under a new action id, so that no earlier verdict applies to them."""
    if state.routine or action not in state.actions:
        return "only a tool call can be edited"
    if event.event_id in state.seen.action_ids:
        return "it repeats an action id"
    state.seen.action_ids.add(event.event_id)
    action.original = action.original or action.call
    action.call = action.call.model_copy(
        update={"action_id": event.event_id, "arguments": arguments}
    )
    action.verdict = action.signed = None
    action.hook_notes = []
    return None


def _observe(state: ConversationState, action: ToolCallState, result: p.ObservationPayload) -> None:
    action.result, action.pending_hook, call = result, None, action.call
    if action.hook_notes:
        action.result = result.model_copy(update={"notes": result.notes + action.hook_notes})
    if not action.claim:
        return
    if result.outcome == "done" and not action.interrupted:
        _schedule_hooks(state, action, "PostToolUse")
    state.connections = []
    if not state.suspended_model_step:
        state.subagents.questions = []
    if call.tool == "terminal":
        _note_still_running_command(state, action.claim, result)
        if action.interrupted:  # the interrupt came while this result was on its way
            interruptions.stop_still_running_command(state)
    if result.changed:
        state.files.record_change(call)
    planned = isinstance(call.arguments, dict) and call.arguments.get("task_list") is not None
    if call.tool == "task_tracker" and planned and result.outcome == "done":
        state.plan = call


def _note_still_running_command(
    state: ConversationState, claim: ActionClaim, result: p.ObservationPayload
) -> None:
    if result.outcome == "running" and claim.sandbox_id:
        state.still_running_command = StillRunningCommand(result.action_id, claim.sandbox_id)
    elif result.outcome not in ("failed", "cancelled"):
        state.still_running_command = None


@rule_for(p.CommandStoppedPayload)
def on_stopped(state: ConversationState, stopped: p.CommandStoppedPayload, _: Event) -> str | None:
    command = state.still_running_command
    if state.claimed or not (command and command.must_stop):
        return "no command is to be stopped"
    if command.action_id != stopped.action_id:
        return "another command is to be stopped"
    state.still_running_command = None
    state.files.saving |= stopped.changed
    return None


def _schedule_hooks(state: ConversationState, action: ToolCallState, moment: p.Moment) -> None:
    routine = state.routine and action is state.actions[0]
    if not routine and hooks.invocations(state, moment, action):
        action.pending_hook = moment


def _claim(
    state: ConversationState, action: ToolCallState, started: p.ActionStartedPayload, event: Event
) -> None:
    sandbox, notice, is_new = started.sandbox_id, "", False
    if sandbox:
        if state.sandbox.id not in (None, sandbox) and not state.cloning:
            state.sandbox.is_new = True
            schedule_setup(state)
        state.sandbox.id, state.sandbox.host = sandbox, started.host
    # The check is the only system action whose result the model sees.
    if sandbox and state.routine in (None, "check"):
        notice = state.files.take_notice()
        is_new, state.sandbox.is_new = state.sandbox.is_new, False
    action.claim = ActionClaim(
        event.event_id, event.seq, sandbox, is_new, notice, started.sealing_key
    )
    state.sandbox.last_started = action.id


@rule_for(p.EgressRequestPayload)
def on_connection(
    state: ConversationState, wanted: p.EgressRequestPayload, event: Event
) -> str | None:
    if (action := state.claimed) is None or action.interrupted:
        return "no action is running"
    if wanted.action_id in state.seen.action_ids or len(state.connections) >= HOSTS_PER_ACTION:
        return "it repeats an action id, or is one host too many"
    arguments = {"host": wanted.host, "port": wanted.port}
    call = p.ModelReplyToolCallRecord(
        action_id=wanted.action_id, tool="network", arguments=arguments
    )
    state.seen.action_ids.add(call.action_id)
    state.connections.append(ToolCallState(call, event.event_id))
    return None


@rule_for(p.SubagentProgressPayload)
def on_child(
    state: ConversationState, child: p.SubagentProgressPayload, event: Event
) -> str | None:
    if (action := state.claimed) is None or not state.delegating or action.id != child.action_id:
        return "that action is not delegating"
    before = state.subagents.reports.get(child.conversation)
    if before and before.progress >= child.progress:
        return "it is no further on than the report before"
    state.subagents.reports[child.conversation] = child
    state.cost += child.cost.growth_since(before.cost if before else Cost())
    state.unpriced_tokens += max(
        0, child.unpriced_tokens - (before.unpriced_tokens if before else 0)
    )
    state.progress.steps_since_user += max(0, child.steps - (before.steps if before else 0))

    known = {
        pending_question.id: pending_question for pending_question in state.subagents.questions
    }  # some have been answered here
    gone = {question.call.action_id for question in before.questions} if before else set()
    state.subagents.questions = [
        pending_question
        for pending_question in state.subagents.questions
        if pending_question.id not in gone
    ] + [
        known.get(each.call.action_id)
        or ToolCallState(each.call, event.event_id, each.verdict, subagent_id=each.conversation)
        for each in child.questions
        if not action.interrupted
    ]
    if state.rules >= 2 and action.runtime_failures and before and child.resumes > before.resumes:
        wake(state)  # the failure stopped parent and child, and a person has resumed the child
    return None
