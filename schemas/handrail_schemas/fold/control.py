"""The rules for a takeover, a rewind and a deletion, and what a fork begins with."""

from dataclasses import fields

from handrail_schemas import payloads as p
from handrail_schemas.events import Event
from handrail_schemas.fold.moves import cancel_unstarted, close, wake
from handrail_schemas.state import Action, Holder, Rewinding, State


def on_takeover(state: State, takeover: p.Takeover, _: Event) -> str | None:
    if state.holder and state.holder.by != takeover.by and not takeover.force:
        return f"{state.holder.by} has control"
    if state.rewinding:
        return "a rewind is under way"
    state.holder = state.holder or Holder(takeover.by, state.phase, state.result)
    state.holder.by = takeover.by
    wake(state)
    why = f"Not run: {takeover.by} took over."
    for action in state.held if state.routine else state.actions:  # a routine runs its course
        if not (action.claim or action.result):
            close(action, "cancelled", why)
    if takeover.interrupt and (running := state.claimed):
        cancel_unstarted(state, why)
        running.interrupted = True
    return None


def on_action(state: State, act: p.UserAction, event: Event) -> str | None:
    if why := _not_in_control(state, act.by):
        return why
    if state.actions or state.cloning:
        return "another action is still open"
    if act.action_id in state.action_ids:
        return "it repeats an action id"
    if act.tool == "finish":
        return "only the agent can finish"
    assert state.holder
    call = p.Call(action_id=act.action_id, tool=act.tool, arguments=act.arguments)
    state.action_ids.add(call.action_id)
    state.actions = [Action(call, event.event_id, by=act.by, as_agent=act.as_agent)]
    state.holder.acted = True
    wake(state)
    return None


def on_release(state: State, release: p.Release, _: Event) -> str | None:
    if why := _not_in_control(state, release.by):
        return why
    holder, state.holder = state.holder, None
    assert holder
    wake(state)
    news = holder.acted or release.note or state.heard != state.messages
    if not state.title or (holder.found in ("idle", "finished") and not news):
        # There is no task, or none that is open.
        cancel_unstarted(state, "Not run: control was given back first.")
        state.phase, state.result = "finished" if holder.result else "idle", holder.result
    else:
        state.messages += 1
        state.finishing, state.last_routines = None, []
    return None


def _not_in_control(state: State, by: str) -> str | None:
    if state.holder is None:
        return "nobody has taken over"
    return None if state.holder.by == by else f"{state.holder.by} has control"


def on_rewind(state: State, rewind: p.Rewind, event: Event) -> str | None:
    assert state.settings
    if not any((actor, rewind.to) in state.event_ids for actor in ("user", *p.WORKERS)):
        return f"no event {rewind.to} has counted here"
    if state.settings.lineage:
        return "a sub-agent cannot be rewound. Fork it"
    if state.holder:
        return f"{state.holder.by} has control"
    if state.claimed or state.rewinding or state.unvetted or state.cloning:
        return "the conversation is busy. Interrupt it, or wait"
    if rewind.files and not state.files.snapshot:
        return "the files have no checkpoint"
    state.phase, state.result, state.failure = "interrupted", None, None
    state.turn += 1
    cancel_unstarted(state, "Not run: the user rewound the conversation.")
    state.rewinding = Rewinding(event.event_id, rewind)
    state.files.saving |= rewind.files
    return None


def on_rewound(state: State, rewound: p.Rewound, _: Event) -> str | None:
    if not state.rewinding or state.rewinding.event_id != rewound.rewind or state.files.saving:
        return "that rewind is not due"
    state.rewinding, state.plan = None, rewound.plan
    state.finishing, state.last_routines = None, []
    if state.phase == "interrupted" and not rewound.resumable:
        state.phase = "idle"
    return None


def on_delete(state: State, delete: p.Delete, event: Event) -> None:
    blank = State(state.id, state.seq, deleted=(delete, event.timestamp))
    for each in fields(State):
        setattr(state, each.name, getattr(blank, each.name))


def inherit(state: State, heritage: p.Heritage) -> None:
    state.steps, state.plan, state.title = heritage.steps, heritage.plan, heritage.title[:100]
    state.phase = "interrupted" if heritage.resumable else "idle"
    state.titled, state.sandbox_is_new = bool(heritage.title), heritage.had_sandbox
