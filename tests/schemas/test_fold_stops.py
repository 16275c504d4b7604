"""Takeovers and rewinds while an answer is being checked, downtime, and a rule that raises."""

from datetime import timedelta

import pytest

from handrail_schemas.events import payloads as p
from handrail_schemas.fold.reducer import _RULES
from handrail_schemas.fold.summary import summarize
from tests.support.story import Story

PASSED = {"exit_code": 0, "ruling": {"decision": "pass"}}


def answered(moment, rules):
    """Return a log in which the agent has finished and a system action awaits its verdict."""
    story, settings = Story(), {"workspace": "/w", "hooks": True, "rules": rules}
    user = "parent" if moment == "SubagentStop" else "user"
    if user == "parent":
        settings["lineage"] = {"ancestors": ["r"], "action_id": "a", "agent": {"name": "general"}}
    story.add(f"{user}.created", check="make" if moment == "check" else None, **settings)
    story.add(f"{user}.message", text="task")
    story.add("runtime.policy")
    hook = {"event": moment, "command": "", "source": "", "seconds": 1}
    story.add("runtime.guidance", hooks=[] if moment == "check" else [hook])
    story.reply("f", tool="finish")
    story.perform("f", output="First answer.")
    assert not story.routine(moment).void
    return story, story.state.actions[0].id


@pytest.mark.parametrize("rules", [1, 2])
@pytest.mark.parametrize("moment", ["check", "Stop", "SubagentStop", "SessionEnd"])
def test_the_run_continues_after_a_takeover_during_the_final_system_actions(moment, rules):
    story, routine = answered(moment, rules)
    story.verdict(routine)
    story.start(routine)
    story.add("user.takeover", by="pat")
    story.add("user.release", by="pat")
    assert not story.observe(routine, **PASSED).void
    assert (story.state.status, story.due()[0]) == ("running", f"think:{story.state.turn}")

    story.reply("g", tool="finish")
    story.perform("g", output="Second answer.")
    story.routine(moment)
    story.perform(story.state.actions[0].id, **PASSED)
    assert (story.state.status, story.state.result) == ("finished", "Second answer.")


@pytest.mark.parametrize("moment", ["check", "Stop", "SessionEnd"])
def test_a_rewind_while_a_final_system_action_awaits_approval_leaves_no_result(moment):
    story, routine = answered(moment, rules=2)
    story.verdict(routine, "ask")
    asked = story.add("user.rewind", to=story.events[1].event_id, files=False)
    story.add("runtime.rewound", rewind=asked.event_id, resumable=True)
    assert (story.state.status, story.state.result) == ("paused", None)


@pytest.mark.parametrize("failing", ["rewind", "save"])
def test_the_answer_is_kept_when_something_fails_after_it(failing):
    story = Story.begun(rules=2)
    story.reply("a")
    story.verdict("a")
    story.start("a")
    story.observe("a", changed=failing == "save")
    story.reply(text="The answer.")
    if failing == "rewind":
        story.add("user.rewind", to=story.events[1].event_id, files=False)
    [work] = story.due()
    assert work.startswith(failing)
    story.add("runtime.error", work=work, code="internal", message="It broke.")
    assert story.state.status == "error"
    story.add("user.resume")
    assert (story.state.status, story.state.result) == ("finished", "The answer.")


def test_downtime_is_subtracted_once_however_many_workers_report_it():
    story = Story.begun(rules=2)
    story.now += timedelta(seconds=65)
    story.add("agent.downtime", seconds=60)
    story.add("runtime.downtime", seconds=60)
    story.now += timedelta(seconds=2)
    story.reply()
    assert story.state.working_time.seconds == 7


def test_a_rule_that_raises_leaves_a_conversation_that_can_be_listed_and_deleted(monkeypatch):
    story = Story.begun(rules=2)
    story.reply("a")
    story.verdict("a")
    story.start("a")
    monkeypatch.setitem(_RULES, p.Pause, lambda *_: 1 / 0)
    assert "ZeroDivisionError" in story.add("user.pause").void
    summary = summarize(story.state)
    assert (summary.status, "ZeroDivisionError" in summary.error) == ("error", True)
    assert (story.due(), story.state.is_idle, story.state.claimed) == ([], True, None)
    assert story.add("user.resume").void
    assert not story.add("user.delete", by="pat").void
    assert story.state.deleted
