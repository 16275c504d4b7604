"""Tests of the condenser, which fits long runs into small context windows."""

import itertools

import pytest

from handrail import Cut
from handrail.testing import Fault, Reply, ScriptedModel, call
from handrail.testing._strict import history_problem
from tests.support.bus import add, at_rest, history, reach
from tests.support.folders import write
from tests.support.prompts import Listener
from tests.support.stack import FINISH, begin, bulky, in_turn, payloads, results, scripted, serving
from tests.support.story import Story
from tests.support.wires import ChatWire

SMALL = {"context_window": 8000}


def wordy(number):
    """Return a step with long text, so that dropping its output saves little."""
    return Reply(f"Musing {number}. " * 100, [bulky(number, 300)])


@pytest.mark.parametrize("text", [False, True])
def test_a_cut_never_separates_a_reply_from_its_results(text):
    for summarized, trimmed in itertools.combinations_with_replacement(range(11), 2):
        story = Story()
        listener = Listener(story)
        story.add("user.created", workspace="/w")
        story.add("user.message", text="task")
        for step in range(1, 11):
            story.reply(*(ids := [f"a{step}-{n}" for n in range(3)]), text=f"<said {step}>")
            story.add("user.message", text="also")
            for id in ids:
                story.perform(id, output=f"<saw {step}>" + "." * 300)
        cut = {"trimmed": trimmed, "summarized": summarized, "kept": [1]}
        assert not story.add("agent.condensation", number=1, **cut).void
        messages = listener.messages(text=text)
        told = str(messages)
        assert (history_problem(messages), messages[0]["content"][:4]) == (None, "task")
        for step in range(1, 11):
            stays = step > summarized
            assert told.count(f"<said {step}>") == stays
            assert told.count(f"<saw {step}>") == 3 * (step > trimmed)
            assert told.count(f"recall step {step}.") == 3 * (stays and step <= trimmed)


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_thousand_steps_in_a_window_of_16_000_tokens(log, workspace):
    task = "Count to a thousand, and keep the “quotes” as they are."
    plan = call("task_tracker", task_list=[{"title": "Count on", "status": "in_progress"}])
    script = [plan, *(bulky(n, 200 + n % 7 * 500) for n in range(998)), FINISH]
    with ChatWire(script, window=16_000, summary="Counting goes well. " * 40) as wire:
        model = {"model": wire.model, "base_url": wire.url, "context_window": 16_000}
        async with serving(log):
            id = await begin(log, workspace, task, **model, max_steps=1000, checkpoints=False)
            state = await at_rest(log, id, patience=500)
    assert (state.status, state.steps, wire.refusals) == ("finished", 1000, [])
    last = wire.texts(-1)
    assert all(kept in last for kept in (task, "[>] Count on", "Counting goes well.", "end-997"))
    assert len(payloads(await history(log, id), "observation")) == 1000


async def test_large_output_is_dropped_first_and_can_be_looked_up(log, workspace):
    looks = [call("recall", search="BEGIN-1\n"), call("recall", step=2), call("recall", step=99)]
    script = [*map(bulky, range(9)), looks, FINISH]
    async with serving(log), scripted(log, workspace, script, **SMALL) as (id, model):
        await at_rest(log, id)
    [cut, *_] = payloads(await history(log, id), "condensation")
    assert (cut["trimmed"] > 1, cut["summarized"], model.asides) == (True, 0, [])
    told = results(model)
    assert told[1] == "[Output left out to save room: recall step 2.]\n[exit code 0]"
    assert told[-3].startswith("Step 2, at ")
    assert told[-2].count("line of step 1\n") > 10
    assert "the steps so far are 1 to 9" in told[-1]


async def test_a_summary_is_merged_into_the_next_and_its_cost_is_counted(log, workspace):
    notes = (f"Notes {n}." for n in itertools.count(1))
    with ScriptedModel([*map(wordy, range(24)), FINISH], aside=lambda _: next(notes)) as model:
        async with serving(log):
            id = await begin(log, workspace, model=model.name, base_url=model.url, **SMALL)
            state = await at_rest(log, id)
    first, second = (aside["messages"][1]["content"] for aside in model.asides[:2])
    assert ("Musing 0." in first, "Musing 0." in second, "Notes 1." in second) == (
        True,
        False,
        True,
    )
    assert f"Notes {len(model.asides)}." in str(model.requests[-1])
    events = await history(log, id)
    paid = [e.cost.input_tokens for e in events if e.kind == "condensation" and e.cost]
    assert len(paid) == len(model.asides)
    assert state.cost.input_tokens == sum(e.cost.input_tokens for e in events if e.cost)


@pytest.mark.parametrize(
    "aside",
    ["Far too long. " * 20_000, "", in_turn(Fault(500), "ok")],
    ids=["long", "empty", "fault"],
)
async def test_a_poor_summary_does_not_end_the_run(log, workspace, aside):
    with ChatWire([*map(wordy, range(16)), FINISH], window=8000, summary=aside) as wire:
        async with serving(log):
            id = await begin(log, workspace, model=wire.model, base_url=wire.url, **SMALL)
            assert (await at_rest(log, id)).status == "finished"
    assert (bool(wire.asides), wire.refusals) == (True, [])


async def test_a_long_task_is_kept_after_the_answer_to_a_question_about_it(log, workspace):
    task = "Mind this detail. " * 350
    script = ["Shall I?", *map(wordy, range(12)), FINISH]
    async with serving(log), scripted(log, workspace, script, task=task, **SMALL) as (id, model):
        await at_rest(log, id)
        await add(log, id, "user.message", text="Yes.")
        assert (await at_rest(log, id)).status == "finished"
    assert [each["content"] for each in model.requests[-1]["messages"][1:3]] == [task, "Yes."]
    assert "Mind this detail." in model.asides[-1]["messages"][1]["content"]


async def test_a_message_that_was_dropped_can_be_read_again(log, workspace):
    long = "Mind this detail. " * 350
    script = ["One.", "Two.", "Three.", *map(wordy, range(14)), call("recall", step=2), FINISH]
    async with serving(log), scripted(log, workspace, script, **SMALL) as (id, model):
        for text in (long, "And so on.", "Go."):
            await at_rest(log, id)
            await add(log, id, "user.message", text=text)
        await at_rest(log, id)
    assert long not in str(model.requests[-2])
    assert long[:3000] in results(model)[-1]


async def test_a_skill_larger_than_the_window_is_clipped(log, workspace):
    text = "---\ndescription: Long\n---\nFirst. " + "And more. " * 6000 + "Last."
    write(workspace, {".agents/skills/long/SKILL.md": text})
    script, settings = [call("skill", skill="long"), FINISH], {"context_window": 16_000}
    async with serving(log), scripted(log, workspace, script, guidance=True, **settings) as run:
        assert (await at_rest(log, run[0])).status == "finished"
    told = run[1].requests[-1]["messages"][-1]["content"]
    assert all(each in told for each in ("long/SKILL.md", "First.", "Read the file", "Last."))


async def test_one_result_larger_than_the_window_is_clipped(log, workspace):
    with ChatWire([[bulky(n, 29_000) for n in range(3)], FINISH], window=4000) as wire:
        async with serving(log):
            model = {"model": wire.model, "base_url": wire.url, "context_window": 4000}
            await at_rest(log, await begin(log, workspace, **model))
    assert (wire.refusals, wire.texts(1).count("shows step 1 whole")) == ([], 3)
    assert all(f"{edge}-{n}" in wire.texts(1) for edge in ("begin", "end") for n in range(3))


async def test_a_task_that_cannot_fit_is_refused_and_a_larger_window_resumes_it(log, workspace):
    async with serving(log), scripted(log, workspace, [FINISH], task="Go. " * 9000, **SMALL) as run:
        id, model = run
        failure = (await at_rest(log, id)).failure
        assert (failure.code, model.requests) == ("context", [])
        assert "--context-window" in failure.message
        await add(log, id, "user.settings", context_window=64_000)
        await add(log, id, "user.resume")
        assert (await at_rest(log, id)).status == "finished"


async def test_without_a_condenser_an_overflow_ends_the_run(log, workspace):
    with ChatWire([*map(bulky, range(20)), FINISH], window=8000) as wire:
        async with serving(log, condenser="none"):
            id = await begin(log, workspace, model=wire.model, base_url=wire.url, **SMALL)
            state = await at_rest(log, id)
    assert (state.status, state.condensations, len(wire.refusals)) == ("error", 0, 1)


async def headlines(past):
    lines = past.transcript(past.old).splitlines()
    return Cut(summarized=past.old, summary=" ".join(n for n in lines if n.startswith("## Step")))


@pytest.mark.parametrize(
    ("condenser", "summary"),
    [("forget", "(none)"), (headlines, "## Step "), (f"{__name__}:headlines", "## Step ")],
)
async def test_alternative_condenser_strategies(log, workspace, condenser, summary):
    script = [*map(wordy, range(16)), FINISH]
    async with serving(log, condenser=condenser), scripted(log, workspace, script, **SMALL) as run:
        assert (await at_rest(log, run[0])).status == "finished"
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
async def test_a_strategy_that_does_not_help_stops_the_run(log, workspace, condenser, cause):
    script = [*map(wordy, range(16)), FINISH]
    async with serving(log, condenser=condenser), scripted(log, workspace, script, **SMALL) as run:
        assert cause in (await at_rest(log, run[0])).failure.message


class OneId(ChatWire):
    def new_id(self, *_):
        return "a"


async def test_a_strategy_that_does_not_help_is_asked_once_whatever_the_ids(log, workspace):
    with OneId([call("think", thought="Hm.")] * 200) as wire:
        async with serving(log, condenser=lambda past: Cut()):
            model = {"model": wire.model, "base_url": wire.url, "stuck_detection": False}
            id = await begin(log, workspace, **model, context_window=4000)
            state = await reach(log, id, lambda state: state.is_idle or state.condensations > 9)
    assert (state.condensations, state.status) == (0, "error")
