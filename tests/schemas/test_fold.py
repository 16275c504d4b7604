"""Tests of the fold's basic rules, on hand-written logs."""

from datetime import timedelta

import pytest

from handrail_schemas.errors import HandrailError
from handrail_schemas.events.payloads import RULES
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.summary import summarize
from tests.support.log_builder import NOON, LogBuilder


@pytest.fixture
def builder():
    return LogBuilder.begun()


def test_a_step_goes_from_service_to_service(builder):
    assert builder.due() == ["think:1", "prepare:1"]
    builder.reply("a", "b")
    assert builder.due() == ["judge:a"]
    builder.verdict("a")
    assert builder.due() == ["judge:b", "execute:a"]
    builder.verdict("b")
    assert builder.start("b").void
    builder.start("a"), builder.observe("a")
    assert builder.due() == ["execute:b"]
    builder.start("b"), builder.observe("b")
    assert builder.due() == ["think:2"]
    builder.reply("f", tool="finish")
    builder.perform("f", output="All done.")
    assert (builder.state.status, builder.state.result, builder.due()) == (
        "finished",
        "All done.",
        [],
    )


def test_no_event_counts_before_creation_and_creation_counts_once():
    builder = LogBuilder()
    assert builder.add("user.message", text="early").void
    assert not builder.add("user.created", workspace="/w").void
    assert builder.add("user.created", workspace="/other").void
    assert (builder.state.status, builder.state.settings.workspace) == ("idle", "/w")


def test_keys_and_event_ids_are_deduplicated_per_actor(builder):
    assert not builder.add("user.message", key="k", text="one").void
    assert builder.add("user.message", key="k", text="two").void == "duplicate"
    assert not builder.reply("a", key="k").void
    assert not builder.add("user.message", envelope={"event_id": "e"}, text="one").void
    assert builder.add("user.message", envelope={"event_id": "e"}, text="two").void == "duplicate"


def test_a_void_event_does_not_use_up_its_idempotency_key(builder):
    assert builder.add("user.resume", key="k").void
    assert not builder.add("user.pause", key="k").void


def test_an_event_delivered_twice_changes_nothing(builder):
    assert fold(builder.state, builder.events[-1]).void
    assert builder.state.inbox.count == 1


def test_actor_and_kind_come_from_the_subject(builder):
    builder.reply("a")
    claim = {"actor": "security", "kind": "verdict"}
    event = builder.add("agent.verdict", envelope=claim, action_id="a", decision="allow")
    assert (event.actor, event.void) == ("agent", "unknown kind")


@pytest.mark.parametrize("barrier", ["pause", "interrupt"])
def test_a_reply_begun_before_a_pause_or_interrupt_is_void_but_billed_once(builder, barrier):
    turn, cost = builder.state.turn, {"cost": {"input_tokens": 10, "usd": 0.5}}
    builder.add(f"user.{barrier}"), builder.add("user.resume")
    assert builder.reply("a", turn=turn, envelope=cost).void == "out of turn"
    builder.repeat(-1)
    assert (builder.state.cost.input_tokens, builder.state.cost.usd, builder.state.steps) == (
        10,
        0.5,
        0,
    )


def test_only_agent_events_add_cost(builder):
    builder.add("user.message", envelope={"cost": {"usd": 9}}, text="hello")
    assert builder.state.cost.usd is None


def test_of_two_claims_with_one_key_the_first_counts(builder):
    builder.reply("a"), builder.verdict("a")
    for runtime in ("one", "two"):
        builder.start("a", key="started:a", envelope={"event_id": runtime})
    assert builder.state.next_action.claim.event_id == "one"


def test_only_an_approval_that_names_the_action_lets_it_start(builder):
    builder.reply("a", "b")
    assert builder.approve("a").void  # No verdict has asked for approval yet.
    builder.verdict("a", "ask"), builder.verdict("b", "ask")
    builder.approve("b"), builder.add("user.pause"), builder.add("user.resume")
    assert builder.start("a").void
    assert [action.action_id for action in summarize(builder.state).pending] == ["a"]
    assert (builder.state.status, builder.due()) == ("waiting_for_confirmation", [])
    builder.approve("a")
    assert builder.approve("a", approved=False).void
    assert not builder.start("a").void


def test_a_message_sent_instead_of_an_approval_declines_the_action(builder):
    builder.reply("a"), builder.verdict("a", "ask")
    builder.add("user.message", text="no, don't")
    assert builder.approve("a").void
    assert builder.start("a").void
    assert builder.due()[0].startswith("think")


def test_a_denial_cannot_be_approved_or_replaced(builder):
    builder.reply("a", "b"), builder.verdict("a", "deny")
    assert all(
        event.void for event in (builder.approve("a"), builder.verdict("a"), builder.start("a"))
    )


def test_a_pause_lets_the_running_action_end_and_starts_no_other(builder):
    builder.reply("a", "b"), builder.verdict("a"), builder.verdict("b"), builder.start("a")
    builder.add("user.pause"), builder.add("user.message", text="wait")
    assert (builder.state.status, builder.state.is_idle, builder.due()) == (
        "paused",
        False,
        ["execute:a"],
    )
    builder.observe("a")
    assert (builder.state.is_idle, builder.due()) == (True, [])
    builder.add("user.resume")
    assert builder.due() == ["execute:b"]


def test_an_interrupt_marks_the_running_action_and_cancels_the_rest(builder):
    builder.reply("a", "b"), builder.verdict("a"), builder.start("a")
    builder.add("user.interrupt")
    first, second = builder.state.actions
    assert (first.interrupted, first.result, second.result.outcome) == (True, None, "cancelled")
    builder.observe("a", "interrupted"), builder.add("user.message", text="do this instead")
    assert builder.state.status == "running"


def test_a_message_that_the_model_has_not_seen_keeps_the_run_going(builder):
    builder.add("user.message", text="one more thing")
    builder.reply(heard=1)
    assert builder.state.status == "running"
    builder.reply("f", tool="finish"), builder.add("user.message", text="and another")
    builder.perform("f")
    assert builder.state.status == "running"


def test_an_error_counts_only_while_its_work_is_due(builder):
    failure = {"work": "think:1", "code": "x", "message": "boom"}
    assert builder.add("runtime.error", **failure).void
    builder.add("agent.error", **failure)
    assert (summarize(builder.state).error, builder.due()) == ("boom", [])
    builder.add("user.resume")
    assert builder.add("agent.error", **failure).void
    assert (builder.state.status, builder.state.failure) == ("running", None)


def test_a_runtime_error_leaves_a_started_action_unknown_and_an_unstarted_one_retryable(builder):
    builder.reply("a", "b"), builder.verdict("a"), builder.verdict("b")
    builder.add("runtime.error", work="execute:a", code="x", message="no sandbox")
    builder.add("user.resume"), builder.start("a")
    builder.add("runtime.error", work="execute:a", code="x", message="lost")
    assert builder.state.actions[0].result.outcome == "unknown"


def test_settings_change_only_what_they_name():
    builder = LogBuilder.begun(model="a", base_url="http://x", confirm="always")
    builder.add("user.settings", model="b", base_url=None, sandbox="local")
    now = builder.state.settings
    assert (now.model, now.base_url, now.confirm, now.sandbox) == ("b", None, "always", "bwrap")


@pytest.mark.parametrize("newer", [{"rules": RULES + 1}, {"envelope": {"schema_version": 2}}])
def test_a_conversation_under_newer_rules_is_not_folded(newer):
    builder = LogBuilder.begun(**newer)
    assert all(event.void for event in builder.events)
    with pytest.raises(HandrailError, match="newer release"):
        summarize(builder.state)


def test_a_finish_in_the_same_reply_as_a_denied_call_returns_to_the_model(builder):
    calls = [{"action_id": tool, "tool": tool, "arguments": {}} for tool in ("terminal", "finish")]
    builder.add("agent.action", turn=1, heard=1, calls=calls)
    builder.verdict("terminal", "deny"), builder.perform("finish")
    assert builder.due() == ["think:2"]


def test_a_started_action_cannot_be_reported_as_refused(builder):
    builder.reply("a"), builder.verdict("a"), builder.start("a")
    assert builder.observe("a", "refused").void


def test_only_a_sub_agent_accepts_parent_events():
    assert (
        LogBuilder.begun().add("parent.message", text="x").void == "the conversation has no parent"
    )


def test_working_time_continues_across_a_message_and_excludes_downtime():
    builder = LogBuilder.begun()
    for seconds, name, payload in [
        (10, "user.message", {"text": "also"}),
        (20, "agent.title", {"text": "t"}),
        (40_000, "user.resume", {"pool": "new"}),
        (40_005, "agent.briefing", {"system_prompt": "", "tools": [], "version": "1"}),
    ]:
        builder.now = NOON + timedelta(seconds=seconds)
        assert not builder.add(name, **payload).void
    assert builder.state.working_time.seconds == 25
