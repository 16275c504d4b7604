"""Creates a conversation from a setup. An invalid setup is refused before anything is appended."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from handrail_core.conversations import Conversations
from handrail_core.secrets.saved_secrets import SavedSecretStore
from handrail_schemas.api.conversation_setup import Setup
from handrail_schemas.errors import Invalid
from handrail_schemas.events.payloads import DEFAULT_WORKSPACE, Created
from handrail_schemas.events.snapshots import NO_FILES
from handrail_schemas.policy.secrets import checked_value, refuse_values_in_check

MakeSettings = Callable[[dict[str, Any]], Awaitable[Created]]
"""Completes the settings that were given with the installation's, or raises Invalid."""


async def settings_for(conversations: Conversations, setup: Setup, make: MakeSettings) -> Created:
    given = setup.model_dump(include=set(Created.model_fields), exclude_none=True)
    if setup.branch and not setup.repo:
        raise Invalid("branch: name its repository too, as repo.")
    if setup.repo and setup.workspace and not setup.upload:
        raise Invalid("repo: it is cloned into a new folder. Leave out the workspace.")
    if setup.upload is None and setup.workspace is None:
        given["upload"] = await conversations.blobs.put(NO_FILES)
    elif setup.upload and not await conversations.blobs.keep(setup.upload):
        raise Invalid("upload: there is no such blob. Store the snapshot first.")
    return await make({"workspace": DEFAULT_WORKSPACE} | given)


async def start(
    conversations: Conversations,
    setup: Setup,
    make: MakeSettings,
    secrets: Mapping[str, str],
    id: str | None = None,
) -> str:
    """Create a conversation and give it its secrets. With an `id`, the call is idempotent."""
    settings = await settings_for(conversations, setup, make)
    if secrets := {name: checked_value(name, value) for name, value in secrets.items()}:
        await conversations.sealing_key()  # Fail now, not with a half-made conversation.
    refuse_values_in_check(settings.check, secrets.values())
    saved = await SavedSecretStore(conversations).for_a_conversation(setup.saved_secrets)
    id = await conversations.create(settings, id)
    for secret in saved:
        await conversations.post(id, secret, f"saved:{secret.name}")
    for name, value in secrets.items():
        await conversations.set_secret(id, name, value)
    return id
