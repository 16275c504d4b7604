"""Invariants that hold after every event, whatever services and users do and in any order."""

from collections import Counter
from fnmatch import fnmatchcase

import pytest

from handrail.testing._strict import history_problem
from handrail_schemas.events.payloads import RULES
from handrail_schemas.fold.due_work import WAKE_UP_EVENTS, RequestModelReplyWork, due
from handrail_schemas.fold.summary import summarize
from tests.support.simulation import ConversationSimulator

MOVES = 150
RARE_SEEDS = (1222, 1619, 2212, 2923, 5587)
"""These seeds resume during a rewind, rewind into another rewind, or lose events in a takeover."""


def play(simulator, reached):
    """Yield after each event. Users interfere most while the agent's answer is being checked."""
    for _ in range(MOVES):
        state = simulator.state
        stage = state.routine or ("delegate" if state.delegating else "other")
        idle = [actor for actor in WAKE_UP_EVENTS if not due(state, actor)]
        served = (
            simulator.chance(0.4 if state.completion and state.routine else 0.75)
            and simulator.serve()
        )
        assert not (served and served.void), "what a service had to do did not count"
        event = served or simulator.interfere()
        if not event.void:
            reached[event.kind, stage] += 1
        yield event, idle


def check_state(simulator, event, idle):
    state = simulator.state
    assert not state.broken
    assert summarize(state).seq == event.seq
    if state.status == "running":
        assert simulator.works(), "it is running, and no service has anything to do"
    if not state.is_idle:
        assert simulator.works(), "it is not at rest, and no service has anything to do"
    for actor, _ in simulator.works():
        wakes = any(
            fnmatchcase(f"{event.actor}.{event.kind}", each) for each in WAKE_UP_EVENTS[actor]
        )
        assert wakes or actor not in idle, f"nothing wakes the {actor} service"
    if state.holder:
        assert state.phase in ("running", "error")
        assert not isinstance(due(state, "agent"), RequestModelReplyWork)


def check_prompt(simulator):
    if isinstance(due(simulator.state, "agent"), RequestModelReplyWork):
        messages = simulator.history.messages()
        assert history_problem(messages) is None
        said = [each["content"] for each in messages if each["role"] == "user"]
        assert any(text.startswith("message ") for text in said), "the prompt holds no task"


def check_rules_2(simulator, event):
    state = simulator.state
    assert not (state.rewinding and state.phase == "finished")
    if event.kind == "rewound" and not event.void:
        assert state.result is None
    if event.kind == "started" and not event.void and not (state.routine or state.claimed.by):
        chosen = next(e for e in simulator.counted if e.event_id == state.claimed.reply_id)
        if state.claimed.call.tool in ("terminal", "delegate"):
            assert chosen.payload["heard"] >= state.inbox.latest_user_message


def finish(simulator):
    simulator.luck = 1
    for _ in range(100):
        if not simulator.serve():
            if simulator.state.status == "finished":
                return
            assert not simulator.unblock().void
    pytest.fail(f"it cannot be finished, and is {simulator.state.status}")


def explore(seeds, rules):
    reached = Counter()
    for seed in seeds:
        simulator = ConversationSimulator(seed, rules)
        try:
            for event, idle in play(simulator, reached):
                check_state(simulator, event, idle)
                if rules >= 2:
                    check_prompt(simulator)
                    check_rules_2(simulator, event)
            finish(simulator)
        except BaseException as error:
            error.add_note(f"with seed {seed}")
            raise
    return reached


@pytest.mark.parametrize("rules", range(1, RULES + 1))
def test_the_fold_never_raises_a_running_state_has_work_and_the_prompt_has_the_task(rules):
    reached = explore([*range(300), *RARE_SEEDS], rules)
    stages = ("check", "Stop", "SubagentStop", "SessionEnd", "PreToolUse", "UserPromptSubmit")
    for kind in ("takeover", "release", "message", "interrupt"):
        assert [stage for stage in (*stages, "delegate") if not reached[kind, stage]] == [], kind
    assert reached["rewind", "SessionEnd"]
    assert reached["lost", "delegate"]
    assert reached["rewound", "other"] > 100


@pytest.mark.slow
@pytest.mark.parametrize("rules", range(1, RULES + 1))
@pytest.mark.parametrize("first_seed", range(300, 6300, 1500))
def test_the_invariants_hold_on_many_more_logs(rules, first_seed):
    explore(range(first_seed, first_seed + 1500), rules)
