"""The fold: the stream puts events in order, and `fold` decides which of them count.

Anybody may append anything. `fold` takes each event in stream order and either counts it, by
changing the state, or voids it. It reads no clock and does no I/O, so all readers agree.

`control.py` has the state machine for who is in control, and `steps.py` the one for what the
conversation waits for. These invariants hold for every log:

1. `fold` does not raise. If a rule raises anyway, only that conversation is marked as broken:
   it shows the cause, no work is due in it, and only a deletion counts.
2. A void event changes nothing and uses up no idempotency key. Only its cost still counts.
3. One model reply counts for each turn. A reply that was built before a pause or an interrupt
   does not count.
4. An action is claimed at most once: in order, while the conversation runs, and after a verdict
   of `allow`, or of `ask` and an approval that names it.
5. An action gets one result, and the model's next turn opens only when all actions have theirs.
6. No action is claimed while the previous action's changes await their checkpoint, nor on a copy
   of the workspace that has been replaced. If changes are lost, the model is told before it acts.
7. Only a sub-agent's conversation accepts events from a parent. What a sub-agent spends counts
   once in each ancestor.
8. If a check is set, a conversation finishes only after the check has succeeded.
9. No action is claimed, and no message reaches the model, before its guarding hooks let it pass.
10. At most one person has control. Meanwhile no model reply counts, none of the model's calls
    starts, and the conversation does not finish.
11. After a deletion nothing counts and nothing is due, with or without the events before it.

From version 2 of the rules, these hold too:

12. No call that would change something starts if it was chosen without the user's latest message.
13. The model is never asked for a reply unless a user message is visible to it.
14. A rewind never leaves the conversation finished.

Released rules never change, because stored logs must keep their meaning. A change is a new version,
which applies to the conversations that were created with it. Each difference tests `state.rules`.

Each rule returns why the event is void, or None. A rule makes every check before its first change.
"""

from handrail_schemas.errors import one_line
from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import SCHEMA_VERSION, Event, content, voided
from handrail_schemas.fold.control import AgentControlsConversationState
from handrail_schemas.fold.due_work import due
from handrail_schemas.fold.rules import (  # noqa: F401 (each module registers its rules)
    actions,
    agent,
    control,
    losses,
    portals,
    registered_tools,
    scores,
    user,
    workers,
    workspace,
)
from handrail_schemas.fold.rules.completion import close_finished_steps
from handrail_schemas.fold.rules.registry import RULE_BY_PAYLOAD
from handrail_schemas.fold.rules.transitions import hand_over, stop
from handrail_schemas.fold.state import ConversationState


def fold(state: ConversationState, event: Event) -> Event:
    """Advance `state` in place by one event. Returns the event, marked if it is void."""
    if event.seq <= state.seq:
        return voided(event, "delivered twice")
    state.seq, state.updated_at = event.seq, event.timestamp
    if (
        event.cost
        and event.actor in ("agent", "security")
        and event.event_id not in state.seen.billed
    ):
        state.seen.billed.add(event.event_id)
        state.cost += event.cost
        if event.cost.usd is None:
            state.unpriced_tokens += event.cost.tokens
    if not (state.settings or state.deleted) and _opens_under_newer_rules(event):
        state.too_new = True
    if event.void:
        return event
    key, event_id = (event.actor, event.idempotency_key), (event.actor, event.event_id)
    if key in state.seen.keys or event_id in state.seen.event_ids:
        return voided(event, "duplicate")
    try:
        if reason := _apply(state, event):
            return voided(event, reason)
        _conclude(state, event)
    except Exception as error:
        _mark_broken(state, event, error)
        return voided(event, state.broken)
    state.seen.keys.add(key)
    state.seen.event_ids.add(event_id)
    state.last_event_id = event.event_id
    return event


def _conclude(state: ConversationState, event: Event) -> None:
    """Make the changes that follow every event that counts."""
    close_finished_steps(state)
    state.queued = {
        service
        for service in state.queued
        if due(state, service) and (service != event.actor or event.kind == "queued")
    }
    _keep_time(state, event)


def _mark_broken(state: ConversationState, event: Event, error: Exception) -> None:
    """The rule may have stopped half-way, so keep only what a summary and an export need."""
    state.broken = f"Handrail could not apply event {event.seq}: {one_line(repr(error), 200)}"
    advice = "Fork the conversation to go on from before that event, and report this as a bug."
    state.step, state.completion, state.still_running_command = None, None, None
    state.working_time.stop()
    state.connections, state.subagents.questions, state.portals, state.queued = [], [], {}, set()
    state.files.saving, state.files.uploads, state.result = False, {}, None
    if not isinstance(state.controller, AgentControlsConversationState):
        hand_over(state, AgentControlsConversationState())
    stop(
        state,
        "fail",
        p.ServiceFailurePayload(work="fold", code="broken", message=f"{state.broken}. {advice}"),
    )


def _opens_under_newer_rules(event: Event) -> bool:
    rules = event.payload.get("rules")
    newer = event.schema_version > SCHEMA_VERSION or (isinstance(rules, int) and rules > p.RULES)
    return newer and event.kind == "created" and event.actor in ("user", "parent")


def _apply(state: ConversationState, event: Event) -> str | None:
    payload = content(event)
    if state.too_new:
        return "the conversation needs a newer release of Handrail"
    if isinstance(payload, str):
        return payload
    if state.deleted:
        return "the conversation was deleted"
    if state.broken and not isinstance(payload, p.ConversationDeletedPayload):
        return state.broken
    if losses.blocks(state, payload):
        return state.loss
    if state.settings is None and not isinstance(
        payload, p.ConversationCreatedPayload | p.ConversationDeletedPayload
    ):
        return "the conversation was not created yet"
    if event.actor == "parent" and state.settings and not state.settings.lineage:
        return "the conversation has no parent"
    return RULE_BY_PAYLOAD[type(payload)](state, payload, event)


def _keep_time(state: ConversationState, event: Event) -> None:
    # The time before a user's event is not counted: it may have been a night with no worker.
    from_user = event.actor in ("user", "parent") and event.kind != "handling"
    if not from_user:
        state.working_time.seconds = state.working_time.seconds_at(event.timestamp)
    if state.status != "running":
        state.working_time.stop()
    elif not from_user or event.kind == "resume" or state.working_time.since is None:
        state.working_time.since = event.timestamp
