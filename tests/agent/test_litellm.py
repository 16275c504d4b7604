"""Tests of the LiteLLM driver with other providers' wire formats, served on loopback."""

import json

import pytest
from aiohttp import web

from handrail_agent.models.drivers.interface import (
    CompletionRequest,
    ModelCapabilityExceededError,
    ModelError,
)
from handrail_agent.models.drivers.litellm import LiteLLMDriver
from handrail_agent.models.drivers.options import options
from handrail_agent.models.endpoint import ModelEndpoint
from handrail_schemas.config.profiles import ModelTraits
from handrail_schemas.tools.specs import specs
from tests.support.http import server, streaming


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


OPENING = {"id": "m", "type": "message", "role": "assistant", "model": "x", "content": []}
MESSAGES = [
    {
        "type": "message_start",
        "message": OPENING | {"usage": {"input_tokens": 1000, "output_tokens": 1}},
    },
    *block(
        0,
        {"type": "thinking", "thinking": ""},
        {"type": "thinking_delta", "thinking": "Let me "},
        {"type": "thinking_delta", "thinking": "look."},
        {"type": "signature_delta", "signature": "signed"},
    ),
    *block(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": "Looking."}),
    *(
        event
        for n in (2, 3)
        for event in block(
            n,
            {"type": "tool_use", "id": f"toolu_{n}", "name": "terminal", "input": {}},
            {"type": "input_json_delta", "partial_json": '{"command": '},
            {"type": "input_json_delta", "partial_json": f'"echo {n}"}}'},
        )
    ),
    {
        "type": "message_delta",
        "delta": {"stop_reason": "tool_use"},
        "usage": {"output_tokens": 100},
    },
    {"type": "message_stop"},
]
ANTHROPIC = [f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in MESSAGES]


@pytest.fixture
async def ask():
    driver = LiteLLMDriver()

    async def ignore(_):
        pass

    async def ask(model, url, messages, effort=None, **more):
        traits = ModelTraits(reasoning_effort=effort)
        endpoint = ModelEndpoint(
            model, url and url.removesuffix("/v1"), "litellm", "key", traits=traits
        )
        return await driver.complete(endpoint, CompletionRequest(messages, specs(), **more), ignore)

    yield ask
    await driver.close()


async def two_turns(ask, model, events):
    """Return the first reply, and the body of the request that follows it."""
    messages, seen = [{"role": "user", "content": "task"}], []
    async with server(streaming(*events, seen=seen)) as url:
        reply = await ask(model, url, messages)
        messages.append(
            reply.provider_fields | {"role": "assistant", "content": reply.text or None}
        )
        for call in reply.calls:
            function = {"name": call.name, "arguments": call.arguments}
            fields = {"id": call.id, "type": "function", "function": function}
            messages[1].setdefault("tool_calls", []).append(call.provider_fields | fields)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": "ok"})
        await ask(model, url, messages)
    return reply, seen[1][1]


async def test_anthropic_gets_its_signed_thinking_and_parallel_calls_back(ask):
    reply, body = await two_turns(ask, "anthropic/claude-sonnet-4-5", ANTHROPIC)
    assert (reply.cost.input_tokens, reply.cost.output_tokens) == (1000, 100)
    assert reply.cost.usd == pytest.approx(0.0045)
    _, assistant, results = body["messages"]
    assert assistant["content"] == [
        {"type": "thinking", "thinking": "Let me look.", "signature": "signed"},
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "toolu_2", "name": "terminal", "input": {"command": "echo 2"}},
        {"type": "tool_use", "id": "toolu_3", "name": "terminal", "input": {"command": "echo 3"}},
    ]
    assert [each["tool_use_id"] for each in results["content"]] == ["toolu_2", "toolu_3"]


async def test_gemini_gets_its_signature_back(ask):
    part = {
        "functionCall": {"name": "terminal", "args": {"command": "ls"}},
        "thoughtSignature": "c2ln",
    }
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 9, "candidatesTokenCount": 3, "totalTokenCount": 12}
    event = f"data: {json.dumps({'candidates': [candidate], 'usageMetadata': usage})}\n\n"
    reply, body = await two_turns(ask, "gemini/gemini-2.5-pro", [event])
    assert [(call.name, json.loads(call.arguments)) for call in reply.calls] == [
        ("terminal", {"command": "ls"})
    ]
    assert body["contents"][1]["parts"][0]["thoughtSignature"] == "c2ln"


async def test_a_truncated_anthropic_stream_is_not_a_reply(ask):
    with pytest.raises(ModelError) as caught:
        await two_turns(ask, "anthropic/claude-sonnet-4-5", ANTHROPIC[:-4])
    assert caught.value.retry


async def test_a_model_name_without_a_provider_is_refused(ask):
    with pytest.raises(ModelError, match="provider/model") as caught:
        await ask("made-up", None, [{"role": "user", "content": "hi"}])
    assert not caught.value.retry


CALL = {"id": "a", "type": "function", "function": {"name": "glob", "arguments": "{}"}}
STEP = [
    {"role": "system", "content": "rules"},
    {"role": "user", "content": "task"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "a", "content": "ok"},
]


async def request_body(ask, model, messages, **more):
    seen = []

    async def refuse(request):
        seen.append(await request.json())
        return web.json_response({"error": {"message": "No."}}, status=400)

    async with server(refuse) as url:
        with pytest.raises(ModelError):
            await ask(model, url, messages, **more)
    return seen[0]


@pytest.mark.parametrize(
    ("model", "cache_marker", "count"),
    [
        ("bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", "cachePoint", 3),
        ("openrouter/anthropic/claude-sonnet-4.5", "cache_control", 3),
        ("openrouter/openai/gpt-4o", "cache_control", 0),
        ("hosted_vllm/claude-distilled", "cache_control", 0),
    ],
)
async def test_cache_markers_are_sent_only_for_claude_on_bedrock_or_openrouter(
    ask, model, cache_marker, count, monkeypatch
):
    monkeypatch.setenv("AWS_REGION_NAME", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    assert (
        json.dumps(await request_body(ask, model, STEP, cache_key="c")).count(cache_marker) == count
    )


async def test_a_model_with_adaptive_thinking_keeps_thinking_after_a_switch(ask):
    body = await request_body(
        ask, "anthropic/claude-opus-4-6", STEP, effort="high", max_output_tokens=900
    )
    assert (body["thinking"]["type"], body["max_tokens"]) == ("adaptive", 900)


@pytest.mark.parametrize(
    ("model", "url", "is_openai"),
    [
        ("openai/gpt-5", None, True),
        ("openai/gpt-5", "https://api.openai.com/v1", True),
        ("openai/gpt-5", "https://api.openai.com.example/v1", False),
        ("groq/llama", None, False),
    ],
)
def test_only_openai_itself_is_given_the_cache_key(model, url, is_openai):
    given = options(ModelEndpoint(model, url, "litellm"), CompletionRequest([], [], 50, "c"))
    openai_options = {"max_completion_tokens": 50, "prompt_cache_key": "c"}
    assert given == (openai_options if is_openai else {"max_tokens": 50})


async def test_listed_models_get_the_catalogues_traits_and_unknown_models_get_none():
    async def describe(model):
        return await LiteLLMDriver().describe(ModelEndpoint(model, None, "litellm"))

    assert await describe("openai/gpt-4o") == ModelTraits(
        context_window=128_000,
        max_output_tokens=16_384,
        images=True,
        tool_calls="native",
        input_price=2.5,
        output_price=10,
        cached_price=1.25,
    )
    gpt5 = await describe("openai/responses/gpt-5")
    assert gpt5.context_window - min(gpt5.max_output_tokens, gpt5.context_window / 4) <= 272_000
    bedrock = await describe("bedrock/converse/us.anthropic.claude-sonnet-4-5-20250929-v1:0")
    assert bedrock.context_window >= 200_000
    for unknown in ("openai/made-up", "anthropic/claude-made-up", "ollama/llama3", "groq/gpt-4o"):
        assert await describe(unknown) == ModelTraits()


TOO_LONG = {"code": "context_length_exceeded", "message": "Your input exceeds the context window."}
RESPONSE = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-5", "output": []}


@pytest.mark.parametrize(
    "failure",
    [
        {"type": "error", "error": TOO_LONG | {"type": "invalid_request_error", "param": "input"}},
        {"type": "response.failed", "response": RESPONSE | {"status": "failed", "error": TOO_LONG}},
    ],
)
async def test_an_overflow_in_a_responses_api_stream_is_recognised(ask, failure):
    events = [{"type": "response.created", "response": RESPONSE}, failure]
    frames = [f"data: {json.dumps(e | {'sequence_number': n})}\n\n" for n, e in enumerate(events)]
    async with server(streaming(*frames)) as url:
        with pytest.raises(ModelCapabilityExceededError) as caught:
            await ask("openai/responses/gpt-5", url, STEP)
    assert caught.value.what == "window"
