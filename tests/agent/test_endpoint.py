"""Tests of how a conversation's model endpoint and key are resolved."""

from contextlib import nullcontext
from dataclasses import replace

import pytest

from handrail_agent.models.endpoint import BadModelSettings, ModelConfig, resolve
from handrail_agent.models.routing import own_model
from handrail_schemas.config.profiles import Profile
from handrail_schemas.events.payloads import AgentType, Created, Lineage

OURS, THEIRS = "http://ours.test/v1", "http://theirs.test/v1"
LOCAL = ModelConfig("openai/m", OURS, "key")
HOSTED = ModelConfig("anthropic/m", None, "key")


def endpoint(config, **settings):
    return resolve(Created(workspace="/w", **settings), config)


@pytest.mark.parametrize(
    ("config", "settings", "expected"),
    [
        (LOCAL, {}, (OURS, "key", "direct")),
        (LOCAL, {"model": "openai/other"}, (OURS, "key", "direct")),
        (LOCAL, {"base_url": OURS + "/", "driver": "litellm"}, (OURS + "/", "key", "litellm")),
        (LOCAL, {"base_url": THEIRS}, (THEIRS, None, "direct")),
        (LOCAL, {"model": "anthropic/m"}, (None, None, "litellm")),
        (HOSTED, {}, (None, "key", "litellm")),
        (HOSTED, {"base_url": THEIRS}, (THEIRS, None, "litellm")),
        (HOSTED, {"model": "openai/m"}, (None, "from-environment", "litellm")),
        (ModelConfig("openai/m", OURS), {}, (OURS, None, "direct")),
        (ModelConfig(), {"model": "openai/m", "base_url": THEIRS}, (THEIRS, None, "direct")),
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
        (ModelConfig(), {}, "No model is configured"),
        (HOSTED, {"driver": "direct"}, "needs an endpoint"),
        (HOSTED, {"model": "vertex_ai/m", "base_url": THEIRS}, "cannot choose its own endpoint"),
        (ModelConfig("openai/m", OURS, "a\nb"), {}, "line break"),
    ],
)
def test_unusable_model_settings_are_refused(config, settings, cause):
    with pytest.raises(BadModelSettings, match=cause):
        endpoint(config, **settings)


@pytest.mark.parametrize(
    ("config", "allowed", "settings", "works"),
    [
        (LOCAL, [], {}, True),
        (LOCAL, [], {"model": "openai/other", "base_url": OURS + "/"}, True),
        (LOCAL, [], {"base_url": THEIRS}, False),
        (LOCAL, [], {"base_url": OURS + "/../admin"}, False),
        (LOCAL, [], {"model": "ollama/m"}, False),
        (LOCAL, [], {"model": "bedrock/m", "base_url": OURS}, False),
        (LOCAL, [THEIRS], {"model": "anthropic/m", "base_url": THEIRS}, True),
        (LOCAL, [THEIRS], {"base_url": THEIRS + "x"}, False),
        (LOCAL, ["anthropic"], {"model": "anthropic/m"}, True),
        (LOCAL, ["anthropic"], {"model": "anthropic/m", "base_url": THEIRS}, False),
        (HOSTED, [], {"model": "anthropic/other"}, True),
        (HOSTED, [], {"model": "gpt-4o"}, False),
        (ModelConfig(), [], {"model": "openai/m"}, False),
    ],
)
def test_a_conversation_uses_only_allowed_endpoints(config, allowed, settings, works):
    with nullcontext() if works else pytest.raises(BadModelSettings, match="MODEL_ENDPOINTS"):
        endpoint(replace(config, allowed=allowed), **settings)


def test_an_endpoint_cannot_hide_in_the_models_name():
    with pytest.raises(BadModelSettings, match="cannot hold a URL"):
        endpoint(HOSTED, model=f"huggingface/{THEIRS}")


@pytest.mark.parametrize("url", ["http://[bad/v1", "http://host:port/v1"])
def test_a_malformed_base_url_is_reported(url):
    with pytest.raises(BadModelSettings, match="base URL is malformed"):
        resolve(Created(workspace="/", model="openai/x", base_url=url), ModelConfig())


@pytest.mark.parametrize(
    ("parents", "wanted", "expected"),
    [
        ("openai/m", "openai/other", ("openai/other", OURS)),
        ("openai/m", "anthropic/other", ("openai/m", OURS)),
        ("anthropic", "anthropic/other", ("openai/private", THEIRS)),
    ],
)
def test_an_agent_type_cannot_switch_a_conversation_to_a_new_provider(parents, wanted, expected):
    profiles = {"anthropic": Profile(model="openai/private", base_url=THEIRS)}
    agent = AgentType(name="a", description="", model=wanted)
    lineage = Lineage(ancestors=["root"], action_id="call", agent=agent)
    settings = Created(workspace="/w", model=parents, lineage=lineage)
    _, found = own_model(settings, replace(LOCAL, profiles=profiles))
    assert (found.model, found.base_url) == expected
