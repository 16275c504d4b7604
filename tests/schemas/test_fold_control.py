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
    ApplyRewind,
    PrepareSandbox,
    RequestModelReply,
    due,
)
from tests.support import mayhem
from tests.support.prompts import Listener
from tests.support.story import Story


def race(seed):
    """Yield the log after each move."""
    random, story = Random(seed), Story()
    story.history = Listener(story)
    story.add("user.created", workspace="/w"), story.add("user.message", text="task")
    story.add("runtime.policy"), story.checkpoint()
    for move in mayhem.moves(seed):
        state, by, toss = story.state, random.choice("ab"), random.random() < 0.3
        call = {"action_id": f"u{len(story.events)}", "tool": "terminal", "arguments": {}}
        story.before = deepcopy(state)
        match random.randrange(16):
            case 0:
                story.add("user.takeover", by=by, interrupt=toss, force=random.random() < 0.2)
            case 1 | 2:
                story.add("user.action", by=by, **call)
            case 3 | 4:
                story.add("user.release", by=by)
            case 5 if state.question:
                story.add("user.approval", action_id=state.question.id, approved=True, arguments={})
            case 6 if toss:
                story.add("user.rewind", to=random.choice(story.events).event_id)
            case _:
                mayhem.play(story, move)
        yield story


@pytest.mark.parametrize("seeds", [range(n, 60, 3) for n in range(3)])
def test_control_invariants_hold_in_any_order_of_events(seeds):
    reached = Counter()
    for story in (story for seed in seeds for story in race(seed)):
        before, state, event = story.before, story.state, story.events[-1]
        name, held = f"{event.actor}.{event.kind}", before.holder and before.holder.by
        if event.void:
            assert (state.holder, state.phase) == (before.holder, before.phase)
            continue
        reached[name] += 1
        if held:
            assert name not in ("agent.action", "agent.message", "user.pause", "user.rewind")
            assert state.holder is None or state.phase != "finished"
        if held and name == "runtime.started":
            assert state.claimed.by or state.routine
        if name in ("user.action", "user.release"):
            assert event.payload["by"] == held
        if name == "user.takeover":
            assert held in (None, event.payload["by"]) or event.payload["force"]
        if name == "runtime.started":
            assert state.claimed.verdict.action_id == event.payload["action_id"]
        for actor, patterns in WAKE_UP_EVENTS.items():
            if not (due(before, actor) or isinstance(due(state, actor), PrepareSandbox | None)):
                assert any(fnmatchcase(name, pattern) for pattern in patterns), (actor, name)
        if requires_rebuild(event):
            story.history.relive([[each for each in story.events if not each.void]])
        if isinstance(due(state, "agent"), RequestModelReply) and (
            messages := story.history.messages()
        ):
            assert history_problem(messages) is None
    assert min(reached[k] for k in ("user.action", "user.release", "runtime.rewound")) > 5


@pytest.mark.parametrize("seed", range(20))
def test_after_any_race_a_release_lets_the_agent_finish(seed):
    *_, story = race(seed)
    while isinstance(due(story.state, "runtime"), ApplyRewind) or story.state.files.saving:
        mayhem.serve(story, 0)
    assert not story.add("user.takeover", by="c", force=True).void
    assert not story.add("user.release", by="c").void
    for _ in range(30):
        if story.state.status != "finished":
            assert not mayhem.serve(story, 0).void
    assert story.state.status == "finished"


def test_a_rewind_can_undo_a_rewind():
    story = Story.begun()

    def rewind(to):
        asked = story.add("user.rewind", to=to.event_id, files=False)
        story.add("runtime.rewound", rewind=asked.event_id)
        return asked

    def in_sight():
        lived = timeline.replay_visible_events([story.events])
        return [e.payload["text"] for _, e in lived if e and e.kind == "message"]

    one, _ = (story.add("user.message", text=text) for text in "12")
    asked = rewind(one)
    story.add("user.message", text="3")
    assert in_sight() == ["task", "1", "3"]
    rewind(asked)
    assert in_sight() == ["task", "1", "2"]
