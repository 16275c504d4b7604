"""Pausing, taking over, steering and resuming a parent while its sub-agents work."""

import pytest

from handrail_core import conversations
from handrail_core.conversations import ConversationStore
from handrail_schemas.fold.summary import summarize
from tests.support.bus import append_event, wait_for_state, wait_until_idle
from tests.support.services import (
    FINISH,
    blocking_call,
    delegate,
    in_sequence,
    run_services,
    scripted_conversation,
    sh,
    tool_results_for,
)
from tests.support.waiting import eventually

CHILD = [blocking_call("ann"), sh("touch after"), FINISH]
ONE_CHILD = {"task": [delegate("ann"), FINISH], "ann": CHILD}
NESTED = {"task": [delegate("middle"), FINISH], "middle": [delegate("ann"), FINISH], "ann": CHILD}


async def wait_for_ann_to_start(log, id, workspace):
    """Wait until the innermost sub-agent runs its first command, and return its id."""
    await eventually((workspace / "ann.begun").exists)
    while (state := await ConversationStore(log).load(id)).delegating:
        [id] = (await wait_for_state(log, state.id, lambda state: state.children)).children
    return id


async def wait_for_ann_to_pause(log, id, ann, workspace):
    await wait_for_state(log, ann, lambda state: state.phase == "paused")
    (workspace / "go").touch()
    state = await wait_until_idle(log, id)
    assert not (workspace / "after").exists()
    return state


async def assert_runs_to_the_end(log, id, workspace, model):
    await wait_for_state(log, id, lambda state: state.status == "finished")
    assert (workspace / "after").exists()
    assert (workspace / "ann.begun").read_text() == "\n"
    assert "finished" in tool_results_for(model, "task")[0]


@pytest.mark.parametrize(
    ("script", "paused_first"), [(ONE_CHILD, True), (ONE_CHILD, False), (NESTED, True)]
)
async def test_a_takeover_stops_the_children_until_the_release(
    log, workspace, script, paused_first
):
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        ann = await wait_for_ann_to_start(log, id, workspace)
        if paused_first:
            await append_event(log, id, "user.pause")
            await wait_for_ann_to_pause(log, id, ann, workspace)
        await append_event(log, id, "user.takeover", by="pat")
        assert (await wait_for_ann_to_pause(log, id, ann, workspace)).status == "taken_over"

        own = {"action_id": "own", "tool": "terminal", "arguments": {"command": "touch mine"}}
        await append_event(log, id, "user.action", by="pat", **own)
        await wait_until_idle(log, id)
        assert (workspace / "mine").exists()
        assert (await wait_for_ann_to_pause(log, id, ann, workspace)).delegating

        await append_event(log, id, "user.release", by="pat")
        await assert_runs_to_the_end(log, id, workspace, model)
    roles = [(m["role"], "touch mine" in str(m)) for m in model.requests[-1]["messages"]]
    assert roles.index(("user", True)) > roles.index(("tool", False))


@pytest.mark.parametrize(
    ("script", "resumed"), [(ONE_CHILD, "child"), (ONE_CHILD, "root"), (NESTED, "root")]
)
async def test_a_parent_shows_that_it_waits_for_a_paused_child(log, workspace, script, resumed):
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        ann = await wait_for_ann_to_start(log, id, workspace)
        await append_event(log, ann, "user.pause")
        summary = summarize(await wait_for_ann_to_pause(log, id, ann, workspace))
        assert (summary.status, summary.waiting_for) == ("paused", [summary.children[0].id])
        await append_event(log, ann if resumed == "child" else id, "user.resume")
        if resumed == "root":
            assert (await wait_until_idle(log, id)).status == "finished"
        await assert_runs_to_the_end(log, id, workspace, model)


@pytest.mark.parametrize("next_operation", ["resume the child", "resume the root", "interrupt"])
async def test_a_runtime_that_fails_in_delegate_pauses_the_children(log, workspace, next_operation):
    async with run_services(log), scripted_conversation(log, workspace, ONE_CHILD) as (id, model):
        ann = await wait_for_ann_to_start(log, id, workspace)
        work = f"execute:{(await ConversationStore(log).load(id)).claimed.id}"
        await append_event(
            log, id, "runtime.error", work=work, code="internal", message="It broke."
        )
        summary = summarize(await wait_for_ann_to_pause(log, id, ann, workspace))
        assert (summary.status, summary.error, summary.waiting_for) == ("error", "It broke.", [ann])
        if next_operation == "interrupt":
            await append_event(log, id, "user.interrupt")
            assert not (await wait_until_idle(log, id)).delegating
            assert (await ConversationStore(log).load(ann)).phase == "interrupted"
        else:
            await append_event(log, ann if "child" in next_operation else id, "user.resume")
            await assert_runs_to_the_end(log, id, workspace, model)


async def test_under_version_1_of_the_rules_a_delegate_failure_ends_the_sub_agents(
    log, workspace, monkeypatch
):
    monkeypatch.setattr(conversations, "RULES", 1)
    async with run_services(log), scripted_conversation(log, workspace, ONE_CHILD) as (id, _):
        ann = await wait_for_ann_to_start(log, id, workspace)
        work = f"execute:{(await ConversationStore(log).load(id)).claimed.id}"
        await append_event(
            log, id, "runtime.error", work=work, code="internal", message="It broke."
        )
        assert (await wait_until_idle(log, ann)).phase == "interrupted"


async def test_a_message_to_the_parent_reaches_the_children_before_they_act_again(log, workspace):
    script = {
        "task": [delegate("ann"), FINISH],
        "ann": [[blocking_call("ann"), sh("touch after")], FINISH],
    }
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        ann = await wait_for_ann_to_start(log, id, workspace)
        await append_event(log, id, "user.message", text="Stop, leave that file alone.")
        await wait_for_state(log, ann, lambda state: state.inbox.tasks == 2)
        (workspace / "go").touch()
        assert (await wait_until_idle(log, id)).status == "finished"
    assert not (workspace / "after").exists()
    [_, last] = [
        each["messages"] for each in model.requests if each["messages"][1]["content"] == "ann"
    ]
    assert last[-1]["content"].endswith("Stop, leave that file alone.")


async def test_a_huge_message_to_the_parent_does_not_stop_the_children(log, workspace):
    async with run_services(log), scripted_conversation(log, workspace, ONE_CHILD) as (id, _):
        ann = await wait_for_ann_to_start(log, id, workspace)
        await append_event(log, id, "user.message", text="log line\n" * 50_000)
        await wait_for_state(log, ann, lambda state: state.inbox.tasks == 2)
        (workspace / "go").touch()
        assert (await wait_until_idle(log, ann)).status == "finished"
    assert (workspace / "after").exists()


@pytest.mark.parametrize("at", ["step:1", None])
async def test_the_children_of_a_fork_get_their_task_and_not_its_history(log, workspace, at):
    second = in_sequence(FINISH, delegate("ann"))
    third = FINISH if at else delegate("ann")
    script = {"task": [sh("true"), second, third, FINISH], "ann": [FINISH]}
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        await wait_until_idle(log, id)
        fork = await ConversationStore(log).fork(id, at, {})
        await append_event(log, fork, "user.message", text="Go on.")
        [ann] = (await wait_until_idle(log, fork)).children
        child = summarize(await ConversationStore(log).load(ann))
    assert (child.status, child.steps, child.forked_from) == ("finished", 1, None)
    assert [m["role"] for m in model.requests[-2]["messages"]] == ["system", "user"]
