"""The rules for a log that has lost events. Any action that seems open may already have run."""

from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.causes import Cause
from handrail_schemas.fold.control import AgentControl
from handrail_schemas.fold.rules.transitions import cancel_unapproved, close, hand_over, stop
from handrail_schemas.fold.state import State


def on_lost(state: State, lost: p.Lost, _: Event) -> None:
    cause = Cause("events_lost")
    cancel_unapproved(state.connections + state.subagents.questions, cause)
    for action in state.unfinished_actions:
        close(action, "unknown", cause)
    for action in (*state.actions, *state.suspended_actions):
        action.pending_hook = None
    if state.rewinding:
        hand_over(state, AgentControl())
    state.loss = _explain(state.id, lost)
    state.result = None
    state.working_time.stop()
    state.inbox.add_notice()  # the model is told before its next reply
    stop(state, "fail", p.Failure(work="log", code="events_lost", message=state.loss))


def blocks(state: State, payload: p.Payload) -> bool:
    """Whether the event is void because a loss has not been accepted yet."""
    if not state.loss or isinstance(payload, p.Delete | p.Lost):
        return False
    return not (isinstance(payload, p.Resume) and payload.accept_loss)


def _explain(id: str, lost: p.Lost) -> str:
    which = f"event {lost.last}"
    if lost.count > 1:
        which = f"{lost.count} events, {lost.first} to {lost.last},"
    whose = f"the sub-agent {lost.sub_agent}" if lost.sub_agent else "this conversation"
    cause = f"The log has lost {which} of {whose}"
    if lost.deleted:
        return f"{cause}, which had been deleted. Delete it again: `handrail delete {id}`"
    return (
        f"{cause}, so more may have run than it shows. Check the workspace, then run "
        f"`handrail resume {id} --accept-loss`"
    )
