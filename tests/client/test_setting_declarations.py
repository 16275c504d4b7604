"""The CLI, the SDK and the gateway's bodies follow from one declaration of each setting."""

import dataclasses

import pytest
from pydantic import ValidationError

from handrail import Agent
from handrail_schemas.api.conversation_setup import NewConversationSettings
from handrail_schemas.events.payloads import ConversationSettings
from tests.client import generate_settings
from tests.support import ROOT


@pytest.mark.parametrize("path", generate_settings.GENERATORS)
def test_generated_modules_are_current(path):
    written = (ROOT / path).read_text()
    assert written == generate_settings.render(path), "Run scripts/generate."


def test_an_agent_is_an_immutable_value_whose_only_positional_argument_is_the_model():
    agent = Agent("openai/x", max_seconds=5, api_key="hidden")
    assert agent == Agent(model="openai/x", max_seconds=5, api_key="hidden")
    assert dataclasses.replace(agent, max_seconds=None, api_key=None) == Agent("openai/x")
    assert "hidden" not in repr(agent)
    with pytest.raises(dataclasses.FrozenInstanceError):
        agent.max_seconds = 6
    with pytest.raises(TypeError):
        Agent("openai/x", "http://localhost")


@pytest.mark.parametrize("name", ConversationSettings.model_fields)
def test_a_request_leaves_an_omitted_or_null_setting_to_the_installation(name):
    assert getattr(NewConversationSettings(), name) is None
    assert getattr(NewConversationSettings(**{name: None}), name) is None


@pytest.mark.parametrize("given", [{"max_steps": 0}, {"max_cost": 0}, {"allow_hosts": ["a b"]}])
def test_a_request_is_held_to_the_constraints_of_the_declaration(given):
    with pytest.raises(ValidationError):
        NewConversationSettings(**given)
