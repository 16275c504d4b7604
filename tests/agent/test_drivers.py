"""The contract that both model drivers must pass, over real HTTP."""

import asyncio
import json
import socket
import subprocess
import sys

import pytest
from aiohttp import web

from handrail.testing import Call, Fault, Reply, ScriptedModel, call
from handrail_agent.models.drivers import make_drivers
from handrail_agent.models.drivers.interface import (
    CompletionRequest,
    ModelCapabilityExceededError,
    ModelError,
)
from handrail_agent.models.endpoint import ModelEndpoint
from handrail_schemas.tools.specs import specs
from tests.support.http import server, streaming
from tests.support.waiting import eventually

HELLO = [{"role": "user", "content": "hello"}]
KEY = "made-up-key"


@pytest.fixture(params=["direct", "litellm"])
async def ask(request):
    driver = make_drivers()[request.param]

    async def ask(url, messages=HELLO, model="openai/scripted", key=KEY, trusted=True, **more):
        async def on_text(text):
            ask.streamed.append(text)

        endpoint = ModelEndpoint(model, url, request.param, key, trusted)
        return await driver.complete(
            endpoint, CompletionRequest(messages, specs(), **more), on_text
        )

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


async def test_a_stream_with_split_lines_comments_reasoning_and_cached_tokens_is_parsed(ask):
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
async def test_a_truncated_stream_is_not_a_reply(ask, reply):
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


async def test_a_web_page_is_not_a_reply(ask):
    async def page(request):
        return web.Response(text="<html>Welcome</html>", content_type="text/html")

    async with server(page) as url:
        with pytest.raises(ModelError):
            await ask(url)


async def test_an_unreachable_endpoint_is_a_retryable_error(ask):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ModelError, match="Cannot reach") as caught:
            await ask(f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
    assert caught.value.retry


async def test_an_untrusted_endpoint_gets_no_key_from_the_environment(ask, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    seen = []
    async with server(streaming(event({"content": "hi"}, "stop"), seen=seen)) as url:
        await ask(url, key=None, trusted=False)
    assert KEY not in str(seen[0][0])


async def test_cancelling_closes_the_connection(ask):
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


async def test_a_reply_has_a_cost_when_the_price_is_known(ask):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    stated = {"cost": 0.0035} if ask.driver == "direct" else {}  # LiteLLM has a price list
    events = [
        event({"content": "hi"}),
        event({}, "stop"),
        event({}, choices=[], usage=usage | stated),
    ]
    async with server(streaming(*events)) as url:
        assert (await ask(url, model="openai/gpt-4o")).cost.usd == pytest.approx(0.0035)


async def test_the_finish_reason_is_kept(ask):
    async with server(streaming(event({"content": "I will now"}), event({}, "length"))) as url:
        assert (await ask(url)).finish_reason == "length"


async def test_a_providers_key_is_masked_in_an_error_message(ask, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "another-made-up-key")
    with (
        ScriptedModel([Fault(401, "No: another-made-up-key")]) as model,
        pytest.raises(ModelError) as caught,
    ):
        await ask(model.url, key=None)
    assert "No: [key]" in str(caught.value)


@pytest.mark.parametrize("ask", ["direct"], indirect=True)
async def test_the_direct_driver_tolerates_common_server_quirks(ask):
    piece = {"type": "reasoning.text", "index": 0, "text": "ab"}
    events = [event({"reasoning_details": [piece]})] * 3
    events += [event({"content": [{"type": "text", "text": "Hi."}]}), "data: [DONE]\n\n"]

    async def reject_stream_options(request):
        if "stream_options" in await request.json():
            return web.json_response({"detail": [{"loc": ["stream_options"]}]}, status=422)
        return await streaming(*events)(request)

    async with server(reject_stream_options) as url:
        reply = await ask(url)
    assert reply.text == "Hi."
    assert reply.provider_fields == {"reasoning_details": [piece | {"text": "ababab"}]}


direct_only = pytest.mark.parametrize("ask", ["direct"], indirect=True)
LS, PWD = '{"command": "ls"}', '{"command": "pwd"}'


def piece(arguments, name=None, **more):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}} | more]}


FIRST = {"name": "run", "index": 0, "id": "a"}
STREAMING_QUIRKS = {
    "repeated whole": [piece(LS[:5], **FIRST), piece(LS[5:], index=0), piece(LS, **FIRST)],
    "repeated unspaced": [piece(LS, **FIRST), piece(LS.replace(" ", ""), index=0)],
    "cumulative": [piece(LS[:end], **FIRST) for end in (1, 7, 99)],
    "empty first": [piece("{}", **FIRST), piece(LS[:5], index=0), piece(LS[5:], index=0)],
    "empty last": [piece(LS, **FIRST), piece("{}", index=0)],
    "name again": [piece(LS, **FIRST), piece("", **FIRST)],
    "legacy": [{"function_call": {"name": "run"}}, {"function_call": {"arguments": LS}}],
    "numbered anew": [piece(LS[:5], **FIRST), piece(LS[5:], index=1)],
    "new ids": [piece(LS[:5], **FIRST), piece(LS[5:], index=0, id="b")],
    "name in pieces": [piece("", "r", index=0), piece(LS, "un", index=0)],
    "name each time": [piece(LS[:5], "run"), piece(LS[5:], "run")],
}


@pytest.mark.parametrize("quirk", STREAMING_QUIRKS)
async def test_one_call_is_parsed_however_it_is_streamed(ask, quirk):
    events = [*map(event, STREAMING_QUIRKS[quirk]), event({}, "tool_calls"), "data: [DONE]\n\n"]
    async with server(streaming(*events)) as url:
        reply = await ask(url)
    assert [(c.name, json.loads(c.arguments)) for c in reply.calls] == [("run", json.loads(LS))]


@direct_only
@pytest.mark.parametrize(
    "deltas",
    [
        [piece(LS, "run", index=0), piece(PWD, "run", index=0)],
        [piece(LS, "run", id="same"), piece(PWD, "run", id="same")],
        [piece("", "run", id=id, index=n) for n, id in enumerate("aa")]
        + [piece(LS, index=0), piece(PWD, index=1)],
        [piece("", "run", id=id) for id in "ab"] + [piece(LS, id="a"), piece(PWD, id="b")],
    ],
)
async def test_two_calls_are_parsed_however_they_are_streamed(ask, deltas):
    async with server(streaming(*map(event, deltas), event({}, "stop"))) as url:
        assert [each.arguments for each in (await ask(url)).calls] == [LS, PWD]


HI = event({"content": "Hi."}, "stop").strip()
UNSTREAMED_REPLY = {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}


@direct_only
@pytest.mark.parametrize(
    "stream",
    [
        HI,
        f"\ufeff{HI}\r\rdata: [DONE]\r\r",
        f"event: chunk\nid: 1\n{HI}\ndata:[DONE]",
        HI.replace(", ", ",\r\ndata: ") + "\r\n\r\n",
        event({"content": "Hi."}) + f"data: {json.dumps(UNSTREAMED_REPLY)}\n\n",
        "\n" * 20 + json.dumps(UNSTREAMED_REPLY, indent=2),
    ],
)
async def test_unusual_stream_framing_is_parsed(ask, stream):
    async with server(streaming(stream)) as url:
        assert (await ask(url)).text == "Hi."


@direct_only
@pytest.mark.parametrize("stream", ["", HI[:-9], event({"content": "Hel"}, "error"), "{"])
async def test_a_stream_without_a_complete_reply_is_an_error(ask, stream):
    async with server(streaming(stream)) as url:
        with pytest.raises(ModelError) as caught:
            await ask(url)
    assert caught.value.code == "model_reply"


USAGE = {"prompt_tokens": 90, "completion_tokens": 5}


@direct_only
@pytest.mark.parametrize(
    "usage_fields",
    [
        {"choices": [{"delta": {}, "usage": USAGE | {"cached_tokens": 64}}]},
        {"x_groq": {"usage": USAGE | {"prompt_cache_hit_tokens": 64}}},
        {"timings": {"prompt_n": 26, "cache_n": 64, "predicted_n": 5}},
        {"usage": {"input_tokens": 26, "cache_read_input_tokens": 64, "output_tokens": 5}},
    ],
)
async def test_usage_is_read_from_unusual_places_and_later_zeros_are_ignored(ask, usage_fields):
    zeros = event({}, "stop", usage=dict.fromkeys(USAGE, 0))
    async with server(
        streaming(event({"content": "Hi."}), event({}, **usage_fields), zeros)
    ) as url:
        cost = (await ask(url)).cost
    assert (cost.input_tokens, cost.cached_tokens, cost.output_tokens) == (90, 64, 5)


async def test_reasoning_is_read_from_the_alternative_field(ask):
    events = [event({"reasoning": "Hm"}), event({"reasoning": "m."}), HI + "\n\n"]
    async with server(streaming(*events)) as url:
        reply = await ask(url)
    assert (reply.text, list(reply.provider_fields.values())) == ("Hi.", ["Hmm."])


OVERFLOW = {"message": "the request exceeds the available context size", "n_ctx": 4096}


@pytest.mark.parametrize("before", ["", event({"content": "Hel"})])
async def test_a_context_overflow_in_mid_stream_is_recognised(ask, before):
    async with server(streaming(before, f"data: {json.dumps({'error': OVERFLOW})}\n\n")) as url:
        with pytest.raises(ModelCapabilityExceededError) as caught:
            await ask(url)
    assert caught.value.what == "window"


async def test_the_context_window_is_read_from_a_field_beside_the_error_message(ask):
    async def refuse(request):
        return web.json_response({"error": OVERFLOW}, status=400)

    async with server(refuse) as url:
        with pytest.raises(ModelCapabilityExceededError) as caught:
            await ask(url)
    assert caught.value.window == 4096


@direct_only
async def test_the_output_limit_parameter_is_renamed_once_when_a_server_asks(ask):
    def step(body):
        wrong = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        return Fault(400, wrong) if "max_tokens" in body else "Hi."

    with ScriptedModel([step]) as model:
        for _ in range(2):
            await ask(model.url, max_output_tokens=50)
    assert [body.get("max_completion_tokens") for body in model.requests] == [None, 50, 50]


def test_the_direct_driver_has_no_model_catalogue_and_loads_none():
    program = """if True:
        import asyncio, sys
        from handrail_agent.models.drivers import make_drivers
        from handrail_agent.models.endpoint import ModelEndpoint
        endpoint = ModelEndpoint("openai/gpt-4o", None, "direct")
        traits = asyncio.run(make_drivers()["direct"].describe(endpoint))
        print(traits.model_dump(exclude_none=True), "litellm" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "{} False\n"
