"""The changes of state that several rules make."""

from handrail_schemas import payloads as p
from handrail_schemas.state import Action, State


def settle(state: State) -> None:
    """End the step once each of its actions has a result."""
    if not state.actions or state.next_action:
        return
    actions, state.actions = state.actions, []
    results = [(action.call.tool, action.result) for action in actions if action.result]
    if (checked := state.finishing) is not None:
        state.finishing, outcome = None, results[0][1]
        if (outcome.outcome, outcome.exit_code) == ("done", 0):
            finish(state, checked, verify=False)
        else:
            state.failed_checks += 1
    # The model called `finish` without knowing that another call would not work.
    elif all(result.outcome == "done" for _, result in results):
        for tool, result in results:
            if tool == "finish":
                finish(state, result.output, verify=True)


def finish(state: State, result: str, verify: bool) -> None:
    assert state.settings
    if state.heard != state.messages:
        return  # a message that the model has not seen keeps the conversation going
    if verify and state.settings.check and state.settings.mode != "plan":
        state.finishing = result
    else:
        state.phase, state.result, state.failure = "finished", result, None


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
