"""Creates conversations. Whatever can be refused is refused before the first event is appended.

Every new conversation, other than a fork or a sub-agent, comes from `create_conversation`.
"""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from handrail_core.conversations import ConversationStore
from handrail_core.secrets.saved_secrets import SavedSecretStore
from handrail_schemas.api.conversation_setup import NewConversationSettings
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import DEFAULT_WORKSPACE, ConversationCreatedPayload
from handrail_schemas.events.snapshots import NO_FILES
from handrail_schemas.formats.json_values import digest
from handrail_schemas.limits import SECRETS
from handrail_schemas.policy.secrets import REPO_TOKEN, checked_value, refuse_values_in_check

MakeSettings = Callable[[dict[str, Any]], Awaitable[ConversationCreatedPayload]]
"""Completes the settings that were given with the installation's, or raises InvalidInputError."""


URL_WITH_LOGIN = re.compile(r"(?i)https?://[^/]*@")


def with_repository(
    created: ConversationCreatedPayload, repo: str | None, branch: str | None
) -> ConversationCreatedPayload:
    """Make the settings clone a repository. No error repeats the URL, which may hold a token."""
    if repo is None:
        raise InvalidInputError("A branch needs a repository. Name one with --repo.")
    if URL_WITH_LOGIN.match(repo := repo.strip()):
        raise InvalidInputError(
            "The repository's URL would put a login on the log. "
            f"Leave that out, and give the token with --secret {REPO_TOKEN}."
        )
    where = {"workspace": DEFAULT_WORKSPACE, "upload": digest(NO_FILES)}
    try:
        return ConversationCreatedPayload.model_validate(
            dict(created) | where | {"repo": repo, "branch": branch}
        )
    except ValidationError as error:
        if error.errors()[0]["loc"][0] == "branch":
            raise InvalidInputError("That is not the name of a branch or a tag.") from None
        raise InvalidInputError(
            "Name the repository like https://example.com/team/project.git. "
            "For one that needs SSH, or is on this machine, clone it and use --workspace."
        ) from None


async def settings_for(
    conversations: ConversationStore, setup: NewConversationSettings, make: MakeSettings
) -> ConversationCreatedPayload:
    given = setup.model_dump(
        include=set(ConversationCreatedPayload.model_fields), exclude_none=True
    )
    if setup.branch and not setup.repo:
        raise InvalidInputError("branch: name its repository too, as repo.")
    if setup.repo and setup.workspace and not setup.upload:
        raise InvalidInputError("repo: it is cloned into a new folder. Leave out the workspace.")
    if setup.upload is None and setup.workspace is None:
        given["upload"] = await conversations.blobs.put(NO_FILES)
    elif setup.upload and not await conversations.blobs.protect(setup.upload):
        raise InvalidInputError("upload: there is no such blob. Store the snapshot first.")
    return await make({"workspace": DEFAULT_WORKSPACE} | given)


async def create_from_setup(
    conversations: ConversationStore,
    setup: NewConversationSettings,
    make: MakeSettings,
    secrets: Mapping[str, str],
    id: str | None = None,
) -> str:
    """Complete a setup with the installation's settings, and create the conversation."""
    settings = await settings_for(conversations, setup, make)
    return await create_conversation(conversations, settings, secrets, setup.saved_secrets, id)


async def create_conversation(
    conversations: ConversationStore,
    settings: ConversationCreatedPayload,
    secrets: Mapping[str, str] | None = None,
    saved_secrets: Sequence[str] = (),
    id: str | None = None,
) -> str:
    """Create a conversation, give it its secrets, and return its id.

    It gets only those of the tenant's secrets that `saved_secrets` names. With an `id`, the call
    is idempotent.
    """
    own_secrets = checked_secrets(settings, secrets or {})
    if len({*own_secrets, *saved_secrets}) > SECRETS:
        raise InvalidInputError(f"A conversation may have {SECRETS} secrets. Leave some out.")
    if own_secrets:
        await conversations.sealing_key()  # Fail now, not with a half-made conversation.
    saved = await SavedSecretStore(conversations).for_a_conversation(saved_secrets)
    id = await conversations.create(settings, id)
    for secret in saved:
        await conversations.post(id, secret, f"saved:{secret.name}")
    for name, value in own_secrets.items():  # These come last, so they replace saved ones.
        await conversations.set_secret(id, name, value)
    return id


def checked_secrets(
    settings: ConversationCreatedPayload, secrets: Mapping[str, str]
) -> dict[str, str]:
    """Validate a new conversation's secrets, and refuse settings that would log one's value."""
    checked = {name: checked_value(name, value) for name, value in secrets.items()}
    refuse_values_in_check(settings.check, checked.values())
    return checked
