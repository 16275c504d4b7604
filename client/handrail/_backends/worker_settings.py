"""Decides what the workers that adopt a conversation may do. It does no I/O."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from handrail._settings import Settings
from handrail_schemas.events.payloads import ConversationCreatedPayload, provider_of
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.subjects import SHARED_POOL


def worker_settings(
    state: ConversationState, settings: Settings
) -> tuple[Settings, Sequence[Path] | None]:
    """The settings and workspace roots of the workers that take a conversation on.

    What `run` put in `created` was this user's own choice, and need not be given again. Anything
    else may have come through a gateway, and gets no more than `up` would allow it.
    """
    frozen, created = settings_of(state), state.created
    if created is None or created.pool == SHARED_POOL or created.lineage:
        return settings, settings.roots_for_up()
    chosen: dict[str, Any] = {"sandbox": created.sandbox, "image": created.image}
    is_uncontested = not settings.base_url and settings.model in (None, frozen.model)
    if is_uncontested and frozen.base_url == created.base_url:
        chosen |= {"model": frozen.model, "base_url": frozen.base_url}
        if not _key_is_for(frozen, created, settings):
            chosen["model_api_key"] = None
    return settings.model_copy(update=chosen), None


def _key_is_for(
    frozen: ConversationCreatedPayload, created: ConversationCreatedPayload, settings: Settings
) -> bool:
    """Whether a key that was given without a base URL may go to the conversation's endpoint."""
    if settings.model:
        return not frozen.base_url
    # A key that names no endpoint at all is for the one that the user began with. A fork may
    # have begun with another.
    return not created.heritage and provider_of(frozen.model) == provider_of(created.model)
