"""Creates a conversation from a setup. An invalid setup is refused before anything is appended."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from handrail_core.api import ConversationApi
from handrail_core.conversations import Conversations
from handrail_core.secrets.saved_secrets import SavedSecretStore
from handrail_schemas.api.conversation_setup import Setup
from handrail_schemas.errors import Invalid
from handrail_schemas.events.payloads import DEFAULT_WORKSPACE, Created, Secret
from handrail_schemas.events.snapshots import NO_FILES
from handrail_schemas.formats.json_values import digest
from handrail_schemas.policy.secrets import REPO_TOKEN, checked_value, refuse_values_in_check

MakeSettings = Callable[[dict[str, Any]], Awaitable[Created]]
"""Completes the settings that were given with the installation's, or raises Invalid."""


URL_WITH_LOGIN = re.compile(r"(?i)https?://[^/]*@")


def with_repository(created: Created, repo: str | None, branch: str | None) -> Created:
    """Make the settings clone a repository. No error repeats the URL, which may hold a token."""
    if repo is None:
        raise Invalid("A branch is one of a repository. Name that too, with --repo.")
    if URL_WITH_LOGIN.match(repo := repo.strip()):
        raise Invalid(
            "The repository's URL would put a login on the log. "
            f"Leave that out, and give the token with --secret {REPO_TOKEN}."
        )
    where = {"workspace": DEFAULT_WORKSPACE, "upload": digest(NO_FILES)}
    try:
        return Created.model_validate(dict(created) | where | {"repo": repo, "branch": branch})
    except ValidationError as error:
        if error.errors()[0]["loc"][0] == "branch":
            raise Invalid("That is not the name of a branch or a tag.") from None
        raise Invalid(
            "Name the repository like https://example.com/team/project.git. "
            "For one that needs SSH, or is on this machine, clone it and use --workspace."
        ) from None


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
    if secrets := checked_secrets(settings, secrets):
        await conversations.sealing_key()  # Fail now, not with a half-made conversation.
    saved = await SavedSecretStore(conversations).for_a_conversation(setup.saved_secrets)
    id = await conversations.create(settings, id)
    await give_secrets(conversations, id, secrets, saved)
    return id


def checked_secrets(settings: Created, secrets: Mapping[str, str]) -> dict[str, str]:
    """Validate a new conversation's secrets, and refuse settings that would log one's value."""
    checked = {name: checked_value(name, value) for name, value in secrets.items()}
    refuse_values_in_check(settings.check, checked.values())
    return checked


async def give_secrets(
    conversations: ConversationApi,
    conversation: str,
    secrets: Mapping[str, str],
    saved: Sequence[Secret] = (),
) -> None:
    """Give a new conversation its secrets. Its own come last, so they replace saved ones."""
    for secret in saved:
        await conversations.post(conversation, secret, f"saved:{secret.name}")
    for name, value in secrets.items():
        await conversations.set_secret(conversation, name, value)
