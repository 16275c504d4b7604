"""Common mistakes of models and their servers, tested through all services in each wire format."""

import json
import time
from contextlib import ExitStack
from itertools import pairwise

import pytest

from handrail.testing import Call, Fault, Reply, call
from handrail_core.conversations import ConversationStore
from handrail_schemas import limits
from handrail_schemas.events.payloads import MessageImageBlobReference, UserMessagePayload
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

ROUTES = {
    "direct": ("direct", FakeChatCompletions),
    "chat": ("litellm", FakeChatCompletions),
    "messages": ("litellm", FakeAnthropicMessages),
    "responses": ("litellm", FakeOpenAIResponses),
}


class Run:
    def __init__(self, log, workspace, route, exits):
        self.log, self._workspace, self._exits = log, workspace, exits
        self._driver, self._Wire = ROUTES[route]

    def serve(self, script, **options):
        self.wire = self._exits.enter_context(self._Wire(script, **options))
        return self.wire

    def services(self, *names):
        model = {"model": self.wire.model, "base_url": self.wire.url, "model_api_key": "made-up"}
        return run_services(self.log, *names, **model, model_driver=self._driver)

    async def start(self, **settings):
        self.id = await start_conversation(self.log, self._workspace, **settings)

    async def run_until_idle(self, **settings):
        async with self.services():
            await self.start(**settings)
            return await self.wait_until_idle()

    async def add(self, name, /, **payload):
        await append_event(self.log, self.id, name, **payload)

    async def wait_until_idle(self):
        return await wait_until_idle(self.log, self.id)

    async def finished(self):
        state = await self.wait_until_idle()
        assert state.status == "finished", state.failure
        return state

    async def payloads(self, kind):
        return payloads(await read_events(self.log, self.id), kind)


@pytest.fixture(params=ROUTES)
def run(request, log, workspace):
    with ExitStack() as exits:
        yield Run(log, workspace, request.param, exits)


async def test_malformed_calls_run_nothing_and_later_requests_are_valid(run, workspace):
    bad = ['{"command": "touch marker', "null", "[]", "{}"]
    steps = [*(Call("terminal", text) for text in bad), Call("tele.port", "{}")]
    wire = run.serve([steps, FINISH])
    await run.run_until_idle()
    await run.finished()
    assert (wire.refusals, wire.texts(-1).count("[Not run:")) == ([], len(steps))
    assert list(workspace.iterdir()) == []


async def test_mistakes_in_names_and_arguments_are_repaired_before_the_verdict(run, workspace):
    steps = [
        Call("functions.execute_bash", '{"cmd": "touch one",}'),
        Call("str_replace_editor", '{"command": "create", "file_path": "two", "content": "2"}'),
    ]
    run.serve([steps, FINISH])
    await run.run_until_idle()
    assert sorted(path.name for path in workspace.iterdir()) == ["one", "two"]
    assert (await run.payloads("action"))[0]["calls"][0]["arguments"] == {"command": "touch one"}


async def test_an_interrupt_and_messages_during_the_first_of_two_calls_keep_the_history_valid(
    run, workspace
):
    wire = run.serve([[sh(BLOCKING_COMMAND), sh("touch second")], FINISH])
    async with run.services():
        await run.start()
        await eventually((workspace / "begun").exists)
        await run.add("user.message", text="Wait.")
        await run.add("user.interrupt")
        await run.wait_until_idle()
        await run.add("user.message", text="Go on.")
        await run.finished()
    prompt = wire.texts(-1)
    # The message alone already cancels the second call, which would change a file.
    assert prompt.index("Not run: the user wrote") < prompt.index("Wait.") < prompt.index("Go on.")
    assert (wire.refusals, (workspace / "second").exists()) == ([], False)


async def test_reasoning_and_the_cache_survive_a_change_of_worker(run, workspace):
    script = [
        *map(large_output_call, range(4)),
        sh(BLOCKING_COMMAND),
        *map(large_output_call, range(4, 8)),
        FINISH,
    ]
    wire = run.serve(script, thinking=True)
    async with run.services("security", "runtime"):
        async with run.services("agent"):
            await run.start(reasoning_effort="low")
            await eventually((workspace / "begun").exists)
        await run.add("user.message", text="Steer left.")
        (workspace / "go").touch()
        async with run.services("agent"):
            state = await run.finished()
    assert (wire.refusals, wire.lost, len(wire.requests)) == ([], set(), 10)
    assert all(wire.texts(n + 1).startswith(wire.texts(n)) for n in range(9))
    assert all(after["read"] > before["input"] - 128 for before, after in pairwise(wire.usages))
    assert state.cost.cached_tokens == sum(usage["read"] for usage in wire.usages)
    assert wire.texts(5).endswith("Steer left.")


async def test_empty_replies_end_the_run_and_nudges_are_not_attributed_to_the_user(run):
    wire = run.serve([Reply("")])
    state = await run.run_until_idle()
    assert (state.status, len(wire.requests)) == ("error", limits.EMPTY_REPLIES)
    assert "it was empty" in state.failure.message
    events = await read_events(run.log, run.id)
    assert [e.payload["text"] for e in events if e.kind == "message"] == ["task"]
    assert {e.actor for e in events if e.kind == "nudge"} == {"agent"}


async def test_an_output_limit_as_large_as_the_window_is_clamped(run):
    wire = run.serve([*map(large_output_call, range(30)), FINISH], window=8000, thinking=True)
    await run.run_until_idle(context_window=8000, max_output_tokens=8000)
    await run.finished()
    cuts = await run.payloads("condensation")
    assert (wire.refusals, wire.lost, bool(cuts)) == ([], set(), True)
    assert all(cut["tokens_after"] < cut["tokens_before"] for cut in cuts)


async def test_an_unconfigured_context_window_is_learned_from_an_overflow(run):
    wire = run.serve([*(large_output_call(n, 4000) for n in range(16)), FINISH], window=14_000)
    await run.run_until_idle(max_output_tokens=1000)
    await run.finished()
    assert 1 <= len(wire.refusals) == len(await run.payloads("adaptation")) <= 2


async def test_the_users_rule_and_the_new_task_survive_useless_summaries(run, workspace):
    rule, second = "Never edit the folder vendor/.", "Task B: now sort the imports, “exactly”."
    (workspace / "AGENTS.md").write_text(rule)
    work = [Reply("I look further. " * 90, [large_output_call(n, 600)]) for n in range(32)]
    wire = run.serve([large_output_call(99), FINISH, *work, FINISH], window=8000, summary="ok")
    async with run.services():
        await run.start(task="Task A.", guidance=True, context_window=8000, max_output_tokens=900)
        await run.finished()
        await run.add("user.message", text=second)
        await run.finished()
    assert (wire.refusals, len(wire.asides) >= 2) == ([], True)
    assert all(rule in (prompt := wire.texts(n)) and second in prompt for n in range(2, 35))


async def test_a_retry_delay_is_honoured_and_a_truncated_stream_is_retried(run):
    request_times = []
    cut = Reply("word " * 50, [sh("touch never")], cut=True)
    answers = in_sequence(*[Fault(429, retry_after=0.3)] * 2, cut, "Hello.")
    run.serve([lambda request: request_times.append(time.monotonic()) or answers(request)])
    assert (await run.run_until_idle()).result == "Hello."
    assert (len(request_times), request_times[2] - request_times[0] >= 0.6) == (4, True)
    assert await run.payloads("action") == []


async def test_endless_rate_limits_end_in_a_resumable_error(run):
    wire = run.serve([in_sequence(*[Fault(429)] * limits.MODEL_ATTEMPTS, "Hello.")])
    async with run.services():
        await run.start()
        assert "limiting requests" in (await run.wait_until_idle()).failure.message
        assert len(wire.requests) == limits.MODEL_ATTEMPTS
        await run.add("user.resume")
        await run.finished()


async def test_calls_written_as_text_get_a_verdict_like_native_calls(run, workspace):
    def written(command):
        return json.dumps({"name": "terminal", "arguments": {"command": command}})

    script = [
        f"<think>Hm, {written('touch no')}</think>{written('touch a')}",
        f"Like so:\n```json\n{written('touch b')}\n```",
        f"<tool_call>[{written('touch c')}, {written('touch d')}]</tool_call>",
        f"<tool_call>{written('git push --force')}</tool_call>",
    ]
    wire = run.serve(script, tools=False)
    state = await run.run_until_idle(tool_calls="text")
    assert sorted(path.name for path in workspace.iterdir()) == ["a", "b", "c", "d"]
    assert (state.status, wire.refusals) == ("waiting_for_confirmation", [])


async def test_a_loop_gets_a_warning_then_stops_and_a_message_resumes_the_run(run):
    loop = [Reply(f"Thought number {n}.", [sh("cat missing")]) for n in range(8)]
    wire = run.serve([*loop, FINISH])
    async with run.services():
        await run.start()
        state = await run.wait_until_idle()
        assert (state.status, state.steps) == ("stuck", 7)
        assert ["same call several times" in wire.texts(n) for n in (3, 4)] == [False, True]
        await run.add("user.message", text="Try another way.")
        await run.finished()


async def test_skills_in_common_file_formats_reach_the_model(run, workspace):
    skills = workspace / ".agents/skills"
    skills.mkdir(parents=True)
    tidy = "---\ndescription: Use when: imports are messy\n---\nRun isort twice.\n"
    (skills / "tidy.md").write_bytes(tidy.replace("\n", "\r\n").encode("utf-8-sig"))
    (skills / "broken.md").write_text("---\nname: broken\ndescription: never closed\n")
    wire = run.serve([call("skill", skill="Tidy"), FINISH])
    await run.run_until_idle(guidance=True)
    assert "tidy: Use when: imports are messy" in wire.texts(0)
    assert ["Run isort twice." in wire.texts(n) for n in (0, 1)] == [False, True]
    [warning] = (await run.payloads("guidance"))[0]["warnings"]
    assert "broken.md, line 1" in warning


@pytest.mark.parametrize("accepts_images", [True, False])
async def test_images_reach_a_model_that_accepts_them_and_are_left_out_otherwise(
    run, workspace, accepts_images
):
    (workspace / "plot.png").write_bytes(PNG)
    look = call("file_editor", command="view", path="plot.png")
    wire = run.serve(["Show me.", [look, sh("true")], FINISH], images=accepts_images)
    async with run.services():
        await run.start()
        await run.wait_until_idle()
        image = MessageImageBlobReference(blob=await run.log.blobs.put(PNG), media_type="image/png")
        await ConversationStore(run.log).post(
            run.id, UserMessagePayload(text="Here.", images=[image])
        )
        await run.finished()
    shown = [piece is None for piece in wire.pieces(wire.requests[-1])]
    assert (sum(shown), len(wire.refusals)) == ((2, 0) if accepts_images else (0, 1))
    assert wire.texts(-1).count("An image is left out") == (0 if accepts_images else 2)
