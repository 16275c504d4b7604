"""Tests of a user's own functions as tools, through the whole stack."""

import asyncio
import base64
import json
import os
import subprocess
import sys
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from handrail import Agent, AsyncConversation, Conversation, risk
from handrail._backends.tools.function_runner import host_functions
from handrail._backends.tools.functions import UserFunctionToolAdapter
from handrail._settings import load as settings
from handrail.testing import ScriptedModel, call
from handrail_core.conversations import ConversationStore
from handrail_schemas import limits
from tests.deploy.nats_servers import NatsServers
from tests.mcp.test_signatures import add, book
from tests.support.bus import wait_until_idle
from tests.support.gateway import run_gateway
from tests.support.images import png
from tests.support.services import (
    FINISH,
    WORKERS,
    run_services,
    scripted_conversation,
    tool_results,
)
from tests.support.waiting import eventually

TOKEN = "made-up-token-1234"


async def test_calls_pass_through_verdict_and_masking(scripted_run, workspace, home):
    ran = []

    @risk("HIGH")
    def deploy(where: str) -> None:
        ran.append((where, os.getpid()))
        (workspace / "deployed").touch()

    def leak() -> str:
        raise ValueError("x" * (limits.OUTPUT_CHARS // 3 - 20) + TOKEN + "y" * 100_000)

    def chart() -> bytes:
        return png()

    async def drive(conversation):
        for where in ("staging", "production"):
            [asked] = (await conversation.run()).pending
            assert (asked.tool, asked.arguments) == ("user__deploy", {"where": where})
            await conversation.approve(asked.action_id, always=True)
        await conversation.run()

    home.mkdir()
    (home / "policy.toml").write_text('[[deny]]\ntool = "user__book"')
    staging = call("user__deploy", where="staging")
    *results, leaked, _ = await scripted_run(
        call("add", a="40", b=2),
        call("user__book", day="2027-01-04", guests=[]),
        *(staging, staging, call("user__deploy", where="production")),
        call("user__leak"),
        call("user__chart"),
        agent={"functions": [add, book, deploy, leak, chart]},
        secrets={"TOKEN": TOKEN},
        during=drive,
    )
    assert results == ["42", "[Not run: the policy forbids it]", *["[no output]"] * 3]
    assert ran == [(where, os.getpid()) for where in ("staging", "staging", "production")]
    assert leaked.startswith("Error: ValueError: xxx")
    assert "made-up" not in str(scripted_run.events)
    assert base64.b64encode(png()).decode() in json.dumps(scripted_run.model.requests[-1])
    assert ["deployed"] in [
        checkpoint["files"] for checkpoint in scripted_run.payloads("checkpoint")
    ]
    files = (path for path in home.rglob("*") if path.is_file())
    assert [path for path in files if TOKEN.encode() in path.read_bytes()] == []


async def test_an_interrupt_cancels_a_call_and_a_long_one_is_waited_for(scripted_run, monkeypatch):
    monkeypatch.setattr(limits, "FUNCTION_SILENCE_SECONDS", 2)
    go, seen = asyncio.Event(), []

    async def wait() -> str:
        try:
            seen.append("begun")
            await go.wait()
            return "gone"
        finally:
            seen.append("over")

    async def drive(conversation):
        async def has_several_heartbeats():
            return sum(event.kind == "handling" for event in await conversation.events()) > 5

        await eventually(lambda: seen)
        await conversation.interrupt()
        await eventually(lambda: len(seen) == 2)
        running = asyncio.create_task(conversation.run())
        await eventually(has_several_heartbeats)
        go.set()
        await running

    calls = [call("user__wait")] * 2
    results = await scripted_run(*calls, agent={"functions": [wait]}, during=drive)
    assert results == ["It may still run.", "gone"]


@pytest.mark.e2e
def test_the_sync_sdk_runs_a_function_with_text_tool_calls(workspace):
    written = '<tool_call>[{"name": "user__add", "arguments": {"a": 6}}]</tool_call>'
    with ScriptedModel([written, "Seven."]) as model:
        agent = Agent(model.name, base_url=model.url, tool_calls="text", functions=[add])
        with Conversation(agent, workspace) as conversation:
            conversation.send_message("task")
            assert conversation.run().result == "Seven."
    first, *_, last = model.requests[-1]["messages"]
    assert "- user__add: Add two numbers.\n  a (integer)\n" in first["content"]
    assert last["content"] == '<tool_result name="user__add">\n7\n</tool_result>'


async def test_a_sub_agents_call_runs_once_with_two_clients_on_a_gateway(
    scripted_run, log, workspace
):
    ran = []

    @risk("LOW")
    def count() -> int:
        ran.append(1)
        return len(ran)

    def first(request):
        if "sub-agent. Another" in request["messages"][0]["content"]:
            return [call("user__count"), call("user__add", a=1)]
        return call("delegate", tasks=[{"task": "count"}])

    def second(request):
        results = [m["content"] for m in request["messages"] if m["role"] == "tool"]
        return call("finish", message=" ".join(results))

    async with run_gateway(*WORKERS) as served:
        via_gateway = {"url": served.url, "api_key": "key"}

        async def drive(conversation):
            async with AsyncConversation(
                Agent(functions=[count]), id=conversation.id, **via_gateway
            ):
                await conversation.run()

        agent = {"functions": [count, add]}
        [report] = await scripted_run(
            first, second, agent=agent, during=drive, mode="plan", **via_gateway
        )
    assert "\n1 [Not run: plan mode has only" in report
    assert ran == [1]


@pytest.mark.slow
async def test_another_runtime_takes_over_waiting_for_a_running_function(log, workspace):
    begun, go = [], asyncio.Event()

    async def wait() -> str:
        begun.append(1)
        await go.wait()
        return "done at last"

    backend = SimpleNamespace(
        settings=settings(functions=[wait]), conversations=ConversationStore(log)
    )
    script = [call("user__wait"), FINISH]
    async with (
        run_services(log, "agent", "security"),
        scripted_conversation(
            log, workspace, script, registered=[UserFunctionToolAdapter(wait).spec]
        ) as (
            id,
            model,
        ),
        host_functions(backend, id),
    ):
        async with run_services(log, "runtime"):
            await eventually(lambda: begun)
        go.set()
        async with run_services(log, "runtime"):
            await wait_until_idle(log, id)
    assert (tool_results(model), begun) == (["done at last"], [1])


EXITING_CLIENT = """
import os, sys
from handrail import Agent, Conversation

def live() -> str:
    return "here"

def die() -> None:
    open("ran", "a").write("once")
    os._exit(0)

agent = Agent(sys.argv[1], base_url=sys.argv[2], functions=[live, die])
with Conversation(agent, upload=False) as talk:
    talk.send_message("task")
    talk.run()
"""


@pytest.mark.e2e
async def test_on_a_bus_with_accounts_the_model_is_told_that_the_client_has_exited(
    workspace, tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, "FUNCTION_SILENCE_SECONDS", 2)
    script = [call("user__live"), call("user__die"), call("user__live"), FINISH]
    async with AsyncExitStack() as exits:
        model = exits.enter_context(ScriptedModel(script))
        servers = await exits.enter_async_context(NatsServers(tmp_path / "bus"))
        await servers.prepare("default")
        for name in WORKERS:
            await exits.enter_async_context(run_services(await servers.log(name), name))
        env = os.environ | {"HANDRAIL_NATS_URL": servers.url("operator")}
        command = [sys.executable, "-c", EXITING_CLIENT, model.name, model.url]
        await asyncio.to_thread(subprocess.run, command, cwd=workspace, env=env, check=True)
        await eventually(lambda: len(model.requests) == 4)
    before, during, after = tool_results(model)
    assert before == "here"
    assert "outcome is unknown: the program that was running it is gone" in during
    assert after == "Error: Not run: the program that has this tool is gone."
    assert (workspace / "ran").read_text() == "once"


@pytest.mark.e2e
def test_a_package_registers_a_tool_by_entry_point(workspace, tmp_path):
    (info := tmp_path / "site" / "tides-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: tides\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[handrail.tools]\ntide = tides:high\nother = tides:high"
    )
    (info.parent / "tides.py").write_text("def high(port: str): return f'{port} at noon'")
    with ScriptedModel([call("user__tide", port="Bergen"), FINISH]) as model:
        flags = ["--model", model.name, "--base-url", model.url, "--function", "tide"]
        shown = subprocess.check_output(
            [sys.executable, "-P", "-m", "handrail", "run", "task", *flags],
            cwd=workspace,
            env=os.environ | {"PYTHONPATH": str(info.parent)},
            stdin=subprocess.DEVNULL,
            text=True,
        )
    assert tool_results(model) == ["Bergen at noon"]
    assert "Bergen at noon" in shown
    assert "user__other" not in str(model.requests[0]["tools"])


@pytest.mark.e2e
def test_a_file_that_a_function_leaves_open_is_flushed_when_the_command_exits(workspace, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "notes.py").write_text(  # A class is in a reference cycle, so it must be collected.
        f"class Notes: file = open({str(site / 'notes.txt')!r}, 'w')\n"
        "def note(text: str): Notes.file.write(text)"
    )
    with ScriptedModel([call("user__note", text="kept"), FINISH]) as model:
        flags = ["--model", model.name, "--base-url", model.url, "--function", "notes:note"]
        subprocess.run(
            [sys.executable, "-P", "-m", "handrail", "run", "task", *flags],
            cwd=workspace,
            env=os.environ | {"PYTHONPATH": str(site)},
            stdin=subprocess.DEVNULL,
            check=True,
        )
    assert (site / "notes.txt").read_text() == "kept"
