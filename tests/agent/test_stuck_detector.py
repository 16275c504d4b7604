"""Tests of the stuck detector."""

import pytest

from handrail_agent.history.history import HistoryStep
from handrail_agent.history.stuck_detector import AgentStuckError, StuckDetector
from handrail_schemas.events import payloads as p
from tests.support.bus import wait_until_idle
from tests.support.services import FINISH, run_services, scripted_conversation, sh


def act(command, output="", code=0, outcome="done", tool="terminal", **more):
    call = p.Call(action_id="a", tool=tool, arguments={"command": command} | more)
    return call, p.Observation(action_id="a", outcome=outcome, output=output, exit_code=code)


def watch(acts):
    """Return what the stuck detector reports, and after which step."""
    vigil, said = StuckDetector(), []
    for number, each in enumerate(acts, 1):
        vigil.see(
            HistoryStep(number, p.AgentMessage(turn=0, heard=0, text=f"Idea {number}"), [each])
        )
        try:
            if pattern := vigil.pattern_to_nudge():
                said.append((number, pattern))
                vigil.nudged()
        except AgentStuckError:
            return [*said, (number, "stop")]
    return said


THINK = act("", "Noted.", tool="think")
LOOPS = {
    "the same call": ([act("ls")] * 20, 4, "repeat"),
    "with a timing": ([act("pytest", f"1 failed in 0.{n}1s", 1) for n in range(20)], 4, "repeat"),
    "with a remark": ([act("ls", summary=f"try {n}") for n in range(20)], 4, "repeat"),
    "two in turn": ([act("a"), act("b")] * 10, 6, "alternation"),
    "three in turn": ([act("a"), act("b"), act("c")] * 7, 9, "alternation"),
    "one error": ([act(f"make {n}", "no Makefile", 2) for n in range(20)], 6, "errors"),
    "refusals": ([act(f"rm {n}", f"no {n}", None, "refused") for n in range(20)], 6, "errors"),
    "thoughts": ([THINK] * 20, 5, "monologue"),
}
WORK = {
    "a poll with a pause": [act("sleep 5; curl localhost", "refused", 7)] * 40,
    "a pause between polls": [act("sleep 5"), act("cat status", "pending")] * 20,
    "a wait for a command": [act("", code=None, outcome="running", is_input=True)] * 40,
    "a log that grows": [act("tail log", f"line {n}") for n in range(40)],
    "edits and tests": [
        a for n in range(20) for a in (act(f"edit {n}"), act("pytest", "1 failed", 1))
    ],
    "searches that find nothing": [act(f"grep {n} .", "", 1) for n in range(40)],
    "different errors": [act(f"try {n}", f"error {n}", 1) for n in range(40)],
    "thought before each act": [a for n in range(20) for a in (THINK, act(f"step {n}"))],
}


@pytest.mark.parametrize(("acts", "at", "pattern"), LOOPS.values(), ids=LOOPS)
def test_a_loop_gets_a_nudge_and_then_a_stop(acts, at, pattern):
    assert watch(acts) == [(at, pattern), (at + 3, "stop")]


@pytest.mark.parametrize("acts", WORK.values(), ids=WORK)
def test_progress_and_waiting_are_not_a_loop(acts):
    assert watch(acts) == []


def test_thinking_between_repeats_does_not_hide_them():
    assert [said for _, said in watch([act("ls"), THINK] * 10)] == ["repeat", "stop"]


def test_a_nudge_that_helps_is_forgiven_unless_the_loop_keeps_coming_back():
    loop, work = [act("ls")] * 4, [act(f"step {n}") for n in range(40)]
    assert [said for _, said in watch((loop + work) * 3)] == ["repeat"] * 3
    assert [said for _, said in watch((loop + work[:1]) * 3)] == ["repeat", "repeat", "stop"]


async def test_stuck_detection_can_be_turned_off(log, workspace):
    script = [sh("true")] * 9 + [FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, stuck_detection=False) as (id, _),
    ):
        state = await wait_until_idle(log, id)
    assert (state.status, state.inbox.count) == ("finished", 1)
