"""Tests of a run's budgets, and of the check that must pass before it finishes."""

import json

import pytest

from handrail.testing import Reply, ScriptedModel
from handrail_schemas import limits
from handrail_schemas.fold.summary import summarize
from tests.support.bus import append_event, read_events, wait_until_idle
from tests.support.providers import FakeChatCompletions
from tests.support.services import (
    FINISH,
    payloads,
    run_services,
    scripted_conversation,
    sh,
    start_conversation,
)

WORK = [*(sh(f"echo {n}") for n in range(12)), FINISH]


async def test_a_token_budget_is_checked_before_spending_and_can_be_raised(log, workspace):
    async with (
        run_services(log),
        scripted_conversation(log, workspace, WORK, max_tokens=12_000) as (id, model),
    ):
        state = await wait_until_idle(log, id)
        assert (state.failure.code, 6000 < state.cost.tokens <= 12_000) == ("budget", True)
        assert "--max-tokens" in state.failure.message
        request_count = len(model.requests)
        await append_event(log, id, "user.resume")
        assert ((await wait_until_idle(log, id)).status, len(model.requests)) == (
            "error",
            request_count,
        )
        await append_event(log, id, "user.settings", max_tokens=None)
        await append_event(log, id, "user.resume")
        assert (await wait_until_idle(log, id)).status == "finished"


async def test_a_dollar_budget_is_enforced(log, workspace, monkeypatch):
    with ScriptedModel(WORK) as model:
        priced = {"model": model.name, "base_url": model.url, "input_price": 10, "output_price": 0}
        monkeypatch.setenv("HANDRAIL_PROFILES", json.dumps({"dear": priced}))
        async with run_services(log):
            partly_run, never_run = [
                await wait_until_idle(
                    log, await start_conversation(log, workspace, model="dear", max_cost=usd)
                )
                for usd in (0.12, 0.001)
            ]
    assert partly_run.cost.usd == pytest.approx(partly_run.cost.input_tokens * 10 / 1e6)
    assert (0.06 < partly_run.cost.usd <= 0.12, "--max-cost" in partly_run.failure.message) == (
        True,
        True,
    )
    assert (never_run.failure.code, never_run.cost.tokens) == ("budget", 0)


async def test_an_unpriced_model_is_shown_as_unpriced_and_cannot_evade_a_dollar_budget(
    log, workspace
):
    async with (
        run_services(log),
        scripted_conversation(log, workspace, WORK, max_cost=5.0) as (id, model),
    ):
        state = await wait_until_idle(log, id)
    assert ("is unpriced" in state.failure.message, len(model.requests)) == (True, 1)
    assert (state.cost.usd, summarize(state).unpriced_tokens) == (None, state.cost.tokens)


async def test_a_partial_price_or_an_unpriced_summary_cannot_evade_a_dollar_budget(
    log, workspace, monkeypatch
):
    with ScriptedModel([Reply("Musing. " * 600, [step]) for step in WORK]) as model:
        free = {"model": model.name, "base_url": model.url, "context_window": 8000}
        half = free | {"model": "openai/half", "input_price": 1}
        whole = half | {"model": "openai/whole", "output_price": 1}
        profiles = {"free": free, "half": half, "whole": whole}
        monkeypatch.setenv("HANDRAIL_PROFILES", json.dumps(profiles))
        async with run_services(log, summary_model="free"):
            for name, unpriced in [("half", "openai/half"), ("whole", model.name)]:
                state = await wait_until_idle(
                    log, await start_conversation(log, workspace, model=name, max_cost=5.0)
                )
                assert f"{unpriced} is unpriced" in str(state.failure)
    assert len(model.asides) == 1


class ProviderWithoutUsage(FakeChatCompletions):
    def events(self, body, *rest):
        return super().events(body | {"stream_options": {}}, *rest)


@pytest.mark.parametrize("budget", [{"max_tokens": 12_000}, {"max_cost": 0.12}], ids=str)
async def test_a_server_that_reports_no_usage_cannot_evade_a_budget(
    log, workspace, monkeypatch, budget
):
    with ProviderWithoutUsage(WORK) as wire:
        priced = {"model": wire.model, "base_url": wire.url, "input_price": 10, "output_price": 10}
        monkeypatch.setenv("HANDRAIL_PROFILES", json.dumps({"dear": priced}))
        async with run_services(log):
            state = await wait_until_idle(
                log, await start_conversation(log, workspace, model="dear", **budget)
            )
    assert (state.status, state.failure.code) == ("error", "budget")
    assert 6000 < sum(usage["input"] for usage in wire.usages) <= 12_000


async def test_a_time_budget_is_enforced(log, workspace):
    script = [sh("sleep 1"), sh("sleep 1"), FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, max_seconds=1.0) as (id, _),
    ):
        state = await wait_until_idle(log, id)
        assert (state.steps <= 1, "--max-seconds" in state.failure.message) == (True, True)
        await append_event(log, id, "user.settings", max_seconds=600.0)
        await append_event(log, id, "user.resume")
        assert (await wait_until_idle(log, id)).working_time.seconds >= 2


async def test_a_failed_checks_output_is_sent_to_the_agent(log, workspace):
    script = [sh("cd /tmp"), FINISH, sh(f"touch '{workspace}/fixed'"), FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, check="cat fixed # it") as (id, model),
    ):
        state = await wait_until_idle(log, id)
    last_message = model.requests[2]["messages"][-1]["content"]
    assert ("did not pass" in last_message, "fixed: No such file" in last_message) == (True, True)
    assert (state.status, state.result, state.steps) == ("finished", "Done.", 4)
    assert len(payloads(await read_events(log, id), "routine")) == 2


async def test_a_check_that_never_passes_ends_the_run(log, workspace):
    settings = {"check": "exit 3", "unattended": True, "stuck_detection": False}
    async with (
        run_services(log),
        scripted_conversation(log, workspace, ["All done."] * 9, **settings) as (id, _),
    ):
        state = await wait_until_idle(log, id)
    assert (state.failure.code, state.steps, state.result) == ("check", limits.CHECK_ATTEMPTS, None)


async def test_a_question_to_the_user_does_not_run_the_check(log, workspace):
    async with (
        run_services(log),
        scripted_conversation(log, workspace, ["Which?"], check="false") as (id, _),
    ):
        assert (await wait_until_idle(log, id)).result == "Which?"
