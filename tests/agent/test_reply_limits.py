"""A reply that never ends, or is huge, costs a bounded time and memory with either driver."""

import asyncio
import json
import time
from itertools import repeat

import pytest
from aiohttp import web

from handrail import Cut
from handrail._launch import security_config
from handrail._settings import load
from handrail.testing import ScriptedModel
from handrail_agent.models.drivers import make_drivers
from handrail_agent.models.drivers.interface import CompletionRequest, ModelError, discard_text
from handrail_agent.models.drivers.reply_assembler import ModelReplyTooLongError, ReplyAssembler
from handrail_agent.models.endpoint import ModelEndpoint
from handrail_core.conversations import ConversationStore
from handrail_schemas import limits
from handrail_schemas.events.payloads import ModelReplyToolCallRecord, SettingsChange
from handrail_security import second_opinions
from tests.support.bus import wait_until_idle
from tests.support.http import server
from tests.support.services import FINISH, large_output_call, run_services, start_conversation

HELLO = [{"role": "user", "content": "hello"}]
DRIVERS = ["direct", "litellm"]


def chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "x", "object": "chat.completion.chunk", "created": 1, "choices": [choice]}


def event(delta, finish=None):
    return f"data: {json.dumps(chunk(delta, finish))}\n\n"


def sending(pieces, pause=0):
    async def handler(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for piece in pieces():
            await response.write(piece.encode())
            await asyncio.sleep(pause)
        return response

    return handler


def endless_stream(piece=": keep-alive\n\n"):
    return sending(lambda: repeat(piece), pause=0.05)


async def ask(name, url, **request):
    driver = make_drivers()[name]
    try:
        endpoint = ModelEndpoint("openai/x", url, name, "key")
        await driver.describe(endpoint)
        return await driver.complete(
            endpoint, CompletionRequest(HELLO, [], **request), discard_text
        )
    finally:
        await driver.close()


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize(
    ("purpose", "limit", "piece"),
    [
        ("step", "MODEL_REPLY_SECONDS", ": keep-alive\n\n"),
        ("summary", "MODEL_REPLY_SECONDS", event({"content": "a"})),
        ("title", "TITLE_SECONDS", event({"reasoning_content": "a"})),
    ],
    ids=["step", "summary", "title"],
)
async def test_a_reply_has_a_deadline(monkeypatch, driver, purpose, limit, piece):
    monkeypatch.setattr(limits, limit, 0.3)
    async with server(endless_stream(piece)) as url:
        with pytest.raises(ModelError, match=r"not complete after 0\.3 seconds") as raised:
            await ask(driver, url, purpose=purpose)
    assert not raised.value.retry


async def test_the_reviewers_reply_has_a_deadline(monkeypatch):
    monkeypatch.setattr(limits, "OPINION_SECONDS", 0.2)
    call = ModelReplyToolCallRecord(action_id="a", tool="terminal", arguments={"command": "ls"})
    async with server(endless_stream()) as url:
        settings = load(reviewer_model="openai/x", reviewer_base_url=url)
        async with security_config.advisers(settings) as advisers:
            assert "took too long" in str(await second_opinions.consult(advisers, call, "/"))


async def busy(_):
    return web.Response(status=429, headers={"Retry-After": "100"})


async def test_the_time_budget_ends_a_reply_and_a_wait_to_retry(log, workspace):
    async with (
        server(endless_stream()) as silent,
        server(endless_stream(event({"content": "a"}))) as slow,
        server(busy) as limited,
        run_services(log),
    ):
        ids = [
            await start_conversation(
                log, workspace, model="openai/x", base_url=url, max_seconds=2.0
            )
            for url in (silent, slow, limited)
        ]
        for id in ids:
            failure = (await wait_until_idle(log, id)).failure
            assert (failure.code, "--max-seconds" in failure.message) == ("budget", True)


async def test_the_time_budget_ends_a_summary(log, workspace, monkeypatch):
    script = [*(large_output_call(number, 9000) for number in range(30)), FINISH]
    asked = []

    async def never_done(request):
        asked.append(request.headers["X-Handrail-Purpose"])
        await ConversationStore(log).post(id, SettingsChange(max_seconds=0.001))
        return await endless_stream()(request)

    async def always_summarize(past):
        return Cut(summarized=past.old, summary=await past.summarize(past.old))

    async with server(never_done) as url:
        profiles = {"writer": {"model": "openai/x", "base_url": url}}
        monkeypatch.setenv("HANDRAIL_PROFILES", json.dumps(profiles))
        with ScriptedModel(script) as model:
            async with run_services(log, summary_model="writer", condenser=always_summarize):
                settings = {"model": model.name, "base_url": model.url, "context_window": 6000}
                id = await start_conversation(log, workspace, **settings)
                state = await wait_until_idle(log, id)
    assert (asked, state.failure.code) == (["summary"], "budget")


def call_piece(**function):
    return {"tool_calls": [{"index": 0, "id": "c", "function": function}]}


FIELDS = {
    "content": lambda text: {"content": text},
    "reasoning_content": lambda text: {"reasoning_content": text},
    "reasoning": lambda text: {"reasoning": text},
    "reasoning_details": lambda text: {
        "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text}]
    },
    "reasoning_items": lambda text: {"reasoning_items": [{"summary": text}]},
    "thinking_blocks": lambda text: {"thinking_blocks": [{"type": "thinking", "thinking": text}]},
    "arguments": lambda text: call_piece(arguments=text),
    "arguments with the name each time": lambda text: call_piece(name="t", arguments=text + "}"),
    "calls": lambda text: {"tool_calls": [{"function": {"name": "t", "arguments": text}}] * 2},
}


@pytest.mark.parametrize("field", FIELDS)
def test_every_streamed_field_is_assembled_in_linear_time_and_limited_in_size(field):
    """If each piece copied the text so far, this test would copy 128 GiB and take minutes."""
    assembler, piece, began = ReplyAssembler(), chunk(FIELDS[field]("x" * 256)), time.process_time()
    assembler.add(chunk(call_piece(name="t", arguments='{"a": "')))
    with pytest.raises(ModelReplyTooLongError):
        list(map(assembler.add, repeat(piece, 16_000_000 // 256)))
    assert assembler.size < limits.MODEL_REPLY_BYTES + 1000
    assert time.process_time() - began < 3


def test_a_brace_in_a_string_does_not_end_a_call():
    assembler = ReplyAssembler()
    for piece in ['{"a": "\\', '"}', '"}', '{"b": 1}']:
        assembler.add(chunk({"tool_calls": [{"function": {"name": "t", "arguments": piece}}]}))
    assert [call.arguments for call in assembler.reply().calls] == ['{"a": "\\"}"}', '{"b": 1}']


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize(
    "pieces",
    [
        lambda: repeat(event({"reasoning_content": "x" * 32_000}), 500),
        lambda: ["data: ", *repeat("x" * limits.MIB, 17)],
    ],
    ids=["reasoning", "one line"],
)
async def test_a_huge_reply_is_abandoned(driver, pieces):
    async with server(sending(pieces)) as url:
        with pytest.raises(ModelError, match="too long") as raised:
            await ask(driver, url)
    assert not raised.value.retry


@pytest.mark.parametrize("driver", DRIVERS)
async def test_a_long_reply_within_the_limit_is_not_truncated(driver):
    words = [f"{number:05} " * 1000 for number in range(200)]
    usage = {"prompt_tokens": 7, "completion_tokens": 300_000, "total_tokens": 300_007}
    pieces = [event({field: word}) for field in ("reasoning_content", "content") for word in words]
    pieces += [event({}, "stop"), f"data: {json.dumps(chunk({}) | {'usage': usage})}\n\n"]
    async with server(sending(lambda: [*pieces, "data: [DONE]\n\n"])) as url:
        reply = await ask(driver, url)
    assert reply.text == reply.provider_fields["reasoning_content"] == "".join(words)
    assert (reply.cost.input_tokens, reply.cost.output_tokens) == (7, 300_000)
