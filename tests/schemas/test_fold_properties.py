"""Tests of the fold's guarantees on random logs, checked against the events alone."""

from collections import Counter
from copy import deepcopy
from fnmatch import fnmatchcase

from hypothesis import given, strategies as st

from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.due_work import WAKE_UP_EVENTS, PrepareSandboxWork, due
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import summarize
from tests.support import random_logs
from tests.support.log_builder import LogBuilder
from tests.support.random_logs import FIELDS, NAMES, apply_move, do_due_work, for_many_logs

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=5,
)


def build_log(moves):
    builder = LogBuilder.begun()
    for move in moves:
        apply_move(builder, move)
    return builder


def counted(builder, kind):
    return [event for event in builder.events if event.kind == kind and not event.void]


@for_many_logs
def test_no_action_starts_twice_or_without_permission(moves):
    decisions, approved, started = {}, set(), set()
    for event in build_log(moves).events:
        action = event.payload.get("action_id")
        match None if event.void else event.kind:
            case "verdict":
                assert action not in decisions
                decisions[action] = event.payload["decision"]
            case "approval" if event.payload["approved"]:
                approved.add(action)
            case "started":
                assert action not in started
                assert decisions[action] == "allow" or (
                    decisions[action] == "ask" and action in approved
                )
                started.add(action)


@for_many_logs
def test_no_action_has_two_results(moves):
    results = Counter(
        event.payload["action_id"] for event in counted(build_log(moves), "observation")
    )
    assert set(results.values()) <= {1}


@for_many_logs
def test_no_action_starts_while_changes_await_their_checkpoint_or_on_an_old_copy(moves):
    unsaved, copy = False, None
    for event in build_log(moves).events:
        match None if event.void else (event.actor, event.kind):
            case "runtime", "observation":
                unsaved = unsaved or event.payload.get("changed")
            case "runtime", "checkpoint" | "error":
                unsaved = False
            case "runtime", "restored":
                unsaved, copy = False, event.payload["copy_id"]
            case "runtime", "started":
                assert (bool(unsaved), event.payload.get("copy_id")) == (False, copy)


@for_many_logs
def test_void_events_make_no_difference(moves):
    builder, clean = build_log(moves), ConversationState("c")
    for event in builder.events:
        if not event.void:
            assert not fold(clean, event).void
    unaffected = deepcopy(builder.state)
    unaffected.seq, unaffected.cost = clean.seq, clean.cost
    unaffected.seen.billed = clean.seen.billed
    assert unaffected == clean


@for_many_logs
def test_a_client_that_folds_the_serialized_events_reaches_the_same_summary(moves):
    builder, client = build_log(moves), ConversationState("c")
    for event in builder.events:
        assert fold(client, Event.model_validate_json(event.model_dump_json())).void == event.void
    assert summarize(client) == summarize(builder.state)


@for_many_logs
def test_well_behaved_services_can_always_finish(moves):
    builder = build_log(moves)
    for _ in range(30):
        if builder.state.status == "finished":
            break
        assert not do_due_work(builder, 0).void
    assert builder.state.status == "finished"


@for_many_logs
def test_an_idle_service_is_woken_when_it_gets_work(moves):
    builder = LogBuilder.begun()
    for move in moves:
        idle = [actor for actor in WAKE_UP_EVENTS if due(builder.state, actor) is None]
        apply_move(builder, move)
        name = f"{builder.events[-1].actor}.{builder.events[-1].kind}"
        for actor in idle:
            if not isinstance(
                due(builder.state, actor), PrepareSandboxWork | None
            ):  # Preparing the sandbox early is optional.
                assert any(fnmatchcase(name, pattern) for pattern in WAKE_UP_EVENTS[actor])


def test_the_generated_logs_cover_the_important_cases():
    reached = Counter()
    for seed in range(100):
        events = build_log(random_logs.random_moves(seed)).events
        reached.update({(e.kind, bool(e.void)) for e in events} | {e.void for e in events})
    assert min(reached[case] for case in [("verdict", False), ("started", True), "duplicate"]) > 90
    assert all(reached[kind, False] for kind in ("routine", "nudge", "condensation", "restored"))


@given(st.sampled_from(NAMES), st.dictionaries(st.sampled_from(FIELDS), JSON) | st.binary())
def test_no_payload_makes_the_fold_raise(name, payload):
    builder = LogBuilder.begun()
    builder.reply("a")
    event = (
        builder.raw(name, payload) if isinstance(payload, bytes) else builder.add(name, **payload)
    )
    assert summarize(builder.state).seq == event.seq
