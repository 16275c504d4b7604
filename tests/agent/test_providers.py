"""Tests of the drivers against a strict fake server for each wire format."""

import base64
import json
from itertools import pairwise

import pytest

from handrail.testing import Fault, Reply, call
from handrail_agent.models.drivers import make_drivers
from handrail_agent.models.drivers.interface import (
    CompletionRequest,
    ModelCapabilityExceededError,
    ModelError,
)
from handrail_agent.models.endpoint import ModelEndpoint
from handrail_schemas.config.profiles import ModelTraits
from handrail_schemas.tools.specs import specs
from tests.support.providers import FakeAnthropicMessages, FakeChatCompletions, FakeOpenAIResponses

LS = call("terminal", command="ls -l /somewhere/far/away")
PNG = b"\x89PNG\r\n\x1a\n"
ROUTES = {
    "direct": ("direct", FakeChatCompletions),
    "chat": ("litellm", FakeChatCompletions),
    "messages": ("litellm", FakeAnthropicMessages),
    "responses": ("litellm", FakeOpenAIResponses),
}


def on_routes(*routes):
    return pytest.mark.parametrize("session", routes, indirect=True)


class DriverSession:
    """Sends requests through a driver, and feeds each reply back as the history does."""

    def __init__(self, driver, wire):
        self.name, self.Wire, self.driver = driver, wire, make_drivers()[driver]
        self.traits, self.streamed = ModelTraits(), []
        self.messages = [{"role": "system", "content": "Be brief. " * 500}]
        self.say("The task.")

    def say(self, content):
        self.messages.append({"role": "user", "content": content})

    async def ask(self, wire, **options):
        async def on_text(text):
            self.streamed.append(text)

        endpoint = ModelEndpoint(wire.model, wire.url, self.name, "made-up", traits=self.traits)
        options = {"tools": specs(), "max_output_tokens": 4000, "cache_key": "c"} | options
        before = json.dumps(self.messages)
        reply = await self.driver.complete(
            endpoint, CompletionRequest(self.messages, **options), on_text
        )
        assert json.dumps(self.messages) == before
        return reply

    async def step(self, wire, **options):
        reply = await self.ask(wire, **options)
        carried = json.loads(json.dumps(reply.provider_fields))
        message = carried | {"role": "assistant", "content": reply.text or None}
        self.messages.append(message)
        for each in reply.calls:
            function = {"name": each.name, "arguments": each.arguments}
            fields = {"id": each.id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(each.provider_fields | fields)
            result = {"role": "tool", "tool_call_id": each.id, "content": "A line.\n" * 80}
            self.messages.append(result)
        return reply

    def forget_reasoning(self):
        kept = ("role", "content", "tool_calls", "tool_call_id")
        self.messages = [{k: v for k, v in each.items() if k in kept} for each in self.messages]


@pytest.fixture(params=ROUTES)
async def session(request):
    session = DriverSession(*ROUTES[request.param])
    yield session
    await session.driver.close()


def picture(data=PNG):
    url = f"data:image/png;base64,{base64.b64encode(data).decode()}"
    return [{"type": "text", "text": "See."}, {"type": "image_url", "image_url": {"url": url}}]


@pytest.mark.parametrize("effort", [None, "high"])
async def test_reasoning_is_sent_back_unchanged_throughout_a_conversation(session, effort):
    session.traits = ModelTraits(reasoning_effort=effort)
    other = call("glob", pattern="日本語/*")
    script = [Reply("Looking.", [LS, other, call("glob")]), LS, "Done, and at length.", LS, "Bye."]
    with session.Wire(script, thinking=True) as wire:
        replies = [await session.step(wire) for _ in range(3)]
        session.say("More.")
        replies += [await session.step(wire) for _ in range(2)]
    assert (wire.refusals, wire.lost) == ([], set())
    assert [reply.text for reply in replies] == ["Looking.", "", script[2], "", "Bye."]
    assert "".join(session.streamed) == "Looking.Done, and at length.Bye."
    arguments = [json.loads(each.arguments) for each in replies[0].calls]
    assert arguments == [LS.arguments, other.arguments, {}]
    assert all("Let me think" in str(reply.provider_fields) for reply in replies)
    said = ["Be brief.", "The task.", "Looking.", "far/away", "A line.", "Done, and", "More."]
    places = [wire.texts(4).index(words) for words in said]
    assert places == sorted(places)


async def test_the_previous_request_is_read_from_the_cache_even_after_many_calls(session):
    session.traits = ModelTraits(reasoning_effort="low")
    with session.Wire([LS, [LS] * 30, LS, "Done.", "Bye."]) as wire:
        costs = [(await session.step(wire)).cost for _ in range(2)]
        session.say(picture())
        costs += [(await session.step(wire)).cost for _ in range(2)]
        session.say("More.")
        costs.append((await session.step(wire)).cost)
    reported = [(usage["input"], usage["read"], usage["output"]) for usage in wire.usages]
    assert [(c.input_tokens, c.cached_tokens, c.output_tokens) for c in costs] == reported
    for before, after in pairwise(costs):
        assert before.input_tokens - 128 < after.cached_tokens <= before.input_tokens


async def test_cache_marks_need_a_cache_key_and_compatible_servers_do_not_get_the_key(session):
    with session.Wire(["Hi."]) as wire:
        await session.ask(wire, cache_key=None)
        await session.ask(wire)
    assert "cache_control" not in str(wire.requests[0])
    assert ("cache_control" in str(wire.requests[1])) == (session.Wire is FakeAnthropicMessages)
    assert "prompt_cache_key" not in wire.requests[1]


async def test_the_output_limit_effort_and_temperature_are_sent(session):
    with session.Wire(["Hi."]) as wire:
        for session.traits in (ModelTraits(temperature=0), ModelTraits(reasoning_effort="high")):
            await session.ask(wire, max_output_tokens=9000)
    with_temperature, with_effort = wire.requests
    assert (
        with_temperature["temperature"],
        with_temperature.get("max_tokens") or with_temperature["max_output_tokens"],
    ) == (0, 9000)
    name, value = {
        FakeChatCompletions: ("reasoning_effort", "high"),
        FakeAnthropicMessages: ("thinking", {"type": "enabled", "budget_tokens": 4096}),
        FakeOpenAIResponses: ("reasoning", {"effort": "high"}),
    }[session.Wire]
    assert (with_effort[name], name in with_temperature, "temperature" in with_effort) == (
        value,
        False,
        False,
    )


@on_routes("messages")
@pytest.mark.parametrize(
    ("max_output_tokens", "budget"), [(None, 16_384), (4000, 2000), (1025, 1024), (1024, None)]
)
async def test_the_thinking_budget_stays_under_the_output_limit(session, max_output_tokens, budget):
    session.traits = ModelTraits(reasoning_effort="max", temperature=0.2)
    with session.Wire([LS, "Done."]) as wire:
        await session.step(wire)
        await session.step(wire, max_output_tokens=max_output_tokens)
    assert wire.requests[1].get("thinking", {}).get("budget_tokens") == budget


async def test_a_history_without_its_reasoning_is_accepted(session):
    session.traits = ModelTraits(reasoning_effort="high")
    with session.Wire([LS, LS, "Done.", "Bye."], thinking=True) as wire:
        await session.step(wire)
        session.forget_reasoning()
        await session.step(wire), await session.step(wire)
        session.say("More.")
        assert (await session.step(wire)).text == "Bye."
    assert (wire.refusals, 0 in wire.lost) == ([], True)
    if session.Wire is FakeAnthropicMessages:
        assert ["thinking" in body for body in wire.requests] == [True, False, False, True]


@on_routes("responses")
async def test_litellm_retries_without_encrypted_reasoning_that_the_server_refuses(session):
    with session.Wire([LS], thinking=True) as first, session.Wire([LS, "Done."]) as second:
        await session.step(first)
        assert (await session.step(second)).text == "Done."
    assert ["could not be verified" in each for each in second.refusals] == [True]


@on_routes("messages")
async def test_reasoning_from_another_account_is_an_unsupported_request(session):
    session.traits = ModelTraits(reasoning_effort="low")
    with session.Wire([LS]) as first, session.Wire([LS, "Done."]) as second:
        await session.step(first)
        with pytest.raises(ModelCapabilityExceededError) as caught:
            await session.step(second)
        session.forget_reasoning()
        assert (caught.value.what, (await session.step(second)).text) == ("reasoning", "Done.")


@on_routes("direct", "chat")
async def test_reasoning_for_a_server_that_takes_none_is_an_unsupported_request(session):
    with (
        FakeChatCompletions([LS], thinking=True) as first,
        FakeChatCompletions([LS, "Done."]) as second,
    ):
        await session.step(first)
        with pytest.raises(ModelCapabilityExceededError) as caught:
            await session.step(second)
    assert caught.value.what == "reasoning"


@pytest.mark.parametrize("window", [1024, 6000])
async def test_an_overflow_caused_by_the_prompt_or_the_output_limit_is_recognised(session, window):
    with (
        session.Wire(["Hi."], window=window) as wire,
        pytest.raises(ModelCapabilityExceededError) as caught,
    ):
        await session.ask(wire, max_output_tokens=5000)
    stated = None if session.Wire is FakeOpenAIResponses else window
    assert (caught.value.what, caught.value.window, len(wire.refusals)) == ("window", stated, 1)


@pytest.mark.parametrize(
    ("server", "data", "feature"),
    [({"tools": False}, PNG, "tools"), ({"images": False}, PNG, "images"), ({}, b"no", "images")],
)
async def test_tools_or_images_that_a_server_refuses_are_an_unsupported_request(
    session, server, data, feature
):
    session.say(picture(data))
    with (
        session.Wire(["Hi."], **server) as wire,
        pytest.raises(ModelCapabilityExceededError) as caught,
    ):
        await session.ask(wire)
    assert caught.value.what == feature


async def test_server_errors_and_truncated_streams_are_classified(session):
    limited = Fault(429, "Too many tokens per minute: the prompt is too long", retry_after=2)
    steps = [limited, Fault(529, "Overloaded"), Fault(413, "No"), Reply("word " * 40, cut=True)]
    steps += [Reply(calls=[LS], cut=True)]
    seen = []
    with session.Wire([lambda _: steps[len(seen)]]) as wire:
        for _ in steps:
            with pytest.raises(ModelError) as caught:
                await session.ask(wire)
            error = caught.value
            seen.append((getattr(error, "what", error.code), error.retry, error.retry_after))
    assert len(wire.requests) == len(steps)
    assert seen == [
        ("model_busy", True, 2),
        ("model_busy", True, None),
        ("window", False, None),
        *[("model_reply", True, None)] * 2,
    ]


async def test_side_requests_are_recognised_and_the_script_continues_after_a_summary(session):
    with session.Wire([LS, LS, "Two.", LS, "Four."], summary="So far.") as wire:
        await session.step(wire), await session.step(wire)
        summary = await session.ask(wire, purpose="summary", tools=[], cache_key=None)
        title = await session.ask(wire, purpose="title")
        del session.messages[2:4]
        assert (await session.step(wire)).text == "Two."
        session.say("More.")
        del session.messages[2:4]
        await session.step(wire)
        assert (await session.step(wire)).text == "Four."
    assert (summary.text, title.text) == ("So far.", "ok")
    assert (len(wire.asides), len(wire.requests)) == (2, 5)


async def test_the_operators_prices_take_precedence(session):
    session.traits = ModelTraits(input_price=10, output_price=100, cached_price=1)
    with session.Wire([LS, "Done."]) as wire:
        await session.step(wire)
        cost = (await session.step(wire)).cost
    used = wire.usages[1]
    fresh = used["input"] - used["read"] + used["written"] / 4
    assert used["read"] > 0
    assert cost.usd == pytest.approx((fresh * 10 + used["read"] + used["output"] * 100) / 1e6)


@on_routes("messages")
async def test_catalogue_prices_include_cache_reads_and_writes(session):
    with session.Wire([LS, "Done."]) as wire:
        await session.step(wire)
        cost = (await session.step(wire)).cost
    used = wire.usages[1]
    expected = used["written"] * 3.75 + used["read"] * 0.3 + used["output"] * 15
    assert cost.usd == pytest.approx(expected / 1e6)


async def test_an_unknown_model_is_unpriced_unless_its_prices_are_set_to_zero(session):
    session.traits = ModelTraits(reasoning_effort="low")
    with session.Wire(["Hi."]) as wire:
        wire.model = wire.model.rpartition("/")[0] + "/made-up"
        assert (await session.ask(wire)).cost.usd is None
        session.traits = ModelTraits(input_price=0, output_price=0)
        assert (await session.ask(wire)).cost.usd == 0
    assert wire.requests[0].keys() & {"thinking", "reasoning", "reasoning_effort"}


@on_routes("responses")
@pytest.mark.parametrize(
    ("model", "reasons"), [("openai/gpt-5-codex", True), ("openai/responses/gpt-4o", False)]
)
async def test_catalogue_models_on_the_responses_api_are_stateless_and_priced(
    session, model, reasons
):
    with session.Wire([LS, "Done."], thinking=reasons) as wire:
        wire.model = model
        await session.step(wire)
        assert (await session.step(wire)).cost.usd > 0
    assert (wire.lost, "include" in wire.requests[0]) == (set(), reasons)
    assert [tool.get("strict") for tool in wire.requests[0]["tools"]] == [False] * len(specs())
