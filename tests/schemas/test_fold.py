"""Tests of the fold's basic rules, on hand-written logs."""

from datetime import timedelta

import pytest

from handrail_schemas.errors import HandrailError
from handrail_schemas.events.payloads import RULES
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.summary import summarize
from tests.support.story import NOON, Story


@pytest.fixture
def story():
    return Story.begun()


def test_a_step_goes_from_service_to_service(story):
    assert story.due() == ["think:1", "prepare:1"]
    story.reply("a", "b")
    assert story.due() == ["judge:a"]
    story.verdict("a")
    assert story.due() == ["judge:b", "execute:a"]
    story.verdict("b")
    assert story.start("b").void
    story.start("a"), story.observe("a")
    assert story.due() == ["execute:b"]
    story.start("b"), story.observe("b")
    assert story.due() == ["think:2"]
    story.reply("f", tool="finish")
    story.perform("f", output="All done.")
    assert (story.state.status, story.state.result, story.due()) == ("finished", "All done.", [])


def test_nothing_counts_before_creation_and_creation_counts_once():
    story = Story()
    assert story.add("user.message", text="early").void
    assert not story.add("user.created", workspace="/w").void
    assert story.add("user.created", workspace="/other").void
    assert (story.state.status, story.state.settings.workspace) == ("idle", "/w")


def test_keys_and_ids_count_once_for_each_actor(story):
    assert not story.add("user.message", key="k", text="one").void
    assert story.add("user.message", key="k", text="two").void == "duplicate"
    assert not story.reply("a", key="k").void
    assert not story.add("user.message", envelope={"event_id": "e"}, text="one").void
    assert story.add("user.message", envelope={"event_id": "e"}, text="two").void == "duplicate"


def test_a_void_event_uses_up_no_key(story):
    assert story.add("user.resume", key="k").void
    assert not story.add("user.pause", key="k").void


def test_an_event_delivered_twice_changes_nothing(story):
    assert fold(story.state, story.events[-1]).void
    assert story.state.inbox.count == 1


def test_actor_and_kind_come_from_the_subject(story):
    story.reply("a")
    claim = {"actor": "security", "kind": "verdict"}
    event = story.add("agent.verdict", envelope=claim, action_id="a", decision="allow")
    assert (event.actor, event.void) == ("agent", "unknown kind")


@pytest.mark.parametrize("barrier", ["pause", "interrupt"])
def test_a_reply_built_before_a_barrier_is_void_but_is_paid_for_once(story, barrier):
    turn, cost = story.state.turn, {"cost": {"input_tokens": 10, "usd": 0.5}}
    story.add(f"user.{barrier}"), story.add("user.resume")
    assert story.reply("a", turn=turn, envelope=cost).void == "out of turn"
    story.repeat(-1)
    assert (story.state.cost.input_tokens, story.state.cost.usd, story.state.steps) == (10, 0.5, 0)


def test_only_agent_events_add_cost(story):
    story.add("user.message", envelope={"cost": {"usd": 9}}, text="hello")
    assert story.state.cost.usd is None


def test_of_two_claims_with_one_key_the_first_counts(story):
    story.reply("a"), story.verdict("a")
    for runtime in ("one", "two"):
        story.start("a", key="started:a", envelope={"event_id": runtime})
    assert story.state.next_action.claim.event_id == "one"


def test_only_an_approval_that_names_the_action_lets_it_start(story):
    story.reply("a", "b")
    assert story.approve("a").void  # nothing has asked yet
    story.verdict("a", "ask"), story.verdict("b", "ask")
    story.approve("b"), story.add("user.pause"), story.add("user.resume")
    assert story.start("a").void
    assert [action.action_id for action in summarize(story.state).pending] == ["a"]
    assert (story.state.status, story.due()) == ("waiting_for_confirmation", [])
    story.approve("a")
    assert story.approve("a", approved=False).void
    assert not story.start("a").void


def test_a_message_in_place_of_an_approval_declines(story):
    story.reply("a"), story.verdict("a", "ask")
    story.add("user.message", text="no, don't")
    assert story.approve("a").void
    assert story.start("a").void
    assert story.due()[0].startswith("think")


def test_a_denial_cannot_be_approved_or_replaced(story):
    story.reply("a", "b"), story.verdict("a", "deny")
    assert all(event.void for event in (story.approve("a"), story.verdict("a"), story.start("a")))


def test_a_pause_lets_the_running_action_end_and_starts_no_other(story):
    story.reply("a", "b"), story.verdict("a"), story.verdict("b"), story.start("a")
    story.add("user.pause"), story.add("user.message", text="wait")
    assert (story.state.status, story.state.is_idle, story.due()) == (
        "paused",
        False,
        ["execute:a"],
    )
    story.observe("a")
    assert (story.state.is_idle, story.due()) == (True, [])
    story.add("user.resume")
    assert story.due() == ["execute:b"]


def test_an_interrupt_marks_the_running_action_and_cancels_the_rest(story):
    story.reply("a", "b"), story.verdict("a"), story.start("a")
    story.add("user.interrupt")
    first, second = story.state.actions
    assert (first.interrupted, first.result, second.result.outcome) == (True, None, "cancelled")
    story.observe("a", "interrupted"), story.add("user.message", text="do this instead")
    assert story.state.status == "running"


def test_a_message_that_the_model_missed_keeps_it_going(story):
    story.add("user.message", text="one more thing")
    story.reply(heard=1)
    assert story.state.status == "running"
    story.reply("f", tool="finish"), story.add("user.message", text="and another")
    story.perform("f")
    assert story.state.status == "running"


def test_an_error_counts_only_while_its_work_is_due(story):
    failure = {"work": "think:1", "code": "x", "message": "boom"}
    assert story.add("runtime.error", **failure).void
    story.add("agent.error", **failure)
    assert (summarize(story.state).error, story.due()) == ("boom", [])
    story.add("user.resume")
    assert story.add("agent.error", **failure).void
    assert (story.state.status, story.state.failure) == ("running", None)


def test_a_runtime_error_leaves_a_started_action_unknown_and_another_to_retry(story):
    story.reply("a", "b"), story.verdict("a"), story.verdict("b")
    story.add("runtime.error", work="execute:a", code="x", message="no sandbox")
    story.add("user.resume"), story.start("a")
    story.add("runtime.error", work="execute:a", code="x", message="lost")
    assert story.state.actions[0].result.outcome == "unknown"


def test_settings_change_only_what_they_name():
    story = Story.begun(model="a", base_url="http://x", confirm="always")
    story.add("user.settings", model="b", base_url=None, sandbox="local")
    now = story.state.settings
    assert (now.model, now.base_url, now.confirm, now.sandbox) == ("b", None, "always", "bwrap")


@pytest.mark.parametrize("newer", [{"rules": RULES + 1}, {"envelope": {"schema_version": 2}}])
def test_a_conversation_under_newer_rules_is_not_folded(newer):
    story = Story.begun(**newer)
    assert all(event.void for event in story.events)
    with pytest.raises(HandrailError, match="newer release"):
        summarize(story.state)


def test_finish_beside_a_call_that_did_not_work_goes_back_to_the_model(story):
    calls = [{"action_id": tool, "tool": tool, "arguments": {}} for tool in ("terminal", "finish")]
    story.add("agent.action", turn=1, heard=1, calls=calls)
    story.verdict("terminal", "deny"), story.perform("finish")
    assert story.due() == ["think:2"]


def test_a_started_action_cannot_be_reported_as_refused(story):
    story.reply("a"), story.verdict("a"), story.start("a")
    assert story.observe("a", "refused").void


def test_only_a_sub_agent_accepts_parent_events():
    assert Story.begun().add("parent.message", text="x").void == "the conversation has no parent"


def test_working_time_continues_across_a_message_and_excludes_downtime():
    story = Story.begun()
    for seconds, name, payload in [
        (10, "user.message", {"text": "also"}),
        (20, "agent.title", {"text": "t"}),
        (40_000, "user.resume", {"pool": "new"}),
        (40_005, "agent.briefing", {"system_prompt": "", "tools": [], "version": "1"}),
    ]:
        story.now = NOON + timedelta(seconds=seconds)
        assert not story.add(name, **payload).void
    assert story.state.working_time.seconds == 25
