"""The rules for a service that is full, was not running, or cannot do its work."""

from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.action_end_reasons import ActionDeniedOrCancelledReason
from handrail_schemas.fold.control import AgentControlsConversationState
from handrail_schemas.fold.due_work import (
    EvaluateActionRiskWork,
    OpenSandboxPortalWork,
    StopRunningCommandWork,
    Work,
    WriteUploadedFileWork,
    due,
)
from handrail_schemas.fold.rules.registry import rule_for
from handrail_schemas.fold.rules.transitions import close, hand_over, stop
from handrail_schemas.fold.state import ConversationState


@rule_for(p.AllWorkersBusyPayload)
def on_queued(state: ConversationState, _: p.AllWorkersBusyPayload, event: Event) -> str | None:
    if event.actor in state.queued or not due(state, event.actor):
        return "no work is newly waiting for that service"
    state.queued.add(event.actor)
    return None


@rule_for(p.QueuedWorkStartedPayload)
def on_admitted(
    state: ConversationState, _: p.QueuedWorkStartedPayload, event: Event
) -> str | None:
    return None if event.actor in state.queued else "nothing is queued for that service"


@rule_for(p.ServiceFailurePayload)
def on_failure(
    state: ConversationState, failure: p.ServiceFailurePayload, event: Event
) -> str | None:
    work = due(state, event.actor)
    if work is None or work.id != failure.work:
        return "that work is not due"
    if (
        isinstance(work, EvaluateActionRiskWork | OpenSandboxPortalWork)
        and work.action.id in state.portals
    ):
        del state.portals[work.action.id]
        return None  # a failed portal is no reason to stop the agent
    stop(state, "get_stuck" if failure.code == "stuck" else "fail", failure)
    if event.actor == "runtime":
        _give_up_runtime_work(state, work, failure)
    return None


def _give_up_runtime_work(
    state: ConversationState, work: Work, failure: p.ServiceFailurePayload
) -> None:
    state.files.saving, state.connections = False, []
    if rewinding := state.rewinding:
        if state.rules >= 2:
            state.completion = rewinding.withdrawn
        hand_over(state, AgentControlsConversationState())
    if isinstance(work, WriteUploadedFileWork):
        del state.files.uploads[work.upload_id]
    if isinstance(work, StopRunningCommandWork):
        state.still_running_command = None
    action = state.claimed
    if action and state.delegating and state.rules >= 2 and not action.interrupted:
        # The outcome is not unknown, because the sub-agents have their own logs. They are paused.
        action.runtime_failures += 1
        return
    if not state.suspended_model_step:
        state.subagents.questions = []
    if action:
        close(action, "unknown", ActionDeniedOrCancelledReason("runtime_failed", failure.message))


@rule_for(p.WorkerDowntimePayload)
def on_downtime(
    state: ConversationState, downtime: p.WorkerDowntimePayload, event: Event
) -> str | None:
    if state.rules < 2 or state.working_time.since is None:
        return "no working time is being counted"
    state.working_time.subtract_downtime(downtime.seconds, event.timestamp)
    return None
