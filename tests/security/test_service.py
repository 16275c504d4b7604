"""Tests of verdicts and approvals, with real services."""

import asyncio

from tests.support.bus import append_event, read_events, wait_until_idle
from tests.support.services import (
    FINISH,
    payloads,
    run_services,
    scripted_conversation,
    sh,
    tool_results,
)

SCRIPT = [sh("echo x >> marker"), FINISH]


async def test_every_action_has_a_verdict_before_it_starts(log, workspace):
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [[sh("ls"), sh("touch f")], FINISH]) as (id, _),
    ):
        await wait_until_idle(log, id)
    events = await read_events(log, id)
    at = {(event.kind, event.payload.get("action_id")): event.seq for event in events}
    verdicts = payloads(events, "verdict")
    assert [verdict["risk"] for verdict in verdicts] == ["LOW", "MEDIUM", "LOW"]
    assert all(at["verdict", v["action_id"]] < at["started", v["action_id"]] for v in verdicts)


async def test_in_an_unattended_run_the_model_gets_a_refusal_instead_of_an_approval_request(
    log, workspace
):
    (workspace / "src").mkdir()
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [sh("rm -r src"), FINISH], unattended=True) as (
            id,
            model,
        ),
    ):
        assert (await wait_until_idle(log, id)).status == "finished"
    assert "needs approval (`rm` deletes src and all that is in it)" in tool_results(model)[0]
    assert (workspace / "src").exists()


async def test_an_action_waits_across_restarts_and_two_approvals_run_it_once(log, workspace):
    async with scripted_conversation(log, workspace, SCRIPT, confirm="always") as (id, _):
        async with run_services(log):
            action = (await wait_until_idle(log, id)).next_action.id
        async with run_services(log):
            assert (await wait_until_idle(log, id)).status == "waiting_for_confirmation"
            assert not (workspace / "marker").exists()
            await asyncio.gather(
                *(
                    append_event(log, id, "user.approval", action_id=action, approved=True)
                    for _ in "12"
                )
            )
            assert (await wait_until_idle(log, id)).status == "finished"
    assert (workspace / "marker").read_text() == "x\n"


async def test_a_refusing_message_and_a_resume_are_not_an_approval(log, workspace):
    async with (
        run_services(log),
        scripted_conversation(log, workspace, SCRIPT, confirm="always") as (id, model),
    ):
        await wait_until_idle(log, id)
        await append_event(log, id, "user.approval", action_id="another", approved=True)
        (
            await append_event(log, id, "user.message", text="no, don't"),
            await append_event(log, id, "user.resume"),
        )
        assert (await wait_until_idle(log, id)).status == "finished"
    assert model.requests[-1]["messages"][-1]["content"] == "no, don't"
    assert not (workspace / "marker").exists()


async def test_a_rejection_gives_the_model_its_reason(log, workspace):
    async with (
        run_services(log),
        scripted_conversation(log, workspace, SCRIPT, confirm="always") as (id, model),
    ):
        action = (await wait_until_idle(log, id)).next_action.id
        await append_event(
            log, id, "user.approval", action_id=action, approved=False, reason="Use make."
        )
        await wait_until_idle(log, id)
    assert tool_results(model) == ["[Not run: the user rejected it. Use make.]"]
    assert not (workspace / "marker").exists()
