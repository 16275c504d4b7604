"""The changes of state that several rules make."""

from handrail_schemas import hooks, payloads as p
from handrail_schemas.state import Action, State


def finish(state: State, result: str, verify: bool) -> None:
    assert state.settings
    if state.heard != state.messages:
        return  # a message that the model has not seen keeps the conversation going
    checked = verify and state.settings.check and state.settings.mode != "plan"
    state.finishing, state.last_routines = result, ["check"] if checked else []
    ending: list[p.Moment] = ["SubagentStop"] if state.settings.lineage else ["Stop", "SessionEnd"]
    state.last_routines += [moment for moment in ending if hooks.hooks_of(state, moment)]
    finish_if_clear(state)


def finish_if_clear(state: State) -> None:
    if not (state.last_routines or state.holder) and state.heard == state.messages:
        state.phase, state.result, state.failure = "finished", state.finishing, None


def set_up(state: State) -> None:
    """Have the sandbox set up before the model's next turn, as the repository wants it."""
    assert state.settings
    wanted: list[p.Moment] = [] if state.settings.lineage else ["SessionStart"]
    # Where a parent works, it has been. In plan mode the script could write nothing.
    if not (state.shares or state.settings.mode == "plan" or state.setup_failed):
        wanted.insert(0, "setup")
    state.routines[:0] = [
        moment
        for moment in wanted
        if moment not in state.routines and hooks.occasions(state, moment)
    ]


def wake(state: State) -> None:
    state.phase, state.result, state.failure = "running", None, None
    state.turn += 1
    state.steps_unaided = state.nudges = state.failed_checks = state.attempts = 0
    state.stop_blocked = False


def cancel_unstarted(state: State, why: str) -> None:
    refuse(state.connections + state.relayed, why)
    for action in state.open_actions:
        if not action.claim:
            close(action, "cancelled", why)
    for action in (*state.actions, *state.held):
        action.owed = None


def refuse(asked: list[Action], why: str) -> None:
    for action in asked:
        if not (action.allowed or action.result):
            close(action, "cancelled", why)


def close(action: Action, outcome: p.Outcome, why: str) -> None:
    action.owed = None
    action.result = p.Observation(action_id=action.id, outcome=outcome, notes=[why])
