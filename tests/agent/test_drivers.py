"""One contract, which both drivers pass over real HTTP."""

import asyncio
import json
import socket

import pytest
from aiohttp import web

from handrail.testing import Call, Fault, Reply, ScriptedModel, call
from handrail_agent.drivers import make_drivers
from handrail_agent.drivers.interface import ModelError, Request
from handrail_agent.endpoint import Endpoint
from handrail_schemas.specs import specs
from tests.support.http import server, streaming
from tests.support.waiting import eventually

HELLO = [{"role": "user", "content": "hello"}]
KEY = "made-up-key"


@pytest.fixture(params=["direct", "litellm"])
async def ask(request):
    driver = make_drivers()[request.param]

    async def ask(url, messages=HELLO, model="openai/scripted", key=KEY, trusted=True):
        async def on_text(text):
            ask.streamed.append(text)

        endpoint = Endpoint(model, url, request.param, key, trusted)
        return await driver.complete(endpoint, Request(messages, specs()), on_text)

    ask.streamed, ask.driver = [], request.param
    yield ask
    await driver.close()


def event(delta, finish=None, **more):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "x", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return f"data: {json.dumps(chunk | {'choices': [choice]} | more, ensure_ascii=False)}\r\n\r\n"


async def test_text_is_streamed_and_tokens_are_counted(ask):
    text = "Grüße from a model, long enough to come in several pieces. 日本語"
    with ScriptedModel([text], api_key=KEY) as model:
        reply = await ask(model.url)
    assert (reply.text, "".join(ask.streamed), reply.calls) == (text, text, [])
    assert len(ask.streamed) > 1
    assert reply.cost.input_tokens > reply.cost.output_tokens > 0
    assert reply.cost.usd is None
    sent = model.requests[0]
    assert (sent["model"], sent["messages"], sent["tools"]) == ("scripted", HELLO, specs())


async def test_parallel_calls_keep_their_order_ids_and_raw_arguments(ask):
    calls = [call("terminal", command="ls " * 40), Call("nope", '{"command": "ls'), call("glob")]
    with ScriptedModel([Reply("Looking.", calls)]) as model:
        reply = await ask(model.url)
    assert [(c.id, c.name, c.arguments) for c in reply.calls] == [
        ("call_0_0", "terminal", json.dumps({"command": "ls " * 40})),
        ("call_0_1", "nope", '{"command": "ls'),
        ("call_0_2", "glob", "{}"),
    ]


async def test_split_lines_comments_reasoning_and_cached_tokens(ask):
    usage = {"prompt_tokens": 90, "completion_tokens": 5, "total_tokens": 95}
    events = [
        ": keep-alive\r\n\r\n",
        event({"role": "assistant", "reasoning_content": "Let me "}),
        event({"reasoning_content": "think."}),
        event({"content": "日本語"}),
        event({}, "stop"),
        event({}, choices=[], usage=usage | {"prompt_tokens_details": {"cached_tokens": 64}}),
        "data: [DONE]\r\n\r\n",
    ]
    async with server(streaming(*events)) as url:
        reply = await ask(url)
    assert (reply.text, reply.provider_fields["reasoning_content"]) == ("日本語", "Let me think.")
    assert (reply.cost.input_tokens, reply.cost.cached_tokens) == (90, 64)


@pytest.mark.parametrize(
    ("fault", "code", "retry", "wait"),
    [
        (Fault(401, f"Incorrect key {KEY}"), "model_key", False, None),
        (Fault(404, "No such model"), "model_request", False, None),
        (Fault(400, "This is over the maximum context length"), "model_request", False, None),
        (Fault(429, "Slow down", retry_after=2), "model_busy", True, 2),
        (Fault(503, "Overloaded"), "model_busy", True, None),
    ],
)
async def test_an_http_error_is_classified_and_tried_only_once(ask, fault, code, retry, wait):
    with ScriptedModel([fault]) as model, pytest.raises(ModelError) as caught:
        await ask(model.url)
    error = caught.value
    assert (error.code, error.retry, error.retry_after, len(model.requests)) == (
        code,
        retry,
        wait,
        1,
    )
    assert fault.message.replace(KEY, "[key]") in str(error)
    assert KEY not in str(error)


@pytest.mark.parametrize(
    "reply",
    [Reply("word " * 50, cut=True), Reply(calls=[call("terminal", command="x" * 200)], cut=True)],
)
async def test_a_stream_cut_half_way_is_no_reply(ask, reply):
    with ScriptedModel([reply]) as model, pytest.raises(ModelError) as caught:
        await ask(model.url)
    assert (caught.value.code, caught.value.retry) == ("model_reply", True)


@pytest.mark.parametrize(
    "bad", ['data: {"error": {"message": "Out of memory"}}\n\n', "data: {]\n\n"]
)
async def test_an_error_in_mid_stream_can_be_retried(ask, bad):
    async with server(streaming(event({"content": "Hel"}), bad)) as url:
        with pytest.raises(ModelError) as caught:
            await ask(url)
    assert (caught.value.code, caught.value.retry) == ("model_reply", True)


async def test_a_web_page_is_no_reply(ask):
    async def page(request):
        return web.Response(text="<html>Welcome</html>", content_type="text/html")

    async with server(page) as url:
        with pytest.raises(ModelError):
            await ask(url)


async def test_an_unreachable_endpoint(ask):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ModelError, match="Cannot reach") as caught:
            await ask(f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
    assert caught.value.retry


async def test_an_endpoint_that_is_not_trusted_gets_no_key_from_the_environment(ask, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    seen = []
    async with server(streaming(event({"content": "hi"}, "stop"), seen=seen)) as url:
        await ask(url, key=None, trusted=False)
    assert KEY not in str(seen[0][0])


async def test_cancelling_hangs_up(ask):
    hung_up = asyncio.Event()

    async def endless(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(event({"content": "Hel"}).encode())
        try:
            await asyncio.Future()
        finally:
            hung_up.set()

    async with server(endless) as url:
        asking = asyncio.create_task(ask(url))
        await eventually(lambda: ask.streamed)
        asking.cancel()
        await eventually(hung_up.is_set)
    assert asking.cancelled()


async def test_a_price_is_given_where_one_is_known(ask):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    stated = {"cost": 0.0035} if ask.driver == "direct" else {}  # LiteLLM has a price list
    events = [
        event({"content": "hi"}),
        event({}, "stop"),
        event({}, choices=[], usage=usage | stated),
    ]
    async with server(streaming(*events)) as url:
        assert (await ask(url, model="openai/gpt-4o")).cost.usd == pytest.approx(0.0035)


async def test_the_reason_for_stopping_is_kept(ask):
    async with server(streaming(event({"content": "I will now"}), event({}, "length"))) as url:
        assert (await ask(url)).finish_reason == "length"


async def test_a_providers_own_key_is_not_quoted_back(ask, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "another-made-up-key")
    with (
        ScriptedModel([Fault(401, "No: another-made-up-key")]) as model,
        pytest.raises(ModelError) as caught,
    ):
        await ask(model.url, key=None)
    assert "No: [key]" in str(caught.value)


@pytest.mark.parametrize("ask", ["direct"], indirect=True)
async def test_the_direct_driver_bears_with_common_quirks(ask):
    piece = {"type": "reasoning.text", "index": 0, "text": "ab"}
    events = [event({"reasoning_details": [piece]})] * 3
    events += [event({"content": [{"type": "text", "text": "Hi."}]}), "data: [DONE]\n\n"]

    async def picky(request):
        if "stream_options" in await request.json():
            return web.json_response({"detail": [{"loc": ["stream_options"]}]}, status=422)
        return await streaming(*events)(request)

    async with server(picky) as url:
        reply = await ask(url)
    assert reply.text == "Hi."
    assert reply.provider_fields == {"reasoning_details": [piece | {"text": "ababab"}]}
