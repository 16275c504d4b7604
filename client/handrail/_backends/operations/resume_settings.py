"""Decides which settings a resume changes, and what its new workers allow. It does no I/O."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from handrail._settings.model import PER_MODEL_SETTINGS, Settings
from handrail_schemas.events.payloads import Created, SettingsChange, provider_of
from handrail_schemas.fold.state import State
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.subjects import SHARED_POOL


def changes(state: State, settings: Settings, flags: dict[str, Any]) -> SettingsChange:
    """Return the changes that the flags name. After a model failure, use the configured model."""
    frozen = settings_of(state)
    ours = {k: v for k, v in settings.frozen().items() if k in SettingsChange.model_fields}
    ours["allow_hosts"] = list(dict.fromkeys(frozen.allow_hosts + settings.allow_hosts))
    names = {
        name.removeprefix("model_") for name, value in flags.items() if value not in (None, [], ())
    }
    if state.failure and state.failure.code.startswith(("model_", "context")):
        if "model" not in names and settings.model not in (None, frozen.model):
            names.add("base_url")  # another model comes with its own endpoint, or with none
        names |= {name for name in ("model", "driver", *PER_MODEL_SETTINGS) if ours[name]}
    if "model" in names and provider_of(settings.model) != provider_of(frozen.model):
        names.add("base_url")
    if "model" in names and settings.model != frozen.model:
        names |= PER_MODEL_SETTINGS - {"base_url"}
    if "base_url" in names and not settings.base_url:
        names.add("driver")
    return SettingsChange(
        **{name: ours[name] for name in names & set(ours) if ours[name] != getattr(frozen, name)}
    )


def named_changes(state: State, settings: Settings, flags: dict[str, Any]) -> SettingsChange:
    """Return only the changes that the flags name, even after a model failure."""
    return changes(replace(state, failure=None), settings, flags)


def worker_settings(state: State, settings: Settings) -> tuple[Settings, Sequence[Path] | None]:
    """The settings and workspace roots of the workers that take a conversation on.

    What `run` put in `created` was this user's own choice, and need not be given again. Anything
    else may have come through a gateway, and gets no more than `up` would allow it.
    """
    frozen, created = settings_of(state), state.created
    if created is None or created.pool == SHARED_POOL or created.lineage:
        return settings, settings.roots_for_up()
    chosen: dict[str, Any] = {"sandbox": created.sandbox, "image": created.image}
    unrivalled = not settings.base_url and settings.model in (None, frozen.model)
    if unrivalled and frozen.base_url == created.base_url:
        chosen |= {"model": frozen.model, "base_url": frozen.base_url}
        if not _key_is_for(frozen, created, settings):
            chosen["model_api_key"] = None
    return settings.model_copy(update=chosen), None


def _key_is_for(frozen: Created, created: Created, settings: Settings) -> bool:
    """Whether a key that was given without a base URL may go to the conversation's endpoint."""
    if settings.model:
        return not frozen.base_url
    # A key that names no endpoint at all is for the one that the user began with. A fork may
    # have begun with another.
    return not created.heritage and provider_of(frozen.model) == provider_of(created.model)
