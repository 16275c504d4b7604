"""Tests of takeovers and rewinds while an answer is checked, downtime, and rules that raise."""

from datetime import timedelta

import pytest

from handrail_schemas.events import payloads as p
from handrail_schemas.fold.rules.registry import RULE_BY_PAYLOAD
from handrail_schemas.fold.summary import summarize
from tests.support.log_builder import LogBuilder

PASSED = {"exit_code": 0, "ruling": {"decision": "pass"}}


def finished_log(moment, rules):
    """Return a log in which the agent has finished and a system action awaits its verdict."""
    builder, settings = LogBuilder(), {"workspace": "/w", "hooks": True, "rules": rules}
    user = "parent" if moment == "SubagentStop" else "user"
    if user == "parent":
        settings["lineage"] = {"ancestors": ["r"], "action_id": "a", "agent": {"name": "general"}}
    builder.add(f"{user}.created", check="make" if moment == "check" else None, **settings)
    builder.add(f"{user}.message", text="task")
    builder.add("runtime.policy")
    hook = {"event": moment, "command": "", "source": "", "seconds": 1}
    builder.add("runtime.guidance", hooks=[] if moment == "check" else [hook])
    builder.reply("f", tool="finish")
    builder.perform("f", output="First answer.")
    assert not builder.routine(moment).void
    return builder, builder.state.actions[0].id


@pytest.mark.parametrize("rules", [1, 2])
@pytest.mark.parametrize("moment", ["check", "Stop", "SubagentStop", "SessionEnd"])
def test_the_run_continues_after_a_takeover_during_the_final_system_actions(moment, rules):
    builder, routine = finished_log(moment, rules)
    builder.verdict(routine)
    builder.start(routine)
    builder.add("user.takeover", by="pat")
    builder.add("user.release", by="pat")
    assert not builder.observe(routine, **PASSED).void
    assert (builder.state.status, builder.due()[0]) == ("running", f"think:{builder.state.turn}")

    builder.reply("g", tool="finish")
    builder.perform("g", output="Second answer.")
    builder.routine(moment)
    builder.perform(builder.state.actions[0].id, **PASSED)
    assert (builder.state.status, builder.state.result) == ("finished", "Second answer.")


@pytest.mark.parametrize("moment", ["check", "Stop", "SessionEnd"])
def test_a_rewind_while_a_final_system_action_awaits_approval_leaves_no_result(moment):
    builder, routine = finished_log(moment, rules=2)
    builder.verdict(routine, "ask")
    asked = builder.add("user.rewind", to=builder.events[1].event_id, files=False)
    builder.add("runtime.rewound", rewind=asked.event_id, resumable=True)
    assert (builder.state.status, builder.state.result) == ("paused", None)


@pytest.mark.parametrize("failing", ["rewind", "save"])
def test_the_answer_is_kept_when_something_fails_after_it(failing):
    builder = LogBuilder.begun(rules=2)
    builder.reply("a")
    builder.verdict("a")
    builder.start("a")
    builder.observe("a", changed=failing == "save")
    builder.reply(text="The answer.")
    if failing == "rewind":
        builder.add("user.rewind", to=builder.events[1].event_id, files=False)
    [work] = builder.due()
    assert work.startswith(failing)
    builder.add("runtime.error", work=work, code="internal", message="It broke.")
    assert builder.state.status == "error"
    builder.add("user.resume")
    assert (builder.state.status, builder.state.result) == ("finished", "The answer.")


def test_downtime_is_subtracted_once_however_many_workers_report_it():
    builder = LogBuilder.begun(rules=2)
    builder.now += timedelta(seconds=65)
    builder.add("agent.downtime", seconds=60)
    builder.add("runtime.downtime", seconds=60)
    builder.now += timedelta(seconds=2)
    builder.reply()
    assert builder.state.working_time.seconds == 7


def test_a_rule_that_raises_leaves_a_conversation_that_can_be_listed_and_deleted(monkeypatch):
    builder = LogBuilder.begun(rules=2)
    builder.reply("a")
    builder.verdict("a")
    builder.start("a")
    monkeypatch.setitem(RULE_BY_PAYLOAD, p.PausePayload, lambda *_: 1 / 0)
    assert "ZeroDivisionError" in builder.add("user.pause").void
    summary = summarize(builder.state)
    assert (summary.status, "ZeroDivisionError" in summary.error) == ("error", True)
    assert (builder.due(), builder.state.is_idle, builder.state.claimed) == ([], True, None)
    assert builder.add("user.resume").void
    assert not builder.add("user.delete", by="pat").void
    assert builder.state.deleted


def test_every_kind_of_event_has_a_rule():
    assert RULE_BY_PAYLOAD.keys() == set(p.KINDS.values())
