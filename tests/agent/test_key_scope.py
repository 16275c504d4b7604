"""A key goes only to the endpoint that it was given for. Every server here is on loopback."""

from contextlib import asynccontextmanager

import httpx
import pytest
from aiohttp import web

from handrail._backends.worker_settings import worker_settings
from handrail._launch import security_config
from handrail._launch.services import model_config
from handrail._settings import load
from handrail_agent.models import routing
from handrail_agent.models.drivers import make_drivers
from handrail_agent.models.drivers.interface import CompletionRequest, ModelError, discard_text
from handrail_agent.models.endpoint import resolve
from handrail_schemas.events.payloads import ConversationCreatedPayload, ModelReplyToolCallRecord
from tests.support.http import server
from tests.support.log_builder import LogBuilder

KEY = "made-up-key-0123456789"
OTHER = "http://other.test/v1"


@asynccontextmanager
async def refusing_server(status=401, headers=None):
    """Provide a server's URL, and a list with the URL and headers of each request as text."""
    seen = []

    async def handler(request):
        seen.append(f"{request.url} {dict(request.headers)}")
        return web.json_response({"error": {"message": "no"}}, status=status, headers=headers)

    async with server(handler) as url:
        yield url, seen


async def failure_of(**flags):
    settings = load(**flags)
    endpoint = resolve(settings.for_conversation(workspace="/"), model_config(settings))
    driver = make_drivers()[endpoint.driver]
    try:
        with pytest.raises(ModelError) as raised:
            await driver.complete(
                endpoint, CompletionRequest([{"role": "user", "content": "x"}], []), discard_text
            )
    finally:
        await driver.close()
    return str(raised.value)


PROVIDERS = [
    ("openai/x", "direct", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    ("openai/x", "litellm", "OPENAI_API_KEY", "OPENAI_API_BASE"),
    ("openai/responses/x", None, "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    ("anthropic/x", None, "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    ("anthropic/x", None, "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_BASE"),
    ("azure/x", None, "AZURE_API_KEY", "AZURE_API_BASE"),
    ("azure/x", None, "AZURE_OPENAI_AD_TOKEN", "AZURE_API_BASE"),
    ("gemini/x", None, "GEMINI_API_KEY", "GEMINI_API_BASE"),
    ("groq/x", None, "GROQ_API_KEY", "GROQ_API_BASE"),
    ("mistral/x", None, "MISTRAL_API_KEY", "MISTRAL_API_BASE"),
    ("openrouter/a/x", None, "OPENROUTER_API_KEY", "OPENROUTER_API_BASE"),
    ("deepseek/x", None, "DEEPSEEK_API_KEY", "DEEPSEEK_API_BASE"),
    ("ollama_chat/x", None, "OLLAMA_API_KEY", "OLLAMA_API_BASE"),
    ("ollama/x", None, "OLLAMA_API_KEY", "OLLAMA_API_BASE"),
    ("hosted_vllm/x", None, "HOSTED_VLLM_API_KEY", "HOSTED_VLLM_API_BASE"),
]


@pytest.mark.parametrize(("model", "driver", "key_variable", "url_variable"), PROVIDERS)
async def test_a_providers_key_variable_is_sent_only_to_its_matching_url(
    monkeypatch, model, driver, key_variable, url_variable
):
    monkeypatch.setenv(key_variable, KEY)
    async with refusing_server() as (url, seen):
        message = await failure_of(model=model, base_url=url, model_driver=driver)
        assert seen
        assert KEY not in str(seen)
        assert f"Set HANDRAIL_MODEL_API_KEY together with HANDRAIL_BASE_URL={url}" in message
        monkeypatch.setenv(url_variable, url)
        await failure_of(model=model, base_url=url, model_driver=driver)
        assert KEY in seen[-1]


async def test_a_model_name_without_a_provider_sends_no_key_to_a_custom_url(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    async with refusing_server() as (url, seen):
        await failure_of(model="gpt-6-luna", base_url=url)
    assert seen
    assert KEY not in str(seen)


@pytest.mark.parametrize("provider", ["deepinfra", "nebius"])
async def test_the_openai_key_is_not_sent_to_another_provider(monkeypatch, provider):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    async with refusing_server() as (url, seen):
        monkeypatch.setenv(f"{provider.upper()}_API_BASE", url)
        await failure_of(model=f"{provider}/x", base_url=url)
    assert seen
    assert KEY not in str(seen)


@pytest.mark.parametrize(("model", "driver"), [each[:2] for each in PROVIDERS[:8]])
async def test_a_redirect_is_not_followed(model, driver):
    async with (
        refusing_server() as (target, redirected_requests),
        refusing_server(307, {"Location": target}) as (url, first_requests),
    ):
        message = await failure_of(
            model=model, base_url=url, model_api_key=KEY, model_driver=driver
        )
    assert KEY in first_requests[0]
    assert redirected_requests == []
    assert "redirect" in message


async def test_other_http_clients_in_the_process_still_follow_redirects():
    async with (
        refusing_server() as (target, redirected_requests),
        refusing_server(307, {"Location": target}) as (url, _),
    ):
        await failure_of(model="anthropic/x", base_url=url)
        async with httpx.AsyncClient(follow_redirects=True, trust_env=False) as client:
            await client.post(url, headers={"x-api-key": KEY})
    assert KEY in redirected_requests[0]


@pytest.mark.parametrize(
    ("file", "environment", "flags", "sent"),
    [
        ("", {}, {"model": "anthropic/x"}, False),
        ("", {}, {"model": "openai/x", "base_url": OTHER}, False),
        ("", {"MODEL": "openai/x"}, {"model": "openai/y"}, True),
        ("", {"MODEL": "openai/x"}, {"model": "groq/y"}, False),
        ("", {"MODEL": "openai/x"}, {"base_url": OTHER}, False),
        ("", {"BASE_URL": OTHER}, {"model": "openai/x"}, True),
        (f'base_url = "{OTHER}"', {"MODEL": "anthropic/x"}, {}, False),
        (f'model = "openai/x"\nbase_url = "{OTHER}"', {}, {}, True),
        ('model = "openai/x"', {}, {"model": "anthropic/x"}, False),
    ],
)
def test_handrails_key_is_sent_only_to_the_endpoint_configured_with_it(
    home, monkeypatch, file, environment, flags, sent
):
    home.mkdir()
    (home / "config.toml").write_text(file)
    for name, value in (environment | {"MODEL_API_KEY": KEY}).items():
        monkeypatch.setenv(f"HANDRAIL_{name}", value)
    settings = load(**flags)
    endpoint = resolve(settings.for_conversation(workspace="/"), model_config(settings))
    assert endpoint.api_key == (KEY if sent else None)


def test_a_served_agent_without_a_model_gives_its_key_to_no_provider():
    config = model_config(load(model_api_key=KEY))
    assert (
        resolve(ConversationCreatedPayload(workspace="/", model="groq/x"), config).api_key is None
    )


def test_fallbacks_profiles_and_the_summary_model_do_not_inherit_the_key(home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-openai-key")
    home.mkdir()
    (home / "config.toml").write_text(f'[profiles.p]\nmodel = "openai/x"\nbase_url = "{OTHER}"')
    settings = load(model="anthropic/x", model_api_key=KEY, fallbacks=["groq/x", "p"])
    config, created = model_config(settings), settings.for_conversation(workspace="/")
    endpoints = [
        *routing.fallbacks("anthropic/x", created, config),
        routing.resolve_operator_model("p", config),
    ]
    assert [(each.api_key, each.trusted) for each in endpoints] == [
        (None, True),
        (None, False),
        (None, False),
    ]


@pytest.mark.parametrize(
    ("configured", "initial_settings", "change"),
    [
        ({"model": "openai/x"}, {"model": "openai/x", "base_url": OTHER}, {}),
        ({}, {"model": "openai/x"}, {"model": "groq/x"}),
    ],
)
def test_resuming_does_not_send_a_key_to_another_endpoint(configured, initial_settings, change):
    builder = LogBuilder.begun(pool="private", **initial_settings)
    builder.add("user.settings", **change)
    settings, _ = worker_settings(builder.state, load(model_api_key=KEY, **configured))
    assert resolve(builder.state.settings, model_config(settings)).api_key is None


async def test_the_reviewer_gets_no_key_that_was_given_for_another_endpoint(home, monkeypatch):
    home.mkdir()
    (home / "config.toml").write_text(f'reviewer_model = "openai/x"\nreviewer_api_key = "{KEY}"')
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    async with (
        refusing_server() as (url, seen),
        security_config.advisers(load(reviewer_base_url=url)) as advisers,
    ):
        call = ModelReplyToolCallRecord(action_id="a", tool="terminal", arguments={"command": "ls"})
        with pytest.raises(ModelError, match="REVIEWER_API_KEY together with HANDRAIL_REVIEWER_BA"):
            await advisers["the reviewer"](call, "/")
    assert seen
    assert KEY not in str(seen)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_missing_key_says_how_to_give_one(monkeypatch, provider):
    monkeypatch.setenv("HANDRAIL_MODEL_API_KEY", KEY)
    async with refusing_server() as (url, seen):
        monkeypatch.setenv(f"{provider.upper()}_BASE_URL", url)
        message = await failure_of(model=f"{provider}/x")
    assert f"Set {provider.upper()}_API_KEY, or HANDRAIL_MODEL_API_KEY together with" in message
    assert KEY not in str(seen)
