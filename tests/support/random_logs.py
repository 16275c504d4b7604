"""Generates random logs, in which services make progress among duplicate, stale and bad events."""

import json
from random import Random

from handrail_schemas.events.payloads import KINDS
from handrail_schemas.fold.due_work import (
    ApplyRewindWork,
    EvaluateActionRiskWork,
    PrepareSandboxWork,
    RequestModelReplyWork,
    RequestSystemActionWork,
    SaveCheckpointWork,
    due,
)

NAMES = [*map(".".join, KINDS), "agent.from_the_future", "user.verdict", "x.y"]
FIELDS = sorted({name for model in KINDS.values() for name in model.model_fields})
ODD = [None, True, -1, 0, 2, 10**30, 0.5, float("nan"), "", "a", "\ud800", [], [{}], {"usd": -1}]
WEIGHTS = {"serve": 12, "repeat": 2, "restate": 2, "user": 1, "meddle": 3, "bytes": 1, "junk": 1}


def random_moves(seed, length=150):
    """Yield random moves for `play`. A seed gives the same moves on every machine."""
    random = Random(seed)
    for kind in random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=length):
        name, small = random.choice(NAMES), random.randint(0, 50)
        junk = {field: random.choice(ODD) for field in random.sample(FIELDS, small % 20)}
        yield {
            "serve": (kind, small),
            "repeat": (kind, small),
            "restate": (kind, small % 8),
            "user": (kind, random.choice(["message", "pause", "resume", "interrupt"])),
            "meddle": (kind, small, random.randint(0, 50)),
            "bytes": (kind, name, random.randbytes(small)),
            "junk": (kind, name, junk, random.choice([None] * 9 + ODD)),
        }[kind]


def for_many_logs(test):
    """Decorate a test to run on the moves of 100 fixed seeds, and to name a seed that fails."""

    def run():
        for seed in range(100):
            try:
                test(random_moves(seed))
            except Exception as error:
                error.add_note(f"with seed {seed}")
                raise

    return run


def apply_move(builder, move):
    """Append the event that a move describes to the log."""
    state, fresh = builder.state, len(builder.events)
    match move:
        case ("serve", choice):
            do_due_work(builder, choice)
        case ("repeat", index):
            builder.repeat(-1 - index)
        case ("restate", index):  # an old event under a new key, as a stalled worker sends
            old = builder.events[(-1 - index) % fresh]
            body = {"schema_version": 1, "idempotency_key": f"r{fresh}", "payload": old.payload}
            builder.raw(f"{old.actor}.{old.kind}", json.dumps(body).encode())
        case ("user", kind):
            builder.add(f"user.{kind}", text=f"message {fresh}")
        case ("meddle", which, how):
            ids = (
                [action.id for action in state.actions] * 3
                + sorted(state.seen.action_ids)
                + ["nobody"]
            )
            interfere = [
                builder.start,
                builder.start,
                builder.observe,
                builder.approve,
                builder.verdict,
                builder.reply,
                lambda id: builder.checkpoint(action_id=id),
                lambda _: builder.restore(),
                lambda _: builder.add("agent.queued"),
                lambda _: builder.add("agent.nudge", turn=state.turn, pattern="repeat", text="Hm."),
                lambda _: builder.add("user.settings", check="make test"),
                lambda _: builder.routine(),
                lambda _: builder.condense(max(1, state.steps)),
            ]
            interfere[how % len(interfere)](ids[which % len(ids)])
        case ("bytes", name, data):
            builder.raw(name, data)
        case ("junk", name, payload, cost):
            body = {"schema_version": 1, "idempotency_key": "j", "payload": payload}
            builder.raw(name, json.dumps(body | ({"cost": cost} if cost else {})).encode())


def do_due_work(builder, choice):
    """Do one piece of due work, as a service or an attentive user would, and return the event."""
    state, fresh = builder.state, len(builder.events)
    works = [(actor, due(state, actor)) for actor in ("agent", "security", "runtime")]
    works = [
        (actor, work) for actor, work in works if work and not isinstance(work, PrepareSandboxWork)
    ]
    if not works:
        if state.status == "waiting_for_confirmation":
            return builder.approve(state.next_action.id, choice % 3 > 0)
        return builder.add(
            "user.resume" if state.phase == "paused" else "user.message", text="go on"
        )
    actor, work = works[choice % len(works)]
    if choice == 50:
        return builder.add(f"{actor}.error", work=work.id, code="test", message="failed")
    match work:
        case RequestModelReplyWork():
            ids = [f"a{fresh}-{n}" for n in range(choice % 4)]
            heard = max(state.inbox.heard, state.inbox.count - choice % 2, 1)
            return builder.reply(
                *ids, tool="finish" if choice % 7 == 6 else "terminal", heard=heard, key=work.id
            )
        case RequestSystemActionWork():
            return builder.routine(work.moment)
        case EvaluateActionRiskWork():
            return builder.verdict(work.action.id, ["allow", "ask", "allow", "deny"][choice % 4])
        case ApplyRewindWork():
            return builder.add("runtime.rewound", rewind=work.request.event_id)
        case SaveCheckpointWork():
            return builder.restore() if choice % 3 == 1 else builder.checkpoint()
    if work.action.claim:
        result = {"output": " " * (choice % 2), "exit_code": choice % 2, "changed": choice % 3 == 2}
        return builder.observe(work.action.id, **result)
    return builder.start(work.action.id)
