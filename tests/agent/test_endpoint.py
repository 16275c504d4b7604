"""Tests of how a conversation's model endpoint and key are resolved."""

from contextlib import nullcontext
from dataclasses import replace

import pytest

from handrail_agent.models.endpoint import (
    AgentServiceModelSettings,
    ModelEndpointConfigError,
    resolve,
)
from handrail_agent.models.routing import own_model
from handrail_schemas.config.profiles import ModelProfileConfig
from handrail_schemas.events.payloads import (
    ConversationCreatedPayload,
    SubagentAncestry,
    SubagentDefinition,
)

CONFIGURED_URL, OTHER_URL = "http://ours.test/v1", "http://theirs.test/v1"
LOCAL = AgentServiceModelSettings("openai/m", CONFIGURED_URL, "key")
HOSTED = AgentServiceModelSettings("anthropic/m", None, "key")


def endpoint(config, **settings):
    return resolve(ConversationCreatedPayload(workspace="/w", **settings), config)


@pytest.mark.parametrize(
    ("config", "settings", "expected"),
    [
        (LOCAL, {}, (CONFIGURED_URL, "key", "direct")),
        (LOCAL, {"model": "openai/other"}, (CONFIGURED_URL, "key", "direct")),
        (
            LOCAL,
            {"base_url": CONFIGURED_URL + "/", "driver": "litellm"},
            (CONFIGURED_URL + "/", "key", "litellm"),
        ),
        (LOCAL, {"base_url": OTHER_URL}, (OTHER_URL, None, "direct")),
        (LOCAL, {"model": "anthropic/m"}, (None, None, "litellm")),
        (HOSTED, {}, (None, "key", "litellm")),
        (HOSTED, {"base_url": OTHER_URL}, (OTHER_URL, None, "litellm")),
        (HOSTED, {"model": "openai/m"}, (None, "from-environment", "litellm")),
        (
            AgentServiceModelSettings("openai/m", CONFIGURED_URL),
            {},
            (CONFIGURED_URL, None, "direct"),
        ),
        (
            AgentServiceModelSettings(),
            {"model": "openai/m", "base_url": OTHER_URL},
            (OTHER_URL, None, "direct"),
        ),
    ],
)
def test_a_key_is_sent_only_to_its_configured_endpoint(config, settings, expected, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "from-environment")
    found = endpoint(config, **settings)
    assert (found.base_url, found.api_key, found.driver) == expected
    assert found.trusted == (found.base_url is None)


@pytest.mark.parametrize(
    ("config", "settings", "cause"),
    [
        (AgentServiceModelSettings(), {}, "No model is configured"),
        (HOSTED, {"driver": "direct"}, "needs an endpoint"),
        (HOSTED, {"model": "vertex_ai/m", "base_url": OTHER_URL}, "cannot choose its own endpoint"),
        (AgentServiceModelSettings("openai/m", CONFIGURED_URL, "a\nb"), {}, "line break"),
    ],
)
def test_unusable_model_settings_are_refused(config, settings, cause):
    with pytest.raises(ModelEndpointConfigError, match=cause):
        endpoint(config, **settings)


@pytest.mark.parametrize(
    ("config", "allowed", "settings", "usable"),
    [
        (LOCAL, [], {}, True),
        (LOCAL, [], {"model": "openai/other", "base_url": CONFIGURED_URL + "/"}, True),
        (LOCAL, [], {"base_url": OTHER_URL}, False),
        (LOCAL, [], {"base_url": CONFIGURED_URL + "/../admin"}, False),
        (LOCAL, [], {"model": "ollama/m"}, False),
        (LOCAL, [], {"model": "bedrock/m", "base_url": CONFIGURED_URL}, False),
        (LOCAL, [OTHER_URL], {"model": "anthropic/m", "base_url": OTHER_URL}, True),
        (LOCAL, [OTHER_URL], {"base_url": OTHER_URL + "x"}, False),
        (LOCAL, ["anthropic"], {"model": "anthropic/m"}, True),
        (LOCAL, ["anthropic"], {"model": "anthropic/m", "base_url": OTHER_URL}, False),
        (HOSTED, [], {"model": "anthropic/other"}, True),
        (HOSTED, [], {"model": "gpt-4o"}, False),
        (AgentServiceModelSettings(), [], {"model": "openai/m"}, False),
    ],
)
def test_a_conversation_uses_only_allowed_endpoints(config, allowed, settings, usable):
    with (
        nullcontext()
        if usable
        else pytest.raises(ModelEndpointConfigError, match="MODEL_ENDPOINTS")
    ):
        endpoint(replace(config, allowed=allowed), **settings)


def test_a_model_name_that_contains_a_url_is_refused():
    with pytest.raises(ModelEndpointConfigError, match="cannot hold a URL"):
        endpoint(HOSTED, model=f"huggingface/{OTHER_URL}")


@pytest.mark.parametrize("url", ["http://[bad/v1", "http://host:port/v1"])
def test_a_malformed_base_url_is_reported(url):
    with pytest.raises(ModelEndpointConfigError, match="base URL is malformed"):
        resolve(
            ConversationCreatedPayload(workspace="/", model="openai/x", base_url=url),
            AgentServiceModelSettings(),
        )


@pytest.mark.parametrize(
    ("parents", "requested", "expected"),
    [
        ("openai/m", "openai/other", ("openai/other", CONFIGURED_URL)),
        ("openai/m", "anthropic/other", ("openai/m", CONFIGURED_URL)),
        ("anthropic", "anthropic/other", ("openai/private", OTHER_URL)),
    ],
)
def test_an_agent_type_cannot_switch_a_conversation_to_a_new_provider(parents, requested, expected):
    profiles = {"anthropic": ModelProfileConfig(model="openai/private", base_url=OTHER_URL)}
    agent = SubagentDefinition(name="a", description="", model=requested)
    lineage = SubagentAncestry(ancestors=["root"], action_id="call", agent=agent)
    settings = ConversationCreatedPayload(workspace="/w", model=parents, lineage=lineage)
    _, found = own_model(settings, replace(LOCAL, profiles=profiles))
    assert (found.model, found.base_url) == expected
