"""Decides which of a conversation's settings a command changes. It does no I/O."""

from collections.abc import Mapping
from typing import Any

from handrail_core.api import NewConversationDefaultsProvider
from handrail_schemas.events.payloads import ConversationCreatedPayload, SettingsChange, provider_of
from handrail_schemas.events.payloads.settings import PER_MODEL_SETTINGS
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of


def change_from_flags(
    state: ConversationState, settings: NewConversationDefaultsProvider, flags: Mapping[str, Any]
) -> SettingsChange:
    """Return the change that gives the settings which `flags` name their configured values."""
    return _change(settings_of(state), settings.conversation_settings(), _names_in(flags))


def on_resume(
    state: ConversationState, settings: NewConversationDefaultsProvider, flags: Mapping[str, Any]
) -> SettingsChange:
    """Like `change_from_flags`, but after a model failure also switch to the configured model."""
    current, configured, names = (
        settings_of(state),
        settings.conversation_settings(),
        _names_in(flags),
    )
    if state.failure and state.failure.code.startswith(("model_", "context")):
        if "model" not in names and configured["model"] not in (None, current.model):
            names.add("base_url")  # Another model comes with its own endpoint, or with none.
        names |= {name for name in ("model", "driver", *PER_MODEL_SETTINGS) if configured[name]}
    return _change(current, configured, names)


def _names_in(flags: Mapping[str, Any]) -> set[str]:
    given = (name for name, value in flags.items() if value not in (None, [], ()))
    return {name.removeprefix("model_") for name in given}


def _change(
    current: ConversationCreatedPayload, configured: Mapping[str, Any], names: set[str]
) -> SettingsChange:
    """Change the named settings, and those that must not outlast the model that they describe."""
    wanted = {name: configured[name] for name in configured.keys() & SettingsChange.model_fields}
    wanted["allow_hosts"] = list(dict.fromkeys(current.allow_hosts + configured["allow_hosts"]))
    if "model" in names and provider_of(wanted["model"]) != provider_of(current.model):
        names = names | {"base_url"}
    if "model" in names and wanted["model"] != current.model:
        names = names | (PER_MODEL_SETTINGS - {"base_url"})
    if "base_url" in names and not wanted["base_url"]:
        names = names | {"driver"}
    changed = [name for name in names & wanted.keys() if wanted[name] != getattr(current, name)]
    return SettingsChange(**{name: wanted[name] for name in changed})
