"""Tests of the stuck detector."""

import pytest

from handrail_agent.history.history import ModelHistoryStep
from handrail_agent.history.stuck_detector import AgentStuckError, StuckDetector
from handrail_schemas.events import payloads as p
from tests.support.bus import wait_until_idle
from tests.support.services import FINISH, run_services, scripted_conversation, sh


def action(command, output="", code=0, outcome="done", tool="terminal", **more):
    call = p.ModelReplyToolCallRecord(
        action_id="a", tool=tool, arguments={"command": command} | more
    )
    return call, p.ObservationPayload(action_id="a", outcome=outcome, output=output, exit_code=code)


def detect(acts):
    """Return what the stuck detector reports, and after which step."""
    detector, reported = StuckDetector(), []
    for number, each in enumerate(acts, 1):
        detector.observe_step(
            ModelHistoryStep(
                number, p.AgentMessagePayload(turn=0, heard=0, text=f"Idea {number}"), [each]
            )
        )
        try:
            if pattern := detector.pattern_to_nudge():
                reported.append((number, pattern))
                detector.record_nudge()
        except AgentStuckError:
            return [*reported, (number, "stop")]
    return reported


THINK = action("", "Noted.", tool="think")
LOOPS = {
    "the same call": ([action("ls")] * 20, 4, "repeat"),
    "with a timing": (
        [action("pytest", f"1 failed in 0.{n}1s", 1) for n in range(20)],
        4,
        "repeat",
    ),
    "with a remark": ([action("ls", summary=f"try {n}") for n in range(20)], 4, "repeat"),
    "two in turn": ([action("a"), action("b")] * 10, 6, "alternation"),
    "three in turn": ([action("a"), action("b"), action("c")] * 7, 9, "alternation"),
    "one error": ([action(f"make {n}", "no Makefile", 2) for n in range(20)], 6, "errors"),
    "refusals": ([action(f"rm {n}", f"no {n}", None, "refused") for n in range(20)], 6, "errors"),
    "thoughts": ([THINK] * 20, 5, "monologue"),
}
NOT_LOOPS = {
    "a poll with a pause": [action("sleep 5; curl localhost", "refused", 7)] * 40,
    "a pause between polls": [action("sleep 5"), action("cat status", "pending")] * 20,
    "a wait for a command": [action("", code=None, outcome="running", is_input=True)] * 40,
    "a log that grows": [action("tail log", f"line {n}") for n in range(40)],
    "edits and tests": [
        a for n in range(20) for a in (action(f"edit {n}"), action("pytest", "1 failed", 1))
    ],
    "searches that find nothing": [action(f"grep {n} .", "", 1) for n in range(40)],
    "different errors": [action(f"try {n}", f"error {n}", 1) for n in range(40)],
    "thought before each act": [a for n in range(20) for a in (THINK, action(f"step {n}"))],
}


@pytest.mark.parametrize(("steps", "nudge_step", "pattern"), LOOPS.values(), ids=LOOPS)
def test_a_loop_gets_a_nudge_and_then_a_stop(steps, nudge_step, pattern):
    assert detect(steps) == [(nudge_step, pattern), (nudge_step + 3, "stop")]


@pytest.mark.parametrize("steps", NOT_LOOPS.values(), ids=NOT_LOOPS)
def test_progress_and_waiting_are_not_a_loop(steps):
    assert detect(steps) == []


def test_thinking_between_repeats_does_not_hide_them():
    assert [said for _, said in detect([action("ls"), THINK] * 10)] == ["repeat", "stop"]


def test_a_loop_that_ends_after_a_nudge_stops_the_run_only_if_it_soon_returns():
    loop, work = [action("ls")] * 4, [action(f"step {n}") for n in range(40)]
    assert [said for _, said in detect((loop + work) * 3)] == ["repeat"] * 3
    assert [said for _, said in detect((loop + work[:1]) * 3)] == ["repeat", "repeat", "stop"]


async def test_stuck_detection_can_be_turned_off(log, workspace):
    script = [sh("true")] * 9 + [FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, stuck_detection=False) as (id, _),
    ):
        state = await wait_until_idle(log, id)
    assert (state.status, state.inbox.count) == ("finished", 1)
