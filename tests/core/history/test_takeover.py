"""Tests of a user taking control of a conversation."""

import asyncio
import threading

import pytest

from handrail import Agent, AsyncConversation, HandrailError
from handrail.testing import ScriptedModel
from tests.support.folders import write
from tests.support.services import BLOCKING_COMMAND, FINISH, sh, tool_results
from tests.support.waiting import WAIT_SECONDS, eventually

RISKY = sh("touch theirs", security_risk="HIGH")


def user_messages(model):
    return [m["content"] for m in model.requests[-1]["messages"] if m["role"] == "user"]


async def test_a_person_works_in_the_agents_shell_and_the_agent_sees_it(
    start_conversation, workspace
):
    run = await start_conversation(
        [[sh(f"export K=1; {BLOCKING_COMMAND}"), sh("touch second")], sh("echo $K"), FINISH]
    )
    await eventually((workspace / "begun").exists)
    taking = asyncio.create_task(run.take_over("ann"))
    await eventually(lambda: status_is(run, "taken_over"))
    (workspace / "go").touch()
    assert (await taking).holder == "ann"
    assert (await run.act("terminal", command="echo $K; export K=2")).output.strip() == "1"
    assert len(start_conversation.model.requests) == 1
    await run.release("Mind K.")
    assert (await run.run()).status == "finished"
    assert tool_results(start_conversation.model) == [
        "[exit code 0]",
        "[Not run: ann took over.]",
        "2\n[exit code 0]",
    ]
    _, user_action, released = user_messages(start_conversation.model)
    assert ("ann took your place" in user_action, "export K=2" in user_action) == (True, True)
    assert released.endswith("Mind K.")


async def status_is(run, status):
    return (await run.summary()).status == status


async def test_a_reply_in_flight_runs_nothing_and_a_command_can_be_interrupted(
    start_conversation, workspace
):
    asked, taken = threading.Event(), threading.Event()

    def slow(request):
        if taken.is_set():
            return sh(BLOCKING_COMMAND)
        asked.set()
        taken.wait(WAIT_SECONDS)
        return sh("touch late")

    run = await start_conversation([slow, FINISH])
    await eventually(asked.is_set)
    await run.take_over()
    taken.set()
    await run.release()
    await eventually((workspace / "begun").exists)
    await run.take_over(interrupt=True)
    [result] = [event.payload for event in await run.events() if event.kind == "observation"]
    assert (result["outcome"], (workspace / "late").exists()) == ("interrupted", False)


async def test_the_policy_applies_to_a_users_actions_but_risk_alone_does_not_block_them(
    start_conversation, workspace
):
    rules = '[[deny]]\ncommand = "shred"\n[[ask]]\ncommand = "make"\n'
    write(workspace, {".handrail/policy.toml": rules, "build/a": ""})
    run = await start_conversation([FINISH], confirm="always", unattended=True)
    await run.run()
    await run.take_over()
    assert (await run.act("terminal", command="rm -rf ~/x build")).exit_code == 0
    assert "forbids it" in (await run.act("terminal", command="shred x")).notes[0]
    assert await run.act("terminal", command="make") is None
    assert (await run.summary()).status == "waiting_for_confirmation"


async def test_the_first_of_two_takeovers_wins(start_conversation):
    ann = await start_conversation([FINISH, FINISH])
    await ann.run()
    bob = await start_conversation(id=ann.id)
    await ann.take_over("ann")
    for attempt in (bob.take_over("bob"), bob.act("terminal", command="true"), bob.release()):
        with pytest.raises(HandrailError, match="ann has control"):
            await attempt
    await bob.take_over("bob", force=True)
    with pytest.raises(HandrailError, match="bob has control"):
        await ann.act("terminal", command="true")
    await bob.release()
    assert ((await ann.run()).result, len(start_conversation.model.requests)) == ("Done.", 1)


async def test_edited_arguments_get_a_new_verdict(start_conversation, workspace):
    write(workspace, {".handrail/policy.toml": '[[deny]]\ncommand = "shred"\n'})
    run = await start_conversation([RISKY, RISKY, FINISH])
    for command in ("shred x", "touch mine; git push --force 2>/dev/null"):
        [asked] = (await run.run()).pending
        await run.approve(asked.action_id, arguments={"command": command})
    assert (await run.run()).status == "finished"
    assert [(workspace / name).exists() for name in ("mine", "theirs")] == [True, False]
    denied, edited = tool_results(start_conversation.model)
    assert ("forbids it" in denied, "changed the arguments first" in edited) == (True, True)
    verdicts = [event.payload for event in await run.events() if event.kind == "verdict"]
    assert [v["decision"] for v in verdicts] == ["ask", "deny", "ask", "ask", "allow"]


async def test_a_person_can_act_after_the_program_that_started_the_conversation_has_ended(
    start_conversation, log, workspace
):
    with ScriptedModel([]) as model:
        async with AsyncConversation(Agent(model.name, base_url=model.url), workspace) as host:
            person = await start_conversation(id=host.id)
            await person.take_over()
    async with asyncio.timeout(WAIT_SECONDS):
        assert (await person.act("terminal", command="echo here")).output == "here\n"
