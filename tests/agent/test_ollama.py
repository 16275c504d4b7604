"""Ollama must refuse a prompt that does not fit, and not cut it."""

import pytest
from aiohttp import web

from handrail._settings import load
from handrail._stack.services import model_config
from handrail_agent.drivers import make_drivers
from handrail_agent.drivers.interface import Misfit, Request, unshown
from handrail_agent.endpoint import resolve
from tests.support.http import server


@pytest.mark.parametrize("model", ["ollama_chat/x", "ollama/x"])
@pytest.mark.parametrize("window", [None, 32_768])
async def test_it_is_told_not_to_cut_and_its_refusal_is_about_the_window(model, window):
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
            Request([{"role": "user", "content": "x"}], []),
        )
        try:
            with pytest.raises(Misfit) as refused:
                await driver.complete(endpoint, request, unshown)
        finally:
            await driver.close()
    [body] = bodies
    assert (body["truncate"], body["shift"]) == (False, False)
    assert (body["options"].get("num_ctx"), refused.value.what) == (window, "window")
    assert "extra_body" not in body["options"]
