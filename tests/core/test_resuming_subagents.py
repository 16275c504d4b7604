"""Tests of resuming conversations with sub-agents through the SDK."""

import pytest

from handrail import Agent, AsyncConversation
from handrail._launch.bus import open_bus
from handrail._settings import load
from handrail.testing import ScriptedModel
from handrail_core import conversations
from tests.support.bus import append_event, wait_for_state, wait_until_idle
from tests.support.services import (
    FINISH,
    blocking_call,
    delegate,
    run_services,
    scripted_conversation,
    sh,
    tool_results_for,
)
from tests.support.waiting import eventually


@pytest.mark.parametrize("approved_first", [False, True])
async def test_running_a_sub_agent_whose_client_has_exited_resumes_its_root(
    workspace, approved_first
):
    risky = sh("touch made", security_risk="HIGH")
    with ScriptedModel({"task": [delegate("ann"), FINISH], "ann": [risky, FINISH]}) as model:
        agent = Agent(model.name, base_url=model.url)
        async with open_bus(load()) as bus:  # Both clients share this server.
            async with AsyncConversation(agent, workspace) as root:
                await root.send_message("task")
                waiting = await root.run()
            async with AsyncConversation(agent, id=waiting.children[0].id) as child:
                if not approved_first:
                    assert (await child.run()).status == "waiting_for_confirmation"
                await child.approve(waiting.pending[0].action_id)
                assert (await child.run()).status == "finished"
            assert (await wait_until_idle(bus.log, root.id)).status == "finished"
    assert (workspace / "made").exists()
    assert "(general) finished" in tool_results_for(model, "task")[0]


async def test_a_parent_of_the_first_release_resumes_its_paused_sub_agent(workspace, monkeypatch):
    monkeypatch.setattr(conversations, "RULES", 1)
    script = {
        "task": [delegate("ann"), FINISH],
        "ann": [blocking_call("ann"), sh("touch after"), FINISH],
    }
    async with (
        open_bus(load()) as bus,
        run_services(log := bus.log),
        scripted_conversation(log, workspace, script) as (id, _),
    ):
        await eventually((workspace / "ann.begun").exists)
        [ann] = (await wait_for_state(log, id, lambda state: state.children)).children
        await append_event(log, ann, "user.pause")
        (workspace / "go").touch()
        assert (
            await wait_for_state(log, id, lambda state: state.awaited_children)
        ).status == "running"
        async with AsyncConversation(id=id) as parent:
            assert (await parent.run()).status == "finished"
    assert (workspace / "after").exists()
