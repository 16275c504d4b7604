"""Tests of the condenser, which fits long runs into small context windows."""

import itertools

import pytest

from handrail import Cut
from handrail.testing import Fault, Reply, ScriptedModel, call
from handrail.testing._strict import history_problem
from tests.support.bus import append_event, read_events, wait_for_state, wait_until_idle
from tests.support.folders import write
from tests.support.log_builder import LogBuilder
from tests.support.prompts import LiveHistory
from tests.support.providers import FakeChatCompletions
from tests.support.services import (
    FINISH,
    in_sequence,
    large_output_call,
    payloads,
    run_services,
    scripted_conversation,
    start_conversation,
    tool_results,
)

SMALL = {"context_window": 8000}


def wordy_step(number):
    """Return a step with long text, so that dropping its output saves little."""
    return Reply(f"Musing {number}. " * 100, [large_output_call(number, 300)])


@pytest.mark.parametrize("text", [False, True])
def test_condensing_never_separates_a_reply_from_its_results(text):
    for summarized, trimmed in itertools.combinations_with_replacement(range(11), 2):
        builder = LogBuilder()
        history = LiveHistory(builder)
        builder.add("user.created", workspace="/w")
        builder.add("user.message", text="task")
        for step in range(1, 11):
            builder.reply(*(ids := [f"a{step}-{n}" for n in range(3)]), text=f"<said {step}>")
            builder.add("user.message", text="also")
            for id in ids:
                builder.perform(id, output=f"<saw {step}>" + "." * 300)
        cut = {"trimmed": trimmed, "summarized": summarized, "kept": [1]}
        assert not builder.add("agent.condensation", number=1, **cut).void
        messages = history.messages(text=text)
        history_text = str(messages)
        assert (history_problem(messages), messages[0]["content"][:4]) == (None, "task")
        for step in range(1, 11):
            stays = step > summarized
            assert history_text.count(f"<said {step}>") == stays
            assert history_text.count(f"<saw {step}>") == 3 * (step > trimmed)
            assert history_text.count(f"recall step {step}.") == 3 * (stays and step <= trimmed)


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_thousand_steps_finish_in_a_window_of_16_000_tokens(log, workspace):
    task = "Count to a thousand, and keep the “quotes” as they are."
    plan = call("task_tracker", task_list=[{"title": "Count on", "status": "in_progress"}])
    script = [plan, *(large_output_call(n, 200 + n % 7 * 500) for n in range(998)), FINISH]
    with FakeChatCompletions(script, window=16_000, summary="Counting goes well. " * 40) as wire:
        model = {"model": wire.model, "base_url": wire.url, "context_window": 16_000}
        async with run_services(log):
            id = await start_conversation(
                log, workspace, task, **model, max_steps=1000, checkpoints=False
            )
            state = await wait_until_idle(log, id, timeout=500)
    assert (state.status, state.steps, wire.refusals) == ("finished", 1000, [])
    last = wire.texts(-1)
    assert all(kept in last for kept in (task, "[>] Count on", "Counting goes well.", "end-997"))
    assert len(payloads(await read_events(log, id), "observation")) == 1000


async def test_large_output_is_dropped_first_and_can_be_looked_up(log, workspace):
    recalls = [call("recall", search="BEGIN-1\n"), call("recall", step=2), call("recall", step=99)]
    script = [*map(large_output_call, range(9)), recalls, FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, **SMALL) as (id, model),
    ):
        await wait_until_idle(log, id)
    [cut, *_] = payloads(await read_events(log, id), "condensation")
    assert (cut["trimmed"] > 1, cut["summarized"], model.asides) == (True, 0, [])
    results = tool_results(model)
    assert results[1] == "[Output left out to save room: recall step 2.]\n[exit code 0]"
    assert results[-3].startswith("Step 2, at ")
    assert results[-2].count("line of step 1\n") > 10
    assert "the steps so far are 1 to 9" in results[-1]


async def test_a_summary_is_merged_into_the_next_and_its_cost_is_counted(log, workspace):
    notes = (f"Notes {n}." for n in itertools.count(1))
    with ScriptedModel([*map(wordy_step, range(24)), FINISH], aside=lambda _: next(notes)) as model:
        async with run_services(log):
            id = await start_conversation(
                log, workspace, model=model.name, base_url=model.url, **SMALL
            )
            state = await wait_until_idle(log, id)
    first, second = (aside["messages"][1]["content"] for aside in model.asides[:2])
    assert ("Musing 0." in first, "Musing 0." in second, "Notes 1." in second) == (
        True,
        False,
        True,
    )
    assert f"Notes {len(model.asides)}." in str(model.requests[-1])
    events = await read_events(log, id)
    paid = [e.cost.input_tokens for e in events if e.kind == "condensation" and e.cost]
    assert len(paid) == len(model.asides)
    assert state.cost.input_tokens == sum(e.cost.input_tokens for e in events if e.cost)


@pytest.mark.parametrize(
    "summary_reply",
    ["Far too long. " * 20_000, "", in_sequence(Fault(500), "ok")],
    ids=["long", "empty", "fault"],
)
async def test_a_poor_summary_does_not_end_the_run(log, workspace, summary_reply):
    with FakeChatCompletions(
        [*map(wordy_step, range(16)), FINISH], window=8000, summary=summary_reply
    ) as wire:
        async with run_services(log):
            id = await start_conversation(
                log, workspace, model=wire.model, base_url=wire.url, **SMALL
            )
            assert (await wait_until_idle(log, id)).status == "finished"
    assert (bool(wire.asides), wire.refusals) == (True, [])


async def test_a_long_task_stays_in_the_history_after_the_user_answers_a_question(log, workspace):
    task = "Mind this detail. " * 350
    script = ["Shall I?", *map(wordy_step, range(12)), FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, task=task, **SMALL) as (id, model),
    ):
        await wait_until_idle(log, id)
        await append_event(log, id, "user.message", text="Yes.")
        assert (await wait_until_idle(log, id)).status == "finished"
    assert [each["content"] for each in model.requests[-1]["messages"][1:3]] == [task, "Yes."]
    assert "Mind this detail." in model.asides[-1]["messages"][1]["content"]


async def test_a_message_that_was_dropped_can_be_read_again(log, workspace):
    long = "Mind this detail. " * 350
    script = ["One.", "Two.", "Three.", *map(wordy_step, range(14)), call("recall", step=2), FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, **SMALL) as (id, model),
    ):
        for text in (long, "And so on.", "Go."):
            await wait_until_idle(log, id)
            await append_event(log, id, "user.message", text=text)
        await wait_until_idle(log, id)
    assert long not in str(model.requests[-2])
    assert long[:3000] in tool_results(model)[-1]


async def test_a_skill_larger_than_the_window_is_clipped(log, workspace):
    text = "---\ndescription: Long\n---\nFirst. " + "And more. " * 6000 + "Last."
    write(workspace, {".agents/skills/long/SKILL.md": text})
    script, settings = [call("skill", skill="long"), FINISH], {"context_window": 16_000}
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, guidance=True, **settings) as run,
    ):
        assert (await wait_until_idle(log, run[0])).status == "finished"
    skill_result = run[1].requests[-1]["messages"][-1]["content"]
    assert all(
        each in skill_result for each in ("long/SKILL.md", "First.", "Read the file", "Last.")
    )


async def test_one_result_larger_than_the_window_is_clipped(log, workspace):
    with FakeChatCompletions(
        [[large_output_call(n, 29_000) for n in range(3)], FINISH], window=4000
    ) as wire:
        async with run_services(log):
            model = {"model": wire.model, "base_url": wire.url, "context_window": 4000}
            await wait_until_idle(log, await start_conversation(log, workspace, **model))
    assert (wire.refusals, wire.texts(1).count("shows step 1 whole")) == ([], 3)
    assert all(f"{edge}-{n}" in wire.texts(1) for edge in ("begin", "end") for n in range(3))


async def test_a_task_that_cannot_fit_is_refused_and_a_larger_window_resumes_it(log, workspace):
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [FINISH], task="Go. " * 9000, **SMALL) as run,
    ):
        id, model = run
        failure = (await wait_until_idle(log, id)).failure
        assert (failure.code, model.requests) == ("context", [])
        assert "--context-window" in failure.message
        await append_event(log, id, "user.settings", context_window=64_000)
        await append_event(log, id, "user.resume")
        assert (await wait_until_idle(log, id)).status == "finished"


async def test_without_a_condenser_an_overflow_ends_the_run(log, workspace):
    with FakeChatCompletions([*map(large_output_call, range(20)), FINISH], window=8000) as wire:
        async with run_services(log, condenser="none"):
            id = await start_conversation(
                log, workspace, model=wire.model, base_url=wire.url, **SMALL
            )
            state = await wait_until_idle(log, id)
    assert (state.status, state.condensations, len(wire.refusals)) == ("error", 0, 1)


async def headlines(past):
    lines = past.transcript(past.old).splitlines()
    return Cut(summarized=past.old, summary=" ".join(n for n in lines if n.startswith("## Step")))


@pytest.mark.parametrize(
    ("condenser", "summary"),
    [("forget", "(none)"), (headlines, "## Step "), (f"{__name__}:headlines", "## Step ")],
)
async def test_a_condenser_can_be_given_by_name_as_a_function_or_by_import_path(
    log, workspace, condenser, summary
):
    script = [*map(wordy_step, range(16)), FINISH]
    async with (
        run_services(log, condenser=condenser),
        scripted_conversation(log, workspace, script, **SMALL) as run,
    ):
        assert (await wait_until_idle(log, run[0])).status == "finished"
    assert run[1].asides == []
    assert f"summary:]\n{summary}" in run[1].requests[-1]["messages"][2]["content"]


@pytest.mark.parametrize(
    ("condenser", "cause"),
    [
        (lambda past: Cut(), "left about"),
        (lambda past: "a summary", "must give a handrail.Cut"),
        (lambda past: 1 / 0, "ZeroDivisionError"),
    ],
)
async def test_a_condenser_that_fails_or_frees_no_space_stops_the_run(
    log, workspace, condenser, cause
):
    script = [*map(wordy_step, range(16)), FINISH]
    async with (
        run_services(log, condenser=condenser),
        scripted_conversation(log, workspace, script, **SMALL) as run,
    ):
        assert cause in (await wait_until_idle(log, run[0])).failure.message


class ProviderWithOneCallId(FakeChatCompletions):
    def new_id(self, *_):
        return "a"


async def test_a_useless_condenser_does_not_loop_when_all_calls_share_one_id(log, workspace):
    with ProviderWithOneCallId([call("think", thought="Hm.")] * 200) as wire:
        async with run_services(log, condenser=lambda past: Cut()):
            model = {"model": wire.model, "base_url": wire.url, "stuck_detection": False}
            id = await start_conversation(log, workspace, **model, context_window=4000)
            state = await wait_for_state(
                log, id, lambda state: state.is_idle or state.condensations > 9
            )
    assert (state.condensations, state.status) == (0, "error")
