"""Tests of the supervisor process: actions outlive their worker and never run twice."""

import asyncio
import signal
import sys

import pytest

from handrail_common.tasks import stop
from handrail_runtime.protocol import RunActionRequest, SandboxResourceLimits
from handrail_runtime.worker.supervisor_client import HostSandboxSupervisorClient
from handrail_schemas.events.payloads import ModelReplyToolCallRecord
from tests.support.processes import kill, named, processes_under
from tests.support.sandboxes import CONFINED, on_sandboxes
from tests.support.waiting import eventually

SLOW = "touch begun; until [ -e go ]; do sleep .05; done; echo x >> count; echo real"


def run(sandbox_id, claim, command, **more):
    call = ModelReplyToolCallRecord(
        action_id=f"a{claim}", tool="terminal", arguments={"command": command}
    )
    return RunActionRequest(name="test", sandbox_id=sandbox_id, claim=claim, call=call, **more)


@pytest.fixture
async def worker(home):
    async with HostSandboxSupervisorClient(home, SandboxResourceLimits(keep=False)) as supervisor:
        yield supervisor


@pytest.fixture
async def abandoned_action(home, make_launch_plan, workspace):
    """Start an action, and leave it running as if its worker had died."""
    crashing_client = HostSandboxSupervisorClient(home, SandboxResourceLimits(keep=False))
    action = run(await crashing_client.open("test", make_launch_plan()), 5, SLOW)
    waiting = asyncio.create_task(crashing_client.run(action))
    await eventually((workspace / "begun").exists)
    await stop(waiting, crashing_client._listener)
    return action


async def test_a_repeated_request_runs_the_action_once(worker, make_launch_plan, workspace):
    action = run(await worker.open("test", make_launch_plan()), 1, "echo x >> count; echo real")
    results = [
        *await asyncio.gather(worker.run(action), worker.run(action)),
        await worker.run(action),
    ]
    assert [result.output for result in results] == ["real\n"] * 3
    assert (workspace / "count").read_text() == "x\n"


EARLIER_RELEASE = """
import runpy
from handrail_runtime import protocol
protocol.GREETING = b"handrail-supervisor 1\\n"
runpy.run_module("handrail_runtime.supervisor.server", run_name="__main__")
"""


async def test_a_supervisor_of_an_earlier_release_is_replaced(worker, home, make_launch_plan):
    earlier = await asyncio.create_subprocess_exec(sys.executable, "-c", EARLIER_RELEASE, home)
    await eventually((home / "runtime" / "socket").exists)
    result = await worker.run(run(await worker.open("test", make_launch_plan()), 1, "echo real"))
    assert (result.output, await earlier.wait()) == ("real\n", -signal.SIGTERM)


async def test_a_request_with_an_older_claim_is_refused(worker, make_launch_plan, workspace):
    sandbox = await worker.open("test", make_launch_plan())
    await worker.run(run(sandbox, 9, "true"))
    assert (await worker.run(run(sandbox, 8, "touch late"))).outcome == "unknown"
    assert not (workspace / "late").exists()


async def test_a_claim_on_another_sandbox_is_never_run(worker, make_launch_plan, workspace):
    await worker.open("test", make_launch_plan())
    assert (await worker.run(run("elsewhere", 1, "touch marker"))).outcome == "unknown"
    assert not (workspace / "marker").exists()


async def test_an_action_interrupted_before_it_began_does_not_run(
    worker, make_launch_plan, workspace
):
    action = run(await worker.open("test", make_launch_plan()), 1, "touch marker", interrupted=True)
    assert (await worker.run(action)).outcome == "cancelled"
    assert not (workspace / "marker").exists()


async def test_the_next_worker_joins_the_running_action(
    abandoned_action, worker, workspace, make_launch_plan
):
    assert (
        await worker.find("test", make_launch_plan().mark)
    ).sandbox_id == abandoned_action.sandbox_id
    joined = asyncio.create_task(worker.run(abandoned_action))
    (workspace / "go").touch()
    assert (await joined).output == "real\n"
    assert (workspace / "count").read_text() == "x\n"


async def test_the_real_result_survives_the_sandbox_and_the_supervisor(
    abandoned_action, worker, workspace, tmp_path
):
    (workspace / "go").touch()
    await eventually(lambda: not processes_under(tmp_path))
    assert (await worker.run(abandoned_action)).output == "real\n"
    assert (workspace / "count").read_text() == "x\n"


@on_sandboxes("local", *CONFINED)
async def test_a_killed_supervisor_gives_an_unknown_outcome_and_leaves_no_processes(
    worker, make_launch_plan, workspace, home, kind
):
    action = asyncio.create_task(
        worker.run(run(await worker.open("test", make_launch_plan(kind)), 1, SLOW))
    )
    await eventually((workspace / "begun").exists)
    kill(named(home, "supervisor.server"))
    assert (await action).outcome == "unknown"
    await eventually(lambda: not processes_under(workspace))
    assert (
        await worker.run(run(await worker.open("test", make_launch_plan(kind)), 2, "echo ok"))
    ).output == "ok\n"


async def test_nothing_is_left_once_the_last_worker_has_gone(home, make_launch_plan, tmp_path):
    async with HostSandboxSupervisorClient(home, SandboxResourceLimits(keep=False)) as worker:
        await worker.run(run(await worker.open("test", make_launch_plan()), 1, "sleep 600 &"))
    assert processes_under(tmp_path) == []
