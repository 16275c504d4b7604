"""The changes of state that several rules make."""

from handrail_schemas import payloads as p
from handrail_schemas.fold import registry
from handrail_schemas.state import Action, State


def settle(state: State) -> None:
    """End the step once each of its actions has a result."""
    if not state.actions or state.next_action:
        return
    actions, state.actions = state.actions, []
    results = [(action.call.tool, action.result) for action in actions if action.result]
    if moment := state.routine:
        state.routine = None
        if moment in ("mcp_server", "mcp_tools"):
            registry.end_routine(state, moment, actions[0])
        else:
            _end_routine(state, moment, results[0][1])
    # The model called `finish` without knowing that another call would not work.
    elif all(result.outcome == "done" for _, result in results):
        for tool, result in results:
            if tool == "finish":
                finish(state, result.output, verify=True)


def finish(state: State, result: str, verify: bool) -> None:
    assert state.settings
    if state.heard != state.messages:
        return  # a message that the model has not seen keeps the conversation going
    checked = verify and state.settings.check and state.settings.mode != "plan"
    state.finishing, state.last_routines = result, ["check"] if checked else []
    _finish_if_clear(state)


def _end_routine(state: State, moment: p.Moment, result: p.Observation) -> None:
    if moment in state.routines:
        state.routines.remove(moment)
    elif (result.outcome, result.exit_code) == ("done", 0):
        state.last_routines.remove(moment)
        _finish_if_clear(state)
    else:
        state.finishing, state.last_routines = None, []
        state.failed_checks += 1


def _finish_if_clear(state: State) -> None:
    if not state.last_routines and state.heard == state.messages:
        state.phase, state.result, state.failure = "finished", state.finishing, None


def wake(state: State) -> None:
    state.phase, state.result, state.failure = "running", None, None
    state.turn += 1
    state.steps_unaided = state.nudges = state.failed_checks = 0


def cancel_unstarted(state: State, why: str) -> None:
    refuse(state.connections + state.relayed, why)
    for action in state.open_actions:
        if not action.claim:
            close(action, "cancelled", why)


def refuse(asked: list[Action], why: str) -> None:
    for action in asked:
        if not (action.allowed or action.result):
            close(action, "cancelled", why)


def close(action: Action, outcome: p.Outcome, why: str) -> None:
    action.result = p.Observation(action_id=action.id, outcome=outcome, notes=[why])
