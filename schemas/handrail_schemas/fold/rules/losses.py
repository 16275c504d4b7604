"""The rules for a log that has lost events. Any action that seems open may already have run."""

from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.action_end_reasons import ActionDeniedOrCancelledReason
from handrail_schemas.fold.control import AgentControlsConversationState
from handrail_schemas.fold.rules.registry import rule_for
from handrail_schemas.fold.rules.transitions import cancel_unapproved, close, hand_over, stop
from handrail_schemas.fold.state import ConversationState


@rule_for(p.EventLogDataLossPayload)
def on_lost(state: ConversationState, lost: p.EventLogDataLossPayload, _: Event) -> None:
    cause = ActionDeniedOrCancelledReason("events_lost")
    cancel_unapproved(state.connections + state.subagents.questions, cause)
    for action in state.unfinished_actions:
        close(action, "unknown", cause)
    for action in (*state.actions, *state.suspended_actions):
        action.pending_hook = None
    if state.rewinding:
        hand_over(state, AgentControlsConversationState())
    state.loss = _explain(state.id, lost)
    state.result = None
    state.working_time.stop()
    state.inbox.add_notice()  # the model is told before its next reply
    stop(state, "fail", p.ServiceFailurePayload(work="log", code="events_lost", message=state.loss))


def blocks(state: ConversationState, payload: p.EventPayload) -> bool:
    """Whether the event is void because a loss has not been accepted yet."""
    if not state.loss or isinstance(
        payload, p.ConversationDeletedPayload | p.EventLogDataLossPayload
    ):
        return False
    return not (isinstance(payload, p.ResumePayload) and payload.accept_loss)


def _explain(id: str, lost: p.EventLogDataLossPayload) -> str:
    which = f"event {lost.last}"
    if lost.count > 1:
        which = f"{lost.count} events, {lost.first} to {lost.last},"
    owner = f"the sub-agent {lost.sub_agent}" if lost.sub_agent else "this conversation"
    cause = f"The log has lost {which} of {owner}"
    if lost.deleted:
        return f"{cause}, which had been deleted. Delete it again: `handrail delete {id}`"
    return (
        f"{cause}, so more may have run than it shows. Check the workspace, then run "
        f"`handrail resume {id} --accept-loss`"
    )
