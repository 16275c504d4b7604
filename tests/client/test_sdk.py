"""Tests of the SDK, against both an embedded stack and a gateway."""

import asyncio
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import pytest

import handrail
from handrail import Agent, AsyncConversation, Conversation, HandrailError
from handrail._launch.bus import open_bus
from handrail._launch.services import listen
from handrail._settings import load
from handrail.testing import Fault, ScriptedModel
from tests.support.processes import processes_under
from tests.support.proxy import TcpProxy
from tests.support.services import (
    BLOCKING_COMMAND,
    FINISH,
    WORKERS,
    in_sequence,
    payloads,
    run_services,
    sh,
    tool_results,
)
from tests.support.waiting import eventually


@pytest.fixture
async def exits():
    async with AsyncExitStack() as exits:
        yield exits


async def start_gateway(exits):
    bus = await exits.enter_async_context(open_bus(load()))
    listener = exits.enter_context(listen("127.0.0.1", 0))
    await exits.enter_async_context(run_services(bus.log, *WORKERS, "gateway", listener=listener))
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(params=["embedded", "gateway"])
async def url(request, exits):
    return await start_gateway(exits) if request.param == "gateway" else None


@pytest.fixture
def agent(exits):
    def agent(*script):
        agent.model = exits.enter_context(ScriptedModel(script))
        return Agent(agent.model.name, base_url=agent.model.url)

    return agent


async def test_two_tasks_share_a_shell_in_a_program_without_an_event_loop(agent, workspace, url):
    def program(agent):
        with Conversation(agent, workspace, url=url) as conversation:
            conversation.send_message("one")
            first = conversation.run()
            conversation.send_message("two")
            return first, list(conversation.stream()), conversation.events()

    first, streamed, events = await asyncio.to_thread(
        program, agent(sh("n=1"), "Set.", sh("echo $n"), FINISH)
    )
    assert (first.status, first.result, first.steps) == ("finished", "Set.", 2)
    assert streamed == [event for event in events if event.seq > first.seq]
    assert tool_results(agent.model)[-1] == "1\n[exit code 0]"


async def test_a_new_conversation_has_its_secrets(agent, workspace, url):
    script, secrets = agent(sh("echo $TOKEN"), FINISH), {"TOKEN": "made-up-value"}
    async with AsyncConversation(
        script, workspace, confirm="never", secrets=secrets, url=url
    ) as conversation:
        await conversation.send_message("go")
        await conversation.run()
    assert tool_results(agent.model)[0].startswith("<secret:TOKEN>")


async def test_pending_actions_can_be_approved_and_rejected(agent, workspace, url):
    script = agent([sh("touch yes"), sh("touch no")], FINISH)
    async with AsyncConversation(script, workspace, confirm="always", url=url) as conversation:
        await conversation.send_message("go")
        await conversation.approve((await conversation.run()).pending[0].action_id)
        [waiting] = (await conversation.run()).pending
        assert waiting.arguments == {"command": "touch no"}
        await conversation.reject(waiting.action_id, "Not that.")
        assert (await conversation.run()).status == "finished"
        with pytest.raises(HandrailError, match="did not count"):
            await conversation.approve(waiting.action_id)
    assert [path.name for path in workspace.iterdir()] == ["yes"]


@pytest.mark.parametrize("method", ["pause", "interrupt"])
async def test_run_returns_when_stopped_and_resumes_when_called_again(
    agent, workspace, url, method
):
    async with AsyncConversation(
        agent(sh(BLOCKING_COMMAND), FINISH), workspace, url=url
    ) as conversation:
        await conversation.send_message("go")
        run = asyncio.create_task(conversation.run())
        await eventually((workspace / "begun").exists)
        await getattr(conversation, method)()
        if method == "pause":
            (workspace / "go").touch()
        assert (await run).status == "paused"
        assert (await conversation.run()).status == "finished"
    assert ("Interrupted" in tool_results(agent.model)[0]) == (method == "interrupt")


async def test_an_error_is_raised_and_the_next_run_retries(agent, workspace, url):
    async with AsyncConversation(
        agent(in_sequence(Fault(401), "Hi.")), workspace, url=url
    ) as conversation:
        await conversation.send_message("go")
        with pytest.raises(HandrailError, match=r"needs a key \(HTTP 401"):
            await conversation.run()
        assert (await conversation.run()).result == "Hi."


async def test_a_conversation_is_opened_again_by_its_id(agent, workspace, url):
    async with AsyncConversation(agent("One.", "Two."), workspace, url=url) as first:
        for _ in "12":
            await first.send_message("go", idempotency_key="once")
        await first.run()
    async with AsyncConversation(id=first.id, url=url) as again:
        await again.send_message("more")
        assert (await again.run()).result == "Two."
    with pytest.raises(HandrailError, match="no conversation"):
        async with AsyncConversation(id="missing", url=url):
            pass


async def test_a_stream_from_a_gateway_survives_dropped_connections(agent, workspace, exits):
    proxy = await exits.enter_async_context(TcpProxy(urlsplit(await start_gateway(exits)).port))
    script, streamed = agent(*[sh("sleep .05")] * 15, FINISH), []
    async with AsyncConversation(
        script, workspace, url=f"http://127.0.0.1:{proxy.port}"
    ) as conversation:
        await conversation.send_message("go")
        async for event in conversation.stream():
            streamed.append(event)
            if len(streamed) % 7 == 0:
                proxy.cut()
        assert streamed == await conversation.events()
    assert proxy.links > 2


async def test_leaving_mid_run_interrupts_and_leaves_nothing_running(agent, workspace, tmp_path):
    async with AsyncConversation(agent(sh(BLOCKING_COMMAND)), workspace) as conversation:
        await conversation.send_message("go")
        await eventually((workspace / "begun").exists)
    assert processes_under(tmp_path) == []
    async with AsyncConversation(id=conversation.id) as again:
        assert payloads(await again.events(), "observation")[-1]["outcome"] == "interrupted"
        assert "begun" in await again.diff()


def test_misuse_raises_clear_errors(workspace, capfd):
    with pytest.raises(HandrailError, match="No model"), Conversation(workspace=workspace):
        pass
    with pytest.raises(HandrailError, match="`with` block"):
        Conversation().run()
    with pytest.raises(HandrailError, match="needs a key"), Conversation(url="http://127.0.0.1:1"):
        pass
    assert capfd.readouterr() == ("", "")


def test_every_public_name_is_exported():
    assert all(getattr(handrail, name) for name in handrail.__all__)
