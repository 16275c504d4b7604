"""What only LiteLLM does: other providers' wire formats, here on loopback."""

import json

import pytest

from handrail_agent.drivers.interface import ModelError, Request
from handrail_agent.drivers.litellm import LiteLLMDriver
from handrail_agent.endpoint import Endpoint
from handrail_agent.history import History
from handrail_agent.replies import to_payload
from handrail_schemas.specs import specs
from tests.support.http import server, streaming
from tests.support.story import Story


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

    async def ask(model, url, messages):
        endpoint = Endpoint(model, url and url.removesuffix("/v1"), "litellm", "key")
        return await driver.complete(endpoint, Request(messages, specs()), ignore)

    yield ask
    await driver.close()


async def two_turns(ask, model, events):
    """The first reply, and the body of the request that follows it."""
    story, seen = Story(), []
    history = History(story.state)
    story.listeners.append(history.see)
    story.add("user.created", workspace="/w"), story.add("user.message", text="task")
    async with server(streaming(*events, seen=seen)) as url:
        reply = await ask(model, url, history.messages())
        payload = to_payload(reply, [], turn=1, heard=1)
        story.add("agent.action", **payload.model_dump())
        for call in payload.calls:
            story.perform(call.action_id, output="ok")
        await ask(model, url, history.messages())
    return reply, seen[1][1]


async def test_anthropic_with_signed_thinking_and_parallel_calls(ask):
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


async def test_an_anthropic_stream_cut_half_way_is_no_reply(ask):
    with pytest.raises(ModelError) as caught:
        await two_turns(ask, "anthropic/claude-sonnet-4-5", ANTHROPIC[:-4])
    assert caught.value.retry


async def test_a_model_without_a_provider(ask):
    with pytest.raises(ModelError, match="provider/model") as caught:
        await ask("made-up", None, [{"role": "user", "content": "hi"}])
    assert not caught.value.retry
