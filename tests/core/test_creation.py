"""Tests of creating a conversation: which secrets it gets, and that a refusal leaves nothing."""

from functools import partial

import pytest

from handrail._launch.storage import keys
from handrail._settings import load
from handrail_core.conversations import ConversationStore
from handrail_core.creation import create_conversation
from handrail_core.secrets.saved_secrets import SavedSecretStore
from handrail_schemas.errors import InvalidInputError, ServiceUnavailableError
from handrail_schemas.events.payloads import ConversationCreatedPayload
from handrail_schemas.limits import SECRETS
from tests.support.bus import read_events
from tests.support.credentials import fake_secret

VALUE = fake_secret("value")
SETTINGS = ConversationCreatedPayload(workspace="/work")


@pytest.fixture
async def conversations(log):
    """Conversations of a tenant that has saved the secrets FIRST and SECOND."""
    conversations = ConversationStore(log, partial(keys.secrets_key, load()))
    for name in ("FIRST", "SECOND"):
        await SavedSecretStore(conversations).save(name, fake_secret(name), "admin")
    return conversations


async def secret_names(log, id):
    return [event.payload["name"] for event in await read_events(log, id) if event.kind == "secret"]


async def test_a_conversation_gets_only_the_saved_secrets_that_it_names(conversations, log):
    assert await secret_names(log, await create_conversation(conversations, SETTINGS)) == []
    id = await create_conversation(conversations, SETTINGS, {"OWN": VALUE}, ["SECOND"])
    assert await secret_names(log, id) == ["SECOND", "OWN"]


@pytest.mark.parametrize(
    ("check", "own", "saved", "error"),
    [
        (None, {"OWN": "short"}, [], "too short"),
        (f"test {VALUE}", {"OWN": VALUE}, [], "The check"),
        (None, {}, ["THIRD"], "no secret THIRD"),
        (None, {f"OWN_{n}": VALUE for n in range(SECRETS)}, ["FIRST"], f"{SECRETS} secrets"),
    ],
    ids=["a short value", "a value in the check", "an unknown saved secret", "too many"],
)
async def test_a_refused_secret_leaves_no_conversation(
    conversations, log, check, own, saved, error
):
    with pytest.raises(InvalidInputError, match=error):
        await create_conversation(
            conversations, ConversationCreatedPayload(workspace="/w", check=check), own, saved
        )
    assert not await log.conversations()


async def test_a_secret_that_cannot_be_sealed_leaves_no_conversation(log):
    with pytest.raises(ServiceUnavailableError):
        await create_conversation(ConversationStore(log), SETTINGS, {"OWN": VALUE})
    assert not await log.conversations()
