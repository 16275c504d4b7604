"""Tests in which real processes are killed or frozen during a run."""

import asyncio
import json
import os
import signal
import sys
import threading
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import pytest

from tests.support.bus import append_event, read_events, wait_until_idle
from tests.support.processes import kill, named, processes_under, running
from tests.support.services import (
    BLOCKING_COMMAND,
    FINISH,
    payloads,
    run_services,
    scripted_conversation,
    sh,
    tool_results,
)
from tests.support.waiting import eventually, wait_until

SCRIPT = [
    sh("echo 1 >> count"),
    sh(f"echo 2 >> count; {BLOCKING_COMMAND}; echo real"),
    sh("echo 3 >> count"),
    FINISH,
]


@pytest.fixture(autouse=True)
def _short_leases(home, monkeypatch):
    """Let a survivor take over sooner."""
    monkeypatch.setenv("HANDRAIL_LEASE_SECONDS", "3")


def conversation_of(process):
    return json.loads(process.stdout.readline())["conversation_id"]


@pytest.mark.parametrize("victims", ["the whole stack", "only the command"])
def test_a_run_killed_during_an_action_resumes_without_repeating_it(
    cli, workspace, tmp_path, victims
):
    model = cli.script(*SCRIPT)
    run = cli.start("run", "count", "--json")
    id = conversation_of(run)
    wait_until((workspace / "begun").exists)
    assert named(tmp_path, "nats-server")
    kill(processes_under(tmp_path) if victims == "the whole stack" else [psutil.Process(run.pid)])
    (workspace / "go").touch()
    wait_until(lambda: not processes_under(tmp_path))
    assert "Nothing is working on this conversation" in cli("show", id).stdout

    assert "Finished" in cli("resume", id[:6]).stdout
    assert (workspace / "count").read_text() == "1\n2\n3\n"
    assert ("outcome is unknown" if victims == "the whole stack" else "real\n") in tool_results(
        model
    )[1]
    assert processes_under(tmp_path) == []


def test_a_run_killed_during_a_model_call_resumes(cli, workspace, tmp_path):
    asked, killed = threading.Event(), threading.Event()

    def slow(request):
        asked.set()
        killed.wait(60)
        return sh("echo 2 >> count")

    cli.script(SCRIPT[0], slow, FINISH)
    id = conversation_of(cli.start("run", "count", "--json"))
    wait_until(asked.is_set)
    kill(processes_under(tmp_path))
    killed.set()
    cli("resume", id)
    assert (workspace / "count").read_text() == "1\n2\n"


def test_a_run_outlives_its_nats_server(cli, workspace, tmp_path):
    model = cli.script(*SCRIPT)
    run = cli.start("run", "count")
    wait_until((workspace / "begun").exists)
    kill(named(tmp_path, "nats-server"))
    (workspace / "go").touch()
    cli.finish(run)
    assert ((workspace / "count").read_text(), tool_results(model)[1]) == (
        "1\n2\n3\n",
        "real\n[exit code 0]",
    )


async def test_every_service_is_killed_and_the_run_continues_by_itself(cli, log, workspace):
    async def start_all():
        names = ("security", "runtime", "agent")
        return [await asyncio.to_thread(cli.serve, "serve", name) for name in names]

    cli.env["HANDRAIL_WORKSPACE_ROOT"] = str(workspace)
    servers = await start_all()
    async with scripted_conversation(log, workspace, SCRIPT) as (id, model):
        await eventually((workspace / "begun").exists)
        kill([psutil.Process(server.pid) for server in servers])
        (workspace / "go").touch()
        await start_all()
        assert (await wait_until_idle(log, id)).status == "finished"
    assert ((workspace / "count").read_text(), tool_results(model)[1]) == (
        "1\n2\n3\n",
        "real\n[exit code 0]",
    )


async def test_a_frozen_runtime_that_wakes_up_does_not_disturb_its_replacement(cli, log, workspace):
    cli.env["HANDRAIL_WORKSPACE_ROOT"] = str(workspace)
    for name in ("security", "agent", "runtime"):
        frozen = await asyncio.to_thread(cli.serve, "serve", name)
    script = [
        *SCRIPT[:3],
        sh("touch later; until [ -e thawed ]; do sleep .05; done; echo 4 >> count"),
        FINISH,
    ]
    async with scripted_conversation(log, workspace, script) as (id, _):
        await eventually((workspace / "begun").exists)
        frozen.send_signal(signal.SIGSTOP)
        (workspace / "go").touch()
        await asyncio.to_thread(cli.serve, "serve", "runtime")
        await eventually((workspace / "later").exists)
        frozen.send_signal(signal.SIGCONT)
        (workspace / "thawed").touch()
        assert (await wait_until_idle(log, id)).status == "finished"
        frozen.terminate()
        await asyncio.to_thread(cli.finish, frozen)
    outcomes = [result["outcome"] for result in payloads(await read_events(log, id), "observation")]
    assert (outcomes, (workspace / "count").read_text()) == (["done"] * 5, "1\n2\n3\n4\n")


def test_interrupt_stops_the_command_of_a_run_that_was_killed(cli, workspace, tmp_path):
    cli.script(*SCRIPT)
    run = cli.start("run", "count", "--json")
    id = conversation_of(run)
    wait_until((workspace / "begun").exists)
    kill([psutil.Process(run.pid)])
    cli("interrupt", id)
    assert processes_under(tmp_path) == []
    results = [event for event in cli.events("show", id) if event["kind"] == "observation"]
    assert results[-1]["payload"]["outcome"] == "interrupted"


@pytest.mark.parametrize(
    "appends", [n if n in (2, 4) else pytest.param(n, marks=pytest.mark.slow) for n in range(1, 17)]
)
async def test_a_crash_after_each_append_resumes_by_itself(cli, log, workspace, appends):
    healthy, cli.command = cli.command, [sys.executable, Path(__file__).with_name("crashing.py")]
    doomed = await asyncio.to_thread(cli.serve, "up", "--port", 0, CRASH_AFTER=str(appends))
    script = [sh("echo 1 >> count"), sh("echo 2 >> count"), FINISH]
    (workspace / "count").touch()
    async with scripted_conversation(log, workspace, script) as (id, _):
        await asyncio.to_thread(cli.finish, doomed, -signal.SIGKILL)
        cli.command = healthy
        await asyncio.to_thread(cli.serve, "up", "--port", 0)
        assert (await wait_until_idle(log, id)).status == "finished"
    lines = (workspace / "count").read_text().split()
    for line, result in zip(
        "12", payloads(await read_events(log, id), "observation"), strict=False
    ):
        assert (result["outcome"], lines.count(line)) in (
            ("done", 1),
            ("unknown", 0),
            ("unknown", 1),
        )


async def test_abandoned_sandboxes_of_a_killed_runtime_end_at_the_idle_limit(cli, log, workspace):
    cli.env |= {"HANDRAIL_WORKSPACE_ROOT": str(workspace), "HANDRAIL_SANDBOX_IDLE_SECONDS": "3"}
    runtime = await asyncio.to_thread(cli.serve, "serve", "runtime")
    async with run_services(log, "agent", "security"), AsyncExitStack() as exits:
        for n in range(10):
            script = [sh(f"touch {n}; sleep 600 &"), FINISH, sh("echo back"), FINISH]
            confirm = "always" if n < 5 else "never"  # Nobody answers the requests for approval.
            id, model = await exits.enter_async_context(
                scripted_conversation(log, workspace, script, confirm=confirm)
            )
            await wait_until_idle(log, id)
        assert running(workspace, "sleep", "600")
        kill([psutil.Process(runtime.pid)])
        await eventually(lambda: not processes_under(workspace))
        await eventually(lambda: not named(workspace.parent, "supervisor.server"))
        assert {path.stat().st_uid for path in workspace.iterdir()} == {os.getuid()}

        await asyncio.to_thread(cli.serve, "serve", "runtime")
        await append_event(log, id, "user.message", text="again")
        await wait_until_idle(log, id)
    assert tool_results(model)[-1].startswith("back\n[This ran in a new sandbox")
