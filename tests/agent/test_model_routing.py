"""Tests of profiles, fallbacks, routers and switching models."""

import json
from contextlib import ExitStack

import pytest

from handrail.testing import Fault, ScriptedModel, call
from handrail_agent import replay
from handrail_agent.prompt import text_tools
from tests.support.bus import append_event, read_events, wait_until_idle
from tests.support.images import PNG
from tests.support.providers import FakeAnthropicMessages, FakeChatCompletions, FakeOpenAIResponses
from tests.support.services import (
    BLOCKING_COMMAND,
    FINISH,
    in_sequence,
    large_output_call,
    payloads,
    run_services,
    sh,
    start_conversation,
)
from tests.support.waiting import eventually

THREE_STEPS = [sh("echo 1"), sh("echo 2"), FINISH]


@pytest.fixture
def profile(monkeypatch):
    """A function that starts a fake model server and adds a profile for it to the settings."""
    profiles = {}

    def add_one(name, server, **fields):
        exits.enter_context(server)
        model = getattr(server, "model", f"openai/{name}")
        profiles[name] = {"model": model, "base_url": server.url, "api_key": f"key-{name}"} | fields
        monkeypatch.setenv("HANDRAIL_PROFILES", json.dumps(profiles))
        return server

    with ExitStack() as exits:
        yield add_one


async def models_that_replied(log, id):
    assert (state := await wait_until_idle(log, id)).status == "finished", state.failure
    return [
        reply["model"].rpartition("/")[2]
        for reply in payloads(await read_events(log, id), "action")
    ]


@pytest.mark.parametrize(("fault", "tries"), [(Fault(503), 2), (Fault(401), 1)])
async def test_a_fallback_takes_over_with_its_own_key(log, workspace, profile, fault, tries):
    main = profile("main", ScriptedModel([fault] * 3, api_key="key-main"), fallbacks=["spare"])
    profile("spare", ScriptedModel(THREE_STEPS, api_key="key-spare"))
    async with run_services(log):
        id = await start_conversation(log, workspace, model="Main")
        assert await models_that_replied(log, id) == ["spare"] * 3
    assert len(main.requests) == tries
    assert "key-" not in str(await read_events(log, id))


async def test_a_fallback_may_differ_only_in_its_key(log, workspace, profile):
    server = profile("main", ScriptedModel(THREE_STEPS, api_key="key-spare"))
    profile("spare", ScriptedModel([]), model="openai/main", base_url=server.url)
    async with run_services(log):
        alone = await wait_until_idle(log, await start_conversation(log, workspace, model="main"))
        assert alone.failure.message.endswith("Check the key of the profile main.")
        id = await start_conversation(log, workspace, model="main", fallbacks=["spare"])
        assert await models_that_replied(log, id) == ["main"] * 3


async def test_a_limit_learned_from_one_server_is_not_applied_to_another(log, workspace, profile):
    script = [*map(large_output_call, range(14)), FINISH]
    profile("main", FakeChatCompletions(script, window=6000), when_long="long", prompt="full")
    profile("long", FakeChatCompletions(script))
    async with run_services(log):
        id = await start_conversation(log, workspace, model="main")
        assert await models_that_replied(log, id) == ["wire"] * 15
    events = await read_events(log, id)
    assert [len(payloads(events, kind)) for kind in ("adaptation", "condensation")] == [1, 0]


async def test_replay_rebuilds_requests_after_a_model_refused_earlier_reasoning(
    log, workspace, profile
):
    refusing = in_sequence(Fault(400, "Corrupted thought signature."), sh("echo 2"))
    profile("local", ScriptedModel([sh("echo 1"), refusing, FINISH]))
    async with run_services(log):
        id = await start_conversation(log, workspace, model="local")
        assert await models_that_replied(log, id) == ["local"] * 3
    events = await read_events(log, id)
    assert [each["no_reasoning_until"] for each in payloads(events, "adaptation")] == [1]
    assert [each.matches for each in replay.requests([events])] == [True] * 3


async def test_when_all_models_fail_the_last_error_is_reported(log, workspace, profile):
    profile("main", ScriptedModel([Fault(503)]))
    profile("spare", ScriptedModel([Fault(401)]))
    async with run_services(log):
        id = await start_conversation(log, workspace, model="main", fallbacks=["spare", "main"])
        assert "refused the key" in (await wait_until_idle(log, id)).failure.message


async def test_images_and_long_requests_go_to_other_models(log, workspace, profile):
    (workspace / "a.png").write_bytes(PNG)
    script = [
        sh("true"),
        large_output_call(1, 28_000),
        call("file_editor", command="view", path="a.png"),
        FINISH,
    ]
    routes = {"with_images": "eyes", "when_long": "long", "long_tokens": 8000, "images": False}
    profile("main", ScriptedModel(script), **routes)
    profile("long", ScriptedModel(script))
    vision_model = profile("eyes", ScriptedModel(script))
    async with run_services(log):
        id = await start_conversation(log, workspace, model="main")
        assert await models_that_replied(log, id) == ["main", "main", "long", "eyes"]
    assert "data:image/png;base64," in str(vision_model.requests)


async def test_a_custom_router_is_used(log, workspace, profile):
    async def router(request):
        return "other" if "1\n[exit code 0]" in request.messages[-1]["content"] else None

    for name in ("main", "other"):
        profile(name, ScriptedModel(THREE_STEPS))
    async with run_services(log, router=router):
        id = await start_conversation(log, workspace, model="main")
        assert await models_that_replied(log, id) == ["main", "other", "main"]


@pytest.mark.parametrize(("router", "cause"), [(lambda _: 7, "must give"), (len, "TypeError")])
async def test_a_broken_router_is_reported(log, workspace, profile, router, cause):
    profile("main", ScriptedModel(THREE_STEPS))
    async with run_services(log, router=router):
        message = (
            await wait_until_idle(log, await start_conversation(log, workspace, model="main"))
        ).failure.message
    assert (message.startswith("The router"), cause in message) == (True, True)


@pytest.mark.parametrize(
    ("First", "Second"),
    [
        (FakeAnthropicMessages, FakeOpenAIResponses),
        (FakeOpenAIResponses, FakeChatCompletions),
        (FakeChatCompletions, FakeAnthropicMessages),
    ],
)
async def test_a_conversation_with_reasoning_can_switch_providers(
    log, workspace, profile, First, Second
):
    script = [sh("echo 1"), sh(BLOCKING_COMMAND), sh("echo 2"), FINISH]
    first = profile("first", First(script, thinking=True), reasoning_effort="low")
    second = profile("second", Second(script, thinking=Second is not FakeChatCompletions))
    async with run_services(log):
        id = await start_conversation(log, workspace, model="first")
        await eventually((workspace / "begun").exists)
        await append_event(log, id, "user.settings", model="second")
        (workspace / "go").touch()
        await models_that_replied(log, id)
    assert [(len(wire.requests), wire.refusals) for wire in (first, second)] == [(2, [])] * 2


async def test_a_model_that_refuses_tools_is_given_them_as_text(log, workspace, profile):
    touch = '<tool_call>{"name": "terminal", "arguments": {"command": "touch a"}}</tool_call>'
    wire = profile("main", FakeChatCompletions([touch, "Done."], tools=False))
    async with run_services(log):
        assert await models_that_replied(
            log, await start_conversation(log, workspace, model="main")
        ) == ["wire"]
    assert ((workspace / "a").exists(), len(wire.refusals)) == (True, 1)


async def test_a_small_window_gets_a_compact_prompt(log, workspace, profile):
    small = profile("small", FakeChatCompletions([FINISH]), context_window=4096)
    large = profile("large", FakeChatCompletions([FINISH]))
    async with run_services(log):
        for name in ("small", "large"):
            await models_that_replied(log, await start_conversation(log, workspace, model=name))
    assert small.usages[0]["input"] < 500 < 1500 < large.usages[0]["input"]


async def test_a_small_model_is_reminded_to_finish_only_after_a_success(log, workspace, profile):
    replies = [text_tools.write_calls([("terminal", {"command": c})]) for c in ("false", "true")]
    small = ScriptedModel([*replies, "Done."])
    profile("small", small, context_window=4096, tool_calls="text")
    async with run_services(log):
        await wait_until_idle(log, await start_conversation(log, workspace, model="small"))
    last_messages = [request["messages"][-1]["content"] for request in small.requests[1:]]
    assert ["call finish" in each for each in last_messages] == [False, True]


async def test_a_long_task_gets_a_title_from_the_summary_model(log, workspace, profile):
    main = profile("main", ScriptedModel([sh(BLOCKING_COMMAND), FINISH]))
    profile("cheap", ScriptedModel([], aside='"Tidy the imports."\nI hope that helps!'))
    async with run_services(log, summary_model="cheap"):
        id = await start_conversation(log, workspace, "Please tidy. " * 20, model="main")
        await eventually(lambda: titles(log, id))
        (workspace / "go").touch()
        assert ((await wait_until_idle(log, id)).title, main.asides) == ("Tidy the imports", [])


async def titles(log, id):
    return payloads(await read_events(log, id), "title")
