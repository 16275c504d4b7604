"""Tests of the agent service with the other real services. Only the model is scripted."""

import asyncio
import itertools
import json
from contextlib import aclosing

import pytest
from pydantic_core import to_json

from handrail import __version__
from handrail.testing import Call, Fault, Reply
from handrail_core.conversations import ConversationStore
from handrail_schemas import limits
from handrail_schemas.events.frames import LiveProgressFrame
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import digest
from tests.support.bus import append_event, read_events, wait_until_idle
from tests.support.http import server, streaming
from tests.support.services import (
    BLOCKING_COMMAND,
    FINISH,
    in_sequence,
    payloads,
    run_services,
    scripted_conversation,
    sh,
    tool_results,
)
from tests.support.waiting import eventually


async def test_the_log_holds_what_a_replay_needs(log, workspace):
    script = [Reply("Two at once.", [sh("echo one"), sh("echo two; false")]), FINISH]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        state = await wait_until_idle(log, id)
    events = await read_events(log, id)
    assert tool_results(model) == ["one\n[exit code 0]", "two\n[exit code 1]"]
    [briefing] = payloads(events, "briefing")
    assert briefing["version"] == events[0].payload["version"] == __version__
    for request, reply in zip(model.requests, payloads(events, "action"), strict=True):
        assert request["messages"][0]["content"] == briefing["system_prompt"]
        assert request["tools"] == briefing["tools"]
        sent = to_json([model.name, request["messages"], request["tools"]])
        assert reply["request_digest"] == digest(sent)
    costs = [event.cost.input_tokens for event in events if event.kind == "action"]
    assert 0 < costs[0] < costs[1]
    assert (state.cost.input_tokens, state.result) == (sum(costs), "Done.")


async def test_each_request_is_a_prefix_of_the_next_across_a_change_of_worker(log, workspace):
    script = [sh("echo a"), sh(BLOCKING_COMMAND), sh("echo b"), FINISH]
    async with (
        run_services(log, "security", "runtime"),
        scripted_conversation(log, workspace, script) as (id, model),
    ):
        async with run_services(log, "agent"):
            await eventually((workspace / "begun").exists)
        await append_event(log, id, "user.message", text="also this")
        (workspace / "go").touch()
        async with run_services(log, "agent"):
            await wait_until_idle(log, id)
    sent = [request["messages"] for request in model.requests]
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(sent))
    assert sent[2][-1] == {"role": "user", "content": "also this"}


async def test_malformed_calls_run_nothing_and_get_a_short_error(log, workspace):
    bad = ['{"command": "touch marker', "null", "[]", "{}", '{"command": "touch marker\\u0000"}']
    script = [[*(Call("terminal", text) for text in bad), Call("teleport", "{}")], FINISH]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        assert (await wait_until_idle(log, id)).status == "finished"
    assert all(text.startswith("[Not run:") and len(text) < 200 for text in tool_results(model))
    assert len(payloads(await read_events(log, id), "started")) == 1
    assert list(workspace.iterdir()) == []


async def test_a_reply_too_large_for_one_bus_message_is_executed_in_full(log, workspace):
    text = "line\n" * 500_000
    create = Call("file_editor", {"command": "create", "path": "big", "file_text": text})
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [create, FINISH], context_window=10**7) as (id, _),
    ):
        assert (await wait_until_idle(log, id)).status == "finished"
    assert (workspace / "big").read_text() == text


async def test_transient_errors_are_retried(log, workspace):
    flaky = in_sequence(
        Fault(429, retry_after=0), Fault(500), Reply("word " * 50, cut=True), "", "Hello."
    )
    async with run_services(log), scripted_conversation(log, workspace, [flaky]) as (id, model):
        assert (await wait_until_idle(log, id)).result == "Hello."
    assert len(model.requests) == 5


@pytest.mark.parametrize(
    ("answer", "tries", "cause"),
    [
        (Fault(429), limits.MODEL_ATTEMPTS, "limiting requests"),
        (Fault(429, retry_after=86_400), 1, "limiting requests"),
        (Fault(401), 1, "needs a key"),
        ("", 3, "it was empty"),
    ],
)
async def test_running_out_of_retries_is_a_resumable_error(log, workspace, answer, tries, cause):
    script = [answer]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        state = await wait_until_idle(log, id)
        assert (state.status, len(model.requests)) == ("error", tries)
        assert cause in state.failure.message
        assert bool(state.cost.input_tokens) == (answer == "")
        script[0] = "Better now."
        await append_event(log, id, "user.resume")
        assert (await wait_until_idle(log, id)).result == "Better now."


async def test_a_retry_delay_is_shown_honoured_and_can_be_interrupted(log, workspace):
    def thinking():
        def awaited(coroutine):
            while hasattr(coroutine, "cr_code"):
                yield coroutine.cr_code.co_name
                coroutine = coroutine.cr_await

        return any("_think" in awaited(task.get_coro()) for task in asyncio.all_tasks())

    script = [in_sequence(Fault(429, retry_after=100), "Hello.")]
    async with scripted_conversation(log, workspace, script) as (id, model):
        async with aclosing(ConversationStore(log).watch(ConversationState(id))) as items:
            await anext(items)
            async with run_services(log):
                frame = await anext(
                    i async for i in items if isinstance(i, LiveProgressFrame) and i.type == "retry"
                )
                assert "again in 100.0 s" in frame.text
                assert thinking()
                await append_event(log, id, "user.interrupt")
                await eventually(lambda: not thinking())
        assert len(model.requests) == 1


async def test_the_step_limit_stops_a_run_and_a_resume_renews_it(log, workspace):
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [sh("true")] * 3 + [FINISH], max_steps=2) as (id, _),
    ):
        state = await wait_until_idle(log, id)
        assert (state.failure.code, state.steps) == ("step_limit", 2)
        await append_event(log, id, "user.resume")
        assert (await wait_until_idle(log, id)).status == "finished"


async def test_a_reply_cut_at_the_output_limit_is_not_a_finished_task(log, workspace):
    chunk = {"choices": [{"delta": {"content": "I will now"}, "finish_reason": "length"}]}
    async with (
        run_services(log),
        server(streaming(f"data: {json.dumps(chunk)}\n\n")) as url,
        scripted_conversation(log, workspace, [], base_url=url) as (id, _),
    ):
        assert "cut off at its output limit" in (await wait_until_idle(log, id)).failure.message
