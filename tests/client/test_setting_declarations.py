"""The CLI and the SDK cannot inherit the shared settings, so these tests keep them complete."""

from dataclasses import fields

from handrail._cli.setting_flags import FLAGS
from handrail._sdk.agent import Agent, Changes
from handrail_schemas.api.conversation_setup import Setup
from handrail_schemas.events.payloads import (
    OptionalConversationSettings,
    SharedConversationSettings,
)

WITHOUT_A_FLAG = {"stuck_detection"}


def test_the_cli_and_configure_take_every_shared_setting():
    expected = (SharedConversationSettings.model_fields.keys() | {"model"}) - WITHOUT_A_FLAG
    assert FLAGS.keys() == expected
    assert Changes.__optional_keys__ == expected


def test_an_agent_takes_every_optional_setting():
    assert OptionalConversationSettings.model_fields.keys() <= {
        field.name for field in fields(Agent)
    }


def test_a_request_can_give_every_shared_setting():
    assert SharedConversationSettings.model_fields.keys() <= Setup.model_fields.keys()
