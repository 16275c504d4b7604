"""Logs in which honest services make progress among duplicates, stale events and garbage."""

import json

from hypothesis import strategies as st

from handrail_schemas.due import Execute, Judge, Think, due
from handrail_schemas.payloads import KINDS

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=5,
)
NAMES = st.sampled_from([*map(".".join, KINDS), "agent.from_the_future", "user.verdict", "x.y"])
FIELDS = st.sampled_from(sorted({name for model in KINDS.values() for name in model.model_fields}))
SMALL = st.integers(0, 50)

MOVES = st.lists(
    st.one_of(
        *[st.tuples(st.just("serve"), SMALL).map(tuple) for _ in range(8)],
        st.tuples(st.just("repeat"), SMALL),
        st.tuples(st.just("restate"), SMALL),
        st.tuples(st.just("user"), st.sampled_from(["message", "pause", "resume", "interrupt"])),
        st.tuples(st.just("meddle"), SMALL, SMALL),
        st.tuples(st.just("bytes"), NAMES, st.binary(max_size=10)),
        st.tuples(st.just("junk"), NAMES, st.dictionaries(FIELDS, JSON, max_size=4), JSON),
    ),
    min_size=30,
    max_size=120,
)


def play(story, move):
    state, fresh = story.state, len(story.events)
    match move:
        case ("serve", choice):
            serve(story, choice)
        case ("repeat", index):
            story.repeat(-1 - index)
        case ("restate", index):  # an old event under a new key, as from a worker that thawed
            old = story.events[(-1 - index) % fresh]
            body = {"schema_version": 1, "idempotency_key": f"r{fresh}", "payload": old.payload}
            story.raw(f"{old.actor}.{old.kind}", json.dumps(body).encode())
        case ("user", kind):
            story.add(f"user.{kind}", text=f"message {fresh}")
        case ("meddle", which, how):
            ids = (
                [action.id for action in state.actions] * 3 + sorted(state.action_ids) + ["nobody"]
            )
            meddle = [
                story.start,
                story.start,
                story.observe,
                story.approve,
                story.verdict,
                story.reply,
            ]
            meddle[how % len(meddle)](ids[which % len(ids)])
        case ("bytes", name, data):
            story.raw(name, data)
        case ("junk", name, payload, cost):
            body = {"schema_version": 1, "idempotency_key": "j", "payload": payload}
            story.raw(name, json.dumps(body | ({"cost": cost} if cost else {})).encode())


def serve(story, choice):
    """Do one thing that is due, as a service or an attentive user would. Gives the event."""
    state, fresh = story.state, len(story.events)
    works = [(actor, due(state, actor)) for actor in ("agent", "security", "runtime")]
    works = [(actor, work) for actor, work in works if isinstance(work, Think | Judge | Execute)]
    if not works:
        if state.status == "waiting_for_confirmation":
            return story.approve(state.next_action.id, choice % 3 > 0)
        return story.add("user.resume" if state.phase == "paused" else "user.message", text="go on")
    actor, work = works[choice % len(works)]
    if choice == 50:
        return story.add(f"{actor}.error", work=work.id, code="test", message="failed")
    match work:
        case Think():
            ids = [f"a{fresh}-{n}" for n in range(choice % 4)]
            heard = max(state.heard, state.messages - choice % 2, 1)
            return story.reply(
                *ids, tool="finish" if choice % 7 == 6 else "terminal", heard=heard, key=work.id
            )
        case Judge():
            return story.verdict(work.action.id, ["allow", "ask", "allow", "deny"][choice % 4])
    if work.action.claim:
        return story.observe(work.action.id, output=" " * (choice % 2))
    return story.start(work.action.id)
