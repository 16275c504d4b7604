"""Races between people, pauses, approvals, rewinds and the agent."""

from collections import Counter
from copy import deepcopy
from fnmatch import fnmatchcase
from random import Random

import pytest

from handrail.testing._strict import history_problem
from handrail_agent.history.history import requires_rebuild
from handrail_schemas.fold import timeline
from handrail_schemas.fold.due_work import (
    WAKE_UP_EVENTS,
    ApplyRewindWork,
    PrepareSandboxWork,
    RequestModelReplyWork,
    due,
)
from tests.support import random_logs
from tests.support.log_builder import LogBuilder
from tests.support.prompts import LiveHistory


def race(seed):
    """Apply random moves, and yield the log builder after each one."""
    random, builder = Random(seed), LogBuilder()
    builder.history = LiveHistory(builder)
    builder.add("user.created", workspace="/w"), builder.add("user.message", text="task")
    builder.add("runtime.policy"), builder.checkpoint()
    for move in random_logs.random_moves(seed):
        state, by, coin_flip = builder.state, random.choice("ab"), random.random() < 0.3
        call = {"action_id": f"u{len(builder.events)}", "tool": "terminal", "arguments": {}}
        builder.before = deepcopy(state)
        match random.randrange(16):
            case 0:
                builder.add(
                    "user.takeover", by=by, interrupt=coin_flip, force=random.random() < 0.2
                )
            case 1 | 2:
                builder.add("user.action", by=by, **call)
            case 3 | 4:
                builder.add("user.release", by=by)
            case 5 if state.question:
                builder.add(
                    "user.approval", action_id=state.question.id, approved=True, arguments={}
                )
            case 6 if coin_flip:
                builder.add("user.rewind", to=random.choice(builder.events).event_id)
            case _:
                random_logs.apply_move(builder, move)
        yield builder


@pytest.mark.parametrize("seeds", [range(n, 60, 3) for n in range(3)])
def test_control_invariants_hold_in_any_order_of_events(seeds):
    reached = Counter()
    for builder in (builder for seed in seeds for builder in race(seed)):
        before, state, event = builder.before, builder.state, builder.events[-1]
        name, holder = f"{event.actor}.{event.kind}", before.holder and before.holder.by
        if event.void:
            assert (state.holder, state.phase) == (before.holder, before.phase)
            continue
        reached[name] += 1
        if holder:
            assert name not in ("agent.action", "agent.message", "user.pause", "user.rewind")
            assert state.holder is None or state.phase != "finished"
        if holder and name == "runtime.started":
            assert state.claimed.by or state.routine
        if name in ("user.action", "user.release"):
            assert event.payload["by"] == holder
        if name == "user.takeover":
            assert holder in (None, event.payload["by"]) or event.payload["force"]
        if name == "runtime.started":
            assert state.claimed.verdict.action_id == event.payload["action_id"]
        for actor, patterns in WAKE_UP_EVENTS.items():
            if not (due(before, actor) or isinstance(due(state, actor), PrepareSandboxWork | None)):
                assert any(fnmatchcase(name, pattern) for pattern in patterns), (actor, name)
        if requires_rebuild(event):
            builder.history.rebuild([[each for each in builder.events if not each.void]])
        if isinstance(due(state, "agent"), RequestModelReplyWork) and (
            messages := builder.history.messages()
        ):
            assert history_problem(messages) is None
    assert min(reached[k] for k in ("user.action", "user.release", "runtime.rewound")) > 5


@pytest.mark.parametrize("seed", range(20))
def test_after_any_race_a_release_lets_the_agent_finish(seed):
    *_, builder = race(seed)
    while isinstance(due(builder.state, "runtime"), ApplyRewindWork) or builder.state.files.saving:
        random_logs.do_due_work(builder, 0)
    assert not builder.add("user.takeover", by="c", force=True).void
    assert not builder.add("user.release", by="c").void
    for _ in range(30):
        if builder.state.status != "finished":
            assert not random_logs.do_due_work(builder, 0).void
    assert builder.state.status == "finished"


def test_a_rewind_can_undo_a_rewind():
    builder = LogBuilder.begun()

    def rewind(to):
        asked = builder.add("user.rewind", to=to.event_id, files=False)
        builder.add("runtime.rewound", rewind=asked.event_id)
        return asked

    def visible_messages():
        visible = timeline.replay_visible_events([builder.events])
        return [e.payload["text"] for _, e in visible if e and e.kind == "message"]

    one, _ = (builder.add("user.message", text=text) for text in "12")
    asked = rewind(one)
    builder.add("user.message", text="3")
    assert visible_messages() == ["task", "1", "3"]
    rewind(asked)
    assert visible_messages() == ["task", "1", "2"]
