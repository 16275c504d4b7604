"""Runs conversations on a real cluster, while its processes are killed, frozen and disconnected.

The seed fixes the faults and their durations, but their timing in a conversation varies between
runs. Commands run in bubblewrap, and write to a ledger outside their workspaces. Half of the
workspaces are folders that both runtimes share, and half are copies on a runtime's own disk.
"""

import asyncio
import os
from base64 import b64encode
from collections import Counter
from contextlib import AsyncExitStack, suppress
from datetime import datetime, timedelta
from itertools import pairwise
from random import Random

import aiohttp
import pytest

from handrail.testing import ScriptedModel
from handrail_common.tasks import background
from handrail_core import automation_client
from handrail_schemas.api.automations import AutomationServiceRpcRequest
from handrail_schemas.errors import ServiceUnavailableError
from tests.chaos import checker
from tests.chaos.faults import FAULTS
from tests.chaos.users import SimulatedUser
from tests.chaos.workload import SCHEDULE, SECRET, TASK, CommandLedger, Workload
from tests.support.bus import read_events, wait_for_state
from tests.support.cluster import Cluster
from tests.support.patches import recorded_patch
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e


async def run_with_faults(tmp_path, postgres, conversations, faults, seconds, runtime="handrail"):
    """Run conversations through the faults, and return the violations that the checker finds."""
    random, varied = Random(1), len(faults) > 1
    (policy := tmp_path / "policy.toml").write_text("[[ask]]\ncommand = 'printf'")

    async def request_automation(do, **body):
        async def attempt():
            with suppress(ServiceUnavailableError):
                request = AutomationServiceRpcRequest(do=do, name="it", body=body)
                return [await automation_client.send_request(cluster.log.connection, request)]

        return (await eventually(attempt))[0]

    async with AsyncExitStack() as exits:
        ledger = exits.enter_context(CommandLedger(tmp_path / "shown"))
        work = Workload(ledger, seconds, varied)
        model = exits.enter_context(ScriptedModel(work.scripts))
        env = {"MODEL": model.name, "BASE_URL": model.url, "CONFIRM": "never", "API_KEY": "key"}
        env |= {"WORKSPACE_ROOT": str(tmp_path / "workspaces"), "MAX_STEPS": "10000"}
        env |= {"POLICY": str(policy), "CONTEXT_WINDOW": "16000", "CHECK": "true"}
        env |= {f"{n}_KEY": b64encode(os.urandom(32)).decode() for n in ("SECRETS", "AUTOMATION")}
        env |= {"DATABASE_URL": postgres.new_database()}
        env = {f"HANDRAIL_{name}": value for name, value in env.items()}
        env["PATH"] = f"{os.environ['PATH']}:{ledger.path.parent}"
        (tmp_path / "workspaces").mkdir()
        cluster = await exits.enter_async_context(Cluster(tmp_path, env, runtime))
        cluster.postgres = postgres
        http = aiohttp.ClientSession(headers={"Authorization": "Bearer key"})
        await exits.enter_async_context(http)
        users = [SimulatedUser(http, cluster.gateways, Random(n)) for n in range(conversations)]
        user_tasks = []
        for n, user in enumerate(users):
            work.prepare_workspace(workspace := tmp_path / "workspaces" / str(n))
            where = {"workspace": str(workspace)} if n % 2 else {}
            # The first user sends the long notes.
            where |= {} if n else {"context_window": 10_000_000}
            user.id = (await user.call("POST", json=where | {"secrets": {"TOKEN": SECRET}}))["id"]
            for user_task in (user.listen(), user.answer()):
                user_tasks.append(await exits.enter_async_context(background(user_task)))
            await user.say(TASK)
        await request_automation("put", **SCHEDULE)
        await eventually(lambda: len(ledger.begun()) >= conversations)

        for n, fault in enumerate(faults):
            model.requests.clear()
            # A note that is sent while a leader is killed is long enough to need a blob.
            note = f"note {n}" + " and so on" * 60_000 * ("leader" in fault)
            user = users[0 if "leader" in fault else n % conversations]
            await asyncio.gather(
                FAULTS[fault](cluster, random), user.say(note), user.interfere(work.command())
            )
            assert [user_task.result() for user_task in user_tasks if user_task.done()] == []
        work.finishing = True
        await request_automation("put", **SCHEDULE, enabled=False)

        logs, patches = {}, {}
        for user in users:
            state = await wait_for_state(
                cluster.log, user.id, lambda s: s.is_idle and not s.question
            )
            assert state.status == "finished", state.failure
            patches[user.id] = await recorded_patch(cluster.log.blobs, state)
        for user in users:
            events = logs[user.id] = [
                e.model_dump(mode="json") for e in await read_events(cluster.log, user.id)
            ]
            await eventually(lambda: user.received[-1]["seq"] >= events[-1]["seq"])  # noqa: B023

        async def all_ran():
            return {run["status"] for run in await request_automation("runs")} <= {"finished"}

        await eventually(all_ran)
        ticks = sorted(
            datetime.fromisoformat(run["at"]) for run in await request_automation("runs")
        )
        assert {later - earlier for earlier, later in pairwise(ticks)} <= {timedelta(seconds=15)}
        listing = await users[0].call("GET", params={"limit": 1000, "status": "finished"})
        assert len(listing["conversations"]) == conversations + len(ticks)
        others = set(await cluster.log.conversations()) - logs.keys()
        for id in others:
            assert (await wait_for_state(cluster.log, id, lambda s: s.is_idle)).failure is None

    everything = [event for events in logs.values() for event in events]
    voids = sum(bool(event["void"]) for event in everything)
    print(len(faults), "faults,", len(everything), "events,", voids, "void")
    restored = [e["payload"] for e in everything if e["kind"] == "restored" and not e["void"]]
    lost = sum(len(each["lost"]) for each in restored)
    print(checker.outcomes(everything), len(restored), "restores, which lost", lost)
    print(Counter((e["kind"], not e["void"]) for e in everything if e["actor"] == "user"))
    assert checker.outcomes(everything)["done"] >= conversations
    assert {bool(e["void"]) for e in everything if e["kind"] == "approval"} == {True, False}
    used = Counter(e["kind"] for e in everything if not e["void"])
    tools = Counter(c["tool"] for e in everything for c in e["payload"].get("calls", ()))
    print(used, tools, len(ticks), "scheduled runs,", len(others) - len(ticks), "sub-agents")
    if varied:
        assert {"condensation", "routine", "child", "secret", "checkpoint"} <= used.keys()
        assert {"python", "mcp__odd__sh"} <= tools.keys()
        assert len(ticks) > 1
    assert SECRET not in str(everything)
    found = [f"{line} ran twice" for line, times in ledger.begun().items() if times > 1]
    for user in users:
        found += checker.violations(logs[user.id], user, ledger.lines, patches[user.id])
    return found


@pytest.mark.timeout(600)
async def test_the_guarantees_hold_through_one_fault_of_each_kind(tmp_path, postgres):
    assert (
        await run_with_faults(tmp_path, postgres, 8, Random(1).sample(list(FAULTS), len(FAULTS)), 1)
        == []
    )


@pytest.mark.slow
@pytest.mark.timeout(3600)
async def test_the_guarantees_hold_for_fifty_conversations_through_a_hundred_faults(
    tmp_path, postgres
):
    faults = Random(2).sample(list(FAULTS) * 5, 5 * len(FAULTS))
    assert await run_with_faults(tmp_path, postgres, 50, faults, 4) == []


@pytest.mark.timeout(600)
@pytest.mark.slow
async def test_the_checker_fails_without_the_at_most_once_guard(tmp_path, postgres):
    found = await run_with_faults(
        tmp_path, postgres, 16, ["kill host"], 12, runtime="tests.chaos.unguarded"
    )
    assert any("ran twice" in each for each in found)
