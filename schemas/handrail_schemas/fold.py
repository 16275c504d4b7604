"""The stream orders, the fold decides.

Anybody may append anything. `fold` takes each event in stream order and either counts it, by
changing the state, or voids it. It reads no clock and does no I/O, so all readers agree.

For any log whatever:

1. `fold` does not raise.
2. A void event changes nothing and uses up no key. Only what it cost still counts.
3. One model reply counts for each turn, and none that was built before a pause or an interrupt.
4. An action is claimed at most once: in order, while the conversation runs, and after a verdict
   of `allow`, or of `ask` and an approval that names it.
5. An action gets one result, and the model's next turn opens only when all actions have theirs.
6. No action is claimed while the changes of the one before await their checkpoint, nor on a copy
   of the workspace that has been replaced. If changes are lost, the model hears so before it acts.

These are the rules of version 1. Released rules never change, because stored logs must keep
their meaning. A change is a new version, applied to the conversations that were created with it.

Each rule returns why the event is void, or None. It makes every check before its first change.
"""

from handrail_schemas import payloads as p
from handrail_schemas.due import due
from handrail_schemas.errors import one_line
from handrail_schemas.events import Event, content, voided
from handrail_schemas.limits import HOSTS_PER_ACTION, SECRET_VALUES, SECRETS
from handrail_schemas.state import Action, Claim, State
from handrail_schemas.upcast import SCHEMA_VERSION

NOTICED = ("mode", "network", "allow_hosts")
"""The settings whose change the model must hear of, as it must of a message."""


def fold(state: State, event: Event) -> Event:
    """Advance `state` in place by one event. Returns the event, marked if it is void."""
    if event.seq <= state.seq:
        return voided(event, "delivered twice")
    state.seq, state.updated_at = event.seq, event.timestamp
    if event.cost and event.actor in ("agent", "security") and event.event_id not in state.billed:
        state.billed.add(event.event_id)
        state.cost += event.cost
    if state.settings is None and _opens_under_newer_rules(event):
        state.too_new = True
    if event.void:
        return event
    key, event_id = (event.actor, event.idempotency_key), (event.actor, event.event_id)
    if key in state.keys or event_id in state.event_ids:
        return voided(event, "duplicate")
    if reason := _apply(state, event):
        return voided(event, reason)
    state.keys.add(key)
    state.event_ids.add(event_id)
    state.last_event_id = event.event_id
    _settle(state)
    state.queued = {
        service
        for service in state.queued
        if due(state, service) and (service != event.actor or event.kind == "queued")
    }
    return event


def _opens_under_newer_rules(event: Event) -> bool:
    rules = event.payload.get("rules")
    newer = event.schema_version > SCHEMA_VERSION or (isinstance(rules, int) and rules > p.RULES)
    return newer and (event.actor, event.kind) == ("user", "created")


def _apply(state: State, event: Event) -> str | None:
    payload = content(event)
    if state.too_new:
        return "the conversation needs a newer release of Handrail"
    if isinstance(payload, str):
        return payload
    if state.settings is None:
        if not isinstance(payload, p.Created):
            return "the conversation was not created yet"
        state.settings = state.created = payload
        state.created_at = event.timestamp
        state.files.first = state.files.snapshot = payload.upload
        return None
    match payload:
        case p.SettingsChange():
            changes = payload.model_dump(exclude_unset=True)
            before, state.settings = state.settings, state.settings.model_copy(update=changes)
            if changes.keys() & {"network", "allow_hosts"}:
                _refuse_connections(state, "The network settings changed.")
            state.messages += any(getattr(before, n) != getattr(state.settings, n) for n in NOTICED)
        case p.Secret():
            return _secret(state, payload, event)
        case p.RepositoryPolicy():
            if state.repository_policy is not None:
                return "the repository's policy is known already"
            state.repository_policy = payload.text
        case p.Connection():
            return _connection(state, payload, event)
        case p.UserMessage():
            _message(state, payload)
        case p.Pause():
            return _pause(state)
        case p.Interrupt():
            return _interrupt(state)
        case p.Resume():
            if payload.pool:
                state.settings = state.settings.model_copy(update={"pool": payload.pool})
            return _resume(state, payload)
        case p.Briefing():
            if state.briefing:
                return "the conversation has a briefing already"
            state.briefing = payload
        case p.AgentMessage():
            return _reply(state, payload, event)
        case p.Failure():
            return _failure(state, payload, event)
        case p.Verdict() | p.Approval() | p.Started() | p.Observation():
            return _progress(state, payload, event)
        case p.Checkpoint():
            return _checkpoint(state, payload)
        case p.Restored():
            return _restored(state, payload)
        case p.Queued():
            if event.actor in state.queued or not due(state, event.actor):
                return "no work is newly waiting for that service"
            state.queued.add(event.actor)
        case p.Admitted():
            if event.actor not in state.queued:
                return "nothing is queued for that service"
        case _:
            return "the conversation was created already"
    return None


def _message(state: State, message: p.UserMessage) -> None:
    state.messages += 1
    state.steps_unaided = 0
    state.title = state.title or one_line(message.text[:500], 100)
    if state.question:
        _cancel_unstarted(state, "Not run: the user wrote a message instead of approving.")
    if state.phase not in ("running", "paused"):
        _wake(state)


def _pause(state: State) -> str | None:
    if state.phase != "running":
        return f"nothing to pause, as the status is {state.status}"
    state.phase = "paused"
    return None


def _interrupt(state: State) -> str | None:
    if state.phase not in ("running", "paused"):
        return f"nothing to interrupt, as the status is {state.status}"
    state.phase = "interrupted"
    _cancel_unstarted(state, "Not run: the user interrupted.")
    for action in state.open_actions:
        action.interrupted = True
    return None


def _resume(state: State, resume: p.Resume) -> str | None:
    if state.phase in ("paused", "interrupted", "error"):
        _wake(state)
    elif not resume.pool:
        return f"nothing to resume, as the status is {state.status}"
    return None


def _reply(state: State, reply: p.AgentMessage, event: Event) -> str | None:
    if state.phase != "running" or state.actions or reply.turn != state.turn:
        return "out of turn"
    if not state.heard <= reply.heard <= state.messages:
        return "it names messages that it cannot have heard"
    calls = reply.calls if isinstance(reply, p.AgentAction) else []
    ids = {call.action_id for call in calls}
    if len(ids) < len(calls) or not ids.isdisjoint(state.action_ids):
        return "it repeats an action id"
    state.action_ids |= ids
    state.actions = [Action(call, event.event_id) for call in calls]
    state.heard = reply.heard
    state.turn += 1
    state.steps += 1
    state.steps_unaided += 1
    if not calls:
        _finish(state, reply.text)
        # A job in the background may have written something since the last action.
        tracked = state.files.snapshot or state.files.problem
        state.files.saving |= bool(tracked and state.sandbox_id and state.steps_unaided > 1)
    return None


def _progress(
    state: State, step: p.Verdict | p.Approval | p.Started | p.Observation, event: Event
) -> str | None:
    """The life of an action: verdict, perhaps approval, claim, result."""
    judged = state.connections if isinstance(step, p.Verdict | p.Approval) else []
    found = (each for each in state.actions + judged if each.id == step.action_id)
    action = next((each for each in found if each.result is None), None)
    if action is None:
        return f"no action {step.action_id} is open"
    match step:
        case p.Verdict():
            if action.verdict:
                return "the action has a verdict already"
            action.verdict = step
            if step.decision == "deny":
                _close(action, "refused", f"Not run: {step.reason}")
        case p.Approval():
            if not action.waiting:
                return "the action is not waiting for approval"
            action.approved = step.approved
            if not step.approved:
                _close(action, "refused", f"Not run: the user rejected it. {step.reason}".strip())
            elif step.scope == "conversation" or action in judged:
                state.standing.append(action.call)
        case p.Started():
            if action.claim:
                return "the action was claimed already"
            if state.phase != "running" or action is not state.next_action or not action.allowed:
                return "the action may not start now"
            if state.files.saving or step.copy_id != state.files.copy_id:
                return "the workspace is not ready for it"
            _claim(state, action, step, event)
        case p.Observation():
            if bool(action.claim) == (step.outcome == "refused"):
                return "an action is either started or refused"
            action.result = step
            state.connections = [] if action.claim else state.connections
            if step.changed and action.claim:
                state.files.unsaved.append(action.call)
                state.files.saving = True
    return None


def _claim(state: State, action: Action, started: p.Started, event: Event) -> None:
    sandbox, notice = started.sandbox_id, ""
    replaces = bool(sandbox) and state.sandbox_id not in (None, sandbox)
    if sandbox:
        notice, state.files.notice = state.files.notice, ""
        state.sandbox_id, state.host = sandbox, started.host
    action.claim = Claim(event.event_id, event.seq, sandbox, replaces, notice)
    state.last_started = action.id


def _connection(state: State, wanted: p.Connection, event: Event) -> str | None:
    if (action := state.claimed) is None or action.interrupted:
        return "no action is running"
    if wanted.action_id in state.action_ids or len(state.connections) >= HOSTS_PER_ACTION:
        return "it repeats an action id, or is one host too many"
    arguments = {"host": wanted.host, "port": wanted.port}
    call = p.Call(action_id=wanted.action_id, tool="network", arguments=arguments)
    state.action_ids.add(call.action_id)
    state.connections.append(Action(call, event.event_id))
    return None


def _secret(state: State, secret: p.Secret, event: Event) -> str | None:
    had, has = secret.name in state.secrets, bool(secret.sealed or secret.lookup)
    if event.actor == "runtime" and not (had and state.secrets[secret.name].lookup):
        return "no secret of that name is looked up"
    if not (had or has):
        return "there is no such secret"
    if (not had and len(state.secrets) >= SECRETS) or (has and len(state.sealed) >= SECRET_VALUES):
        return "the conversation has too many secrets"
    if secret.sealed:
        state.sealed.pop(secret.sealed, None)
        state.sealed[secret.sealed] = secret.name
    if event.actor == "user":
        state.secrets.pop(secret.name, None)
        state.secrets |= {secret.name: secret} if has else {}
        state.messages += had != has  # the model hears of names, and never of values
    return None


def _checkpoint(state: State, checkpoint: p.Checkpoint) -> str | None:
    files = state.files
    if state.claimed or checkpoint.action_id != state.last_started:
        return "it is not of the workspace after the latest action"
    if checkpoint.copy_id != files.copy_id:
        return "it is of a copy that has been replaced"
    files.saving, files.problem, state.host = False, checkpoint.problem, checkpoint.host
    if checkpoint.snapshot:
        files.first_is_late |= not files.first and bool(state.sandbox_id)
        files.first = files.first or checkpoint.snapshot
        files.snapshot, files.checkpoint, files.unsaved = checkpoint.snapshot, checkpoint, []
    return None


def _restored(state: State, restored: p.Restored) -> str | None:
    files = state.files
    if state.claimed:
        return "an action is running"
    lost = [call.action_id for call in files.unsaved]
    if restored.snapshot != files.snapshot or restored.lost != lost:
        return "it is not from the latest checkpoint"
    assert state.settings
    state.settings = state.settings.model_copy(update={"workspace": restored.path})
    files.left_at = files.left_at if files.copy_id else files.checkpoint
    files.copy_id, files.unsaved, files.saving = restored.copy_id, [], False
    files.notice, state.host = "" if lost else restored.note, restored.host
    if lost:  # whatever the model has said since rests on changes that are gone
        state.messages += 1
        state.turn += 1
        _cancel_unstarted(state, "Not run: the workspace had to be restored first.")
        if state.phase == "finished":
            _wake(state)
    return None


def _failure(state: State, failure: p.Failure, event: Event) -> str | None:
    work = due(state, event.actor)
    if work is None or work.id != failure.work:
        return "that work is not due"
    state.phase, state.failure = "error", failure
    if event.actor == "runtime":
        state.files.saving, state.connections = False, []
        if action := state.claimed:
            _close(action, "unknown", f"The outcome is unknown: {failure.message}")
    return None


def _settle(state: State) -> None:
    """End the step once each of its actions has a result."""
    if not state.actions or state.next_action:
        return
    actions, state.actions = state.actions, []
    results = [(action.call.tool, action.result) for action in actions if action.result]
    # The model called `finish` without knowing that another call would not work.
    if all(result.outcome == "done" for _, result in results):
        for tool, result in results:
            if tool == "finish":
                _finish(state, result.output)


def _finish(state: State, result: str) -> None:
    # A message that the model has not seen keeps the conversation going.
    if state.heard == state.messages:
        state.phase, state.result, state.failure = "finished", result, None


def _wake(state: State) -> None:
    state.phase, state.result, state.failure = "running", None, None
    state.turn += 1
    state.steps_unaided = 0


def _cancel_unstarted(state: State, why: str) -> None:
    _refuse_connections(state, why)
    for action in state.open_actions:
        if not action.claim:
            _close(action, "cancelled", why)


def _refuse_connections(state: State, why: str) -> None:
    for connection in state.connections:
        if not (connection.allowed or connection.result):
            _close(connection, "cancelled", why)


def _close(action: Action, outcome: p.Outcome, why: str) -> None:
    action.result = p.Observation(action_id=action.id, outcome=outcome, notes=[why])
