"""Real processes, killed and frozen in mid-run."""

import asyncio
import json
import signal
import threading

import psutil
import pytest

from tests.support.bus import at_rest, history
from tests.support.processes import kill, named, processes_under
from tests.support.stack import FINISH, HOLD, payloads, results, scripted, sh
from tests.support.waiting import eventually, wait_until

SCRIPT = [
    sh("echo 1 >> count"),
    sh(f"echo 2 >> count; {HOLD}; echo real"),
    sh("echo 3 >> count"),
    FINISH,
]


def conversation_of(process):
    return json.loads(process.stdout.readline())["conversation_id"]


@pytest.mark.parametrize("victims", ["the whole stack", "only the command"])
def test_kill_9_in_mid_action_then_resume(cli, workspace, tmp_path, victims):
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
    assert ("outcome is unknown" if victims == "the whole stack" else "real\n") in results(model)[1]
    assert processes_under(tmp_path) == []


def test_kill_9_in_mid_thought_then_resume(cli, workspace, tmp_path):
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
    assert ((workspace / "count").read_text(), results(model)[1]) == (
        "1\n2\n3\n",
        "real\n[exit code 0]",
    )


async def test_every_service_is_killed_and_the_run_goes_on_unaided(cli, log, workspace):
    async def start_all():
        names = ("security", "runtime", "agent")
        return [await asyncio.to_thread(cli.serve, "serve", name) for name in names]

    cli.env["HANDRAIL_WORKSPACE_ROOT"] = str(workspace)
    servers = await start_all()
    async with scripted(log, workspace, SCRIPT) as (id, model):
        await eventually((workspace / "begun").exists)
        kill([psutil.Process(server.pid) for server in servers])
        (workspace / "go").touch()
        await start_all()
        assert (await at_rest(log, id)).status == "finished"
    assert ((workspace / "count").read_text(), results(model)[1]) == (
        "1\n2\n3\n",
        "real\n[exit code 0]",
    )


async def test_a_frozen_runtime_that_thaws_changes_nothing(cli, log, workspace):
    cli.env["HANDRAIL_WORKSPACE_ROOT"] = str(workspace)
    for name in ("security", "agent", "runtime"):
        frozen = await asyncio.to_thread(cli.serve, "serve", name)
    script = [
        *SCRIPT[:3],
        sh("touch later; until [ -e thawed ]; do sleep .05; done; echo 4 >> count"),
        FINISH,
    ]
    async with scripted(log, workspace, script) as (id, _):
        await eventually((workspace / "begun").exists)
        frozen.send_signal(signal.SIGSTOP)
        (workspace / "go").touch()
        await asyncio.to_thread(cli.serve, "serve", "runtime")
        await eventually((workspace / "later").exists)
        frozen.send_signal(signal.SIGCONT)
        (workspace / "thawed").touch()
        assert (await at_rest(log, id)).status == "finished"
        frozen.terminate()
        await asyncio.to_thread(cli.finish, frozen)
    outcomes = [result["outcome"] for result in payloads(await history(log, id), "observation")]
    assert (outcomes, (workspace / "count").read_text()) == (["done"] * 5, "1\n2\n3\n4\n")


def test_interrupt_stops_the_command_of_a_run_that_was_killed(cli, workspace, tmp_path):
    cli.script(*SCRIPT)
    run = cli.start("run", "count", "--json")
    id = conversation_of(run)
    wait_until((workspace / "begun").exists)
    kill([psutil.Process(run.pid)])
    cli("interrupt", id)
    assert processes_under(tmp_path) == []
    assert cli.events("show", id)[-1]["payload"]["outcome"] == "interrupted"
