"""Tests of forking a conversation."""

import asyncio
import subprocess

import pytest

from handrail import HandrailError
from handrail.testing import Reply, ScriptedModel, call
from handrail_core.conversations import ConversationStore
from tests.support.bus import append_event, read_events, wait_until_idle
from tests.support.folders import repository
from tests.support.services import (
    BLOCKING_COMMAND,
    FINISH,
    large_output_call,
    payloads,
    run_services,
    scripted_conversation,
    sh,
    tool_results,
)
from tests.support.waiting import eventually

LISTING = (
    "find . -name .git -prune -o -name cache -prune -o -printf '%p %y %l\\n' -type f "
    r"-exec sh -c 'test -x $0 && echo $0 x; md5sum $0' {} \; | sort"
)
CHANGES = [
    "echo {n} > f{n}",
    "chmod +x f{m}; mkdir -p d{n}/empty",
    "ln -s f{k} link{n}; echo {n} >> kept",
    "rm f{j}; mkdir -p cache; echo {n} > cache/x",
    "true",
]


async def test_a_fork_at_each_of_twenty_steps_has_that_steps_files(log, workspace):
    repository(workspace, {"kept": "0\n", ".gitignore": "cache\n"})
    commands = [CHANGES[n % 5].format(n=n, m=n - 1, k=n - 2, j=n - 3) for n in range(20)]
    script = [*(sh(f"{command}; {LISTING}") for command in commands), FINISH]
    before = subprocess.check_output(["sh", "-c", LISTING], cwd=workspace, text=True)
    conversations = ConversationStore(log)
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, confirm="never") as (id, model),
    ):
        await wait_until_idle(log, id)
        parent = await read_events(log, id)
        listings = [before] + [seen["output"] for seen in payloads(parent, "observation")[:20]]
        for step, listing in enumerate(listings):
            fork = await conversations.fork(id, f"step:{step}", {})
            await append_event(log, fork, "user.takeover", by="ann")
            look = {"tool": "terminal", "arguments": {"command": f"{LISTING}; touch mine"}}
            await append_event(log, fork, "user.action", by="ann", action_id="look", **look)
            assert (await wait_until_idle(log, fork)).steps == step
            [seen] = payloads(events := await read_events(log, fork), "observation")
            assert sorted(seen["output"].splitlines()) == sorted(listing.splitlines())
            assert ("lacks cache (ignored)" in str(seen["notes"])) == (step >= 4)
            assert len(payloads(events, "started")) == 1
    assert len(set(listings)) == 17
    assert (await read_events(log, id), len(model.requests)) == (parent, 21)
    assert (
        subprocess.check_output(["sh", "-c", LISTING], cwd=workspace, text=True).split()
        == listings[-1].split()
    )


async def test_a_fork_sends_its_parents_request_and_several_forks_run_concurrently(
    start_conversation, workspace
):
    script = [sh("echo 1 >> count"), sh("echo 2 >> count; cat count"), FINISH]
    parent = await start_conversation(script)
    await parent.run()
    model = start_conversation.model
    with ScriptedModel([None, sh("echo other >> count; cat count"), FINISH]) as other:
        same = await start_conversation(id=await parent.fork("step:1"))
        changed = await start_conversation(
            id=await parent.fork("step:1", model="openai/b", base_url=other.url)
        )
        await changed.send_message("Do it otherwise.")
        summaries = await asyncio.gather(same.run(), changed.run())
    assert [(each.forked_from, each.steps) for each in summaries] == [(parent.id, 3)] * 2
    assert model.requests[3] == model.requests[1]
    assert tool_results(other)[1].startswith("1\nother\n[This ran in a new sandbox")
    assert (workspace / "count").read_text() == "1\n2\n"
    assert (await changed.diff()).endswith(" 1\n+other\n")


async def test_a_running_conversation_can_be_forked_in_the_middle_of_a_step(
    start_conversation, workspace
):
    parent = await start_conversation(
        [[sh("touch one"), sh(BLOCKING_COMMAND), sh("touch three")], sh("ls"), FINISH]
    )
    await eventually((workspace / "begun").exists)
    fork = await start_conversation(id=await parent.fork())
    await fork.run()
    _, cut, never, listed = tool_results(start_conversation.model)
    assert ("taken back" in cut, cut == never, listed.split("\n")[0]) == (True, True, "one")
    assert (await parent.summary()).status == "running"


async def test_a_fork_of_a_fork_keeps_summaries_the_plan_and_recallable_history(start_conversation):
    plan = call("task_tracker", task_list=[{"title": "Go far"}])
    work = [Reply(f"Musing {n}. " * 100, [large_output_call(n, 300)]) for n in range(30)]
    script = [plan, *work, call("recall", step=2), FINISH]
    run = await start_conversation(
        script, agent={"context_window": 8000}, secrets={"TOKEN": "made-up-value"}
    )
    for at in ("step:12", "step:24"):
        await run.run()
        run = await start_conversation(id=await run.fork(at))
    assert [item.title for item in (await run.run()).plan] == ["Go far"]
    assert "end-0" in tool_results(start_conversation.model)[-1]
    assert "TOKEN is no longer available" in str(start_conversation.model.requests[-1])
    assert all([(await run.request(step)).matches for step in (1, 12, 13, 25, 33)])
    assert len({event.conversation_id for event in await run.replay()}) == 3


async def test_a_fork_of_a_finished_conversation_waits_for_a_message(start_conversation):
    parent = await start_conversation([sh("true"), "Done.", "Again."])
    await parent.run()
    fork = await start_conversation(id=await parent.fork())
    assert (await fork.run()).status == "idle"
    await fork.send_message("More.")
    assert (await fork.run()).result == "Again."


@pytest.mark.parametrize(
    ("at", "cause"),
    [("step:9", "The steps are 0 to 2"), ("nonesuch", "names no one event"), ("", "names no one")],
)
async def test_forking_at_a_nonexistent_point_is_refused(start_conversation, at, cause):
    run = await start_conversation([sh("true"), FINISH])
    await run.run()
    with pytest.raises(HandrailError, match=cause):
        await run.fork(at)


async def test_without_checkpoints_there_is_no_fork(start_conversation, monkeypatch):
    monkeypatch.setenv("HANDRAIL_CHECKPOINTS", "false")
    run = await start_conversation([sh("touch a"), FINISH])
    await run.run()
    with pytest.raises(HandrailError, match="have no checkpoint"):
        await run.fork("step:1")
