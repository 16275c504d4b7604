"""The rules for a user's events. A parent conversation sends the same events to a sub-agent."""

from handrail_schemas.errors import one_line
from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.action_end_reasons import ActionDeniedOrCancelledReason
from handrail_schemas.fold.hooks import hooks_of
from handrail_schemas.fold.rules import control, interruptions, registered_tools
from handrail_schemas.fold.rules.registry import rule_for
from handrail_schemas.fold.rules.transitions import (
    apply_trigger,
    cancel_unapproved,
    cancel_unstarted,
    finish_if_clear,
    wake,
)
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.limits import SECRET_VALUES, SECRETS
from handrail_schemas.policy.secrets import REPO_TOKEN

ANNOUNCED_SETTINGS = ("mode", "network", "allow_hosts")
"""The model is told when these settings change, in the same way as it is told of a message."""


@rule_for(p.ConversationCreatedPayload)
def on_created(
    state: ConversationState, created: p.ConversationCreatedPayload, event: Event
) -> str | None:
    if state.settings:
        return "the conversation was created already"
    if bool(created.lineage) != (event.actor == "parent"):
        return "a lineage is what a parent gives, and nobody else"
    if created.repo and not (created.upload or created.lineage):
        return "a repository is cloned only into a copy, so it needs an upload"
    state.settings = state.created = created
    state.created_at = event.timestamp
    state.files.first = state.files.snapshot = created.upload
    state.guidance = (
        None
        if created.guidance or created.hooks or created.plugins
        else p.ProjectInstructionsPayload()
    )
    registered_tools.at_creation(state, created)
    if created.repo and not created.lineage:
        state.system_actions.due.append("clone")
    if created.heritage:
        control.inherit(state, created.heritage)
    if created.lineage and created.lineage.shares:
        state.sandbox.host = created.lineage.shares.host
    return None


@rule_for(p.SettingsChange)
def on_settings(state: ConversationState, change: p.SettingsChange, _: Event) -> None:
    assert state.settings
    changes = change.model_dump(exclude_unset=True)
    before, state.settings = state.settings, state.settings.model_copy(update=changes)
    if changes.keys() & {"network", "allow_hosts"}:
        cancel_unapproved(state.connections, ActionDeniedOrCancelledReason("network_changed"))
    if any(getattr(before, name) != getattr(state.settings, name) for name in ANNOUNCED_SETTINGS):
        state.inbox.add_notice()


@rule_for(p.SecretUpdatePayload)
def on_secret(state: ConversationState, secret: p.SecretUpdatePayload, event: Event) -> str | None:
    had, has = secret.name in state.secrets.by_name, bool(secret.sealed or secret.lookup)
    if event.actor == "runtime" and not (had and state.secrets.by_name[secret.name].lookup):
        return "no secret of that name is looked up"
    if not (had or has):
        return "there is no such secret"
    if (not had and len(state.secrets.by_name) >= SECRETS) or (
        has and len(state.secrets.sealed) >= SECRET_VALUES
    ):
        return "the conversation has too many secrets"
    if secret.sealed:
        state.secrets.remember_value(secret.name, secret.sealed)
    if event.actor != "runtime":
        state.secrets.by_name.pop(secret.name, None)
        if has:
            state.secrets.by_name[secret.name] = secret
        for_the_clone = secret.name == REPO_TOKEN and state.settings and state.settings.repo
        # The model is told the names of secrets, and never their values.
        if had != has and not for_the_clone:
            state.inbox.add_notice()
    return None


@rule_for(p.UserMessagePayload)
def on_message(state: ConversationState, message: p.UserMessagePayload, _: Event) -> None:
    assert state.settings
    state.inbox.add_user_message()
    state.progress.steps_since_user = state.system_actions.failed_checks = 0
    may_have_hooks = state.guidance is None or hooks_of(state, "UserPromptSubmit")
    if may_have_hooks and state.settings.hooks and not state.settings.lineage:
        state.inbox.unchecked.append((state.inbox.count, message.text))
        if state.guidance:
            state.system_actions.due.append("UserPromptSubmit")
    state.title = state.title or one_line(message.text[:500], 100)
    if state.question:
        cancel_unstarted(state, ActionDeniedOrCancelledReason("message_instead_of_approval"))
    interruptions.cancel_overtaken(state)
    if state.phase not in ("running", "paused"):
        wake(state)


@rule_for(p.PausePayload)
def on_pause(state: ConversationState, _: p.PausePayload, __: Event) -> str | None:
    if state.holder or not apply_trigger(state, "pause"):
        return f"nothing to pause, as the status is {state.status}"
    return None


@rule_for(p.InterruptPayload)
def on_interrupt(state: ConversationState, _: p.InterruptPayload, __: Event) -> str | None:
    stops_a_command = interruptions.stop_still_running_command(state)
    # After the runtime has failed at a `delegate` call, its sub-agents wait to be resumed.
    has_children = state.rules >= 2 and state.phase == "error" and state.delegating
    if state.phase not in ("running", "paused") and not has_children:
        if stops_a_command:
            return None
        return f"nothing to interrupt, as the status is {state.status}"
    if has_children:
        state.failure = None
    apply_trigger(state, "wake" if state.holder else "interrupt")
    cancel_unstarted(state, ActionDeniedOrCancelledReason("interrupted"))
    # During a takeover, an interrupt is meant for the person's own call.
    for action in state.open_actions if state.holder else state.unfinished_actions:
        action.interrupted, action.runtime_failures = True, 0
    return None


@rule_for(p.ResumePayload)
def on_resume(state: ConversationState, resume: p.ResumePayload, _: Event) -> str | None:
    assert state.settings
    accepts_loss, state.loss = bool(state.loss), ""  # no other resume counts during a loss
    if resume.pool:
        state.settings = state.settings.model_copy(update={"pool": resume.pool})
    stopped = state.phase in ("paused", "interrupted", "stuck", "error") or state.status == "paused"
    if stopped and not resume.hold:
        wake(state)
        if state.rules >= 2:
            finish_if_clear(state)  # the failure may have come after the agent's answer
    elif not (resume.pool or accepts_loss):
        return f"nothing to resume, as the status is {state.status}"
    return None
