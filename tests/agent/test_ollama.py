"""Ollama must refuse a prompt that does not fit, instead of truncating it."""

import pytest
from aiohttp import web

from handrail._launch.services import model_config
from handrail._settings import load
from handrail_agent.models.drivers import make_drivers
from handrail_agent.models.drivers.interface import (
    CompletionRequest,
    ModelCapabilityExceededError,
    discard_text,
)
from handrail_agent.models.endpoint import resolve
from tests.support.http import server


@pytest.mark.parametrize("model", ["ollama_chat/x", "ollama/x"])
@pytest.mark.parametrize("window", [None, 32_768])
async def test_ollama_is_told_not_to_truncate_and_its_refusal_counts_as_an_overflow(model, window):
    bodies = []

    async def ollama(request):
        if request.path.endswith(("/api/chat", "/api/generate")):
            bodies.append(await request.json())
        refusal = {"error": "the input length exceeds the context length"}
        return web.json_response(refusal, status=400)

    async with server(ollama) as url:
        settings = load(model=model, base_url=url, context_window=window)
        endpoint = resolve(settings.for_conversation(workspace="/"), model_config(settings))
        driver, request = (
            make_drivers()[endpoint.driver],
            CompletionRequest([{"role": "user", "content": "x"}], []),
        )
        try:
            with pytest.raises(ModelCapabilityExceededError) as refused:
                await driver.complete(endpoint, request, discard_text)
        finally:
            await driver.close()
    [body] = bodies
    assert (body["truncate"], body["shift"]) == (False, False)
    assert (body["options"].get("num_ctx"), refused.value.what) == (window, "window")
    assert "extra_body" not in body["options"]
