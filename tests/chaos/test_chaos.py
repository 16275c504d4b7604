"""Conversations on a real cluster, while its parts are killed, frozen and cut off.

The seed fixes the faults and their lengths. Where they land in each run is up to the scheduler.
Commands run without a sandbox, so that they can write to a ledger outside their workspaces.
Half of those are folders that both runtimes share, and half are copies on a runtime's own disk.
"""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack
from itertools import cycle
from random import Random

import aiohttp
import pytest

from handrail._settings import load
from handrail._stack import files
from handrail.testing import ScriptedModel
from handrail_bus.tasks import background
from handrail_schemas.values import new_id
from tests.chaos import checker
from tests.chaos.cluster import Cluster
from tests.chaos.faults import FAULTS
from tests.chaos.users import User
from tests.support.bus import history, reach
from tests.support.stack import FINISH, sh
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e


async def endure(tmp_path, postgres, conversations, faults, seconds, runtime="handrail"):
    """Gives what the checker finds wrong. Each command takes about `seconds`."""
    random, ledger, calm = Random(1), tmp_path / "ledger", False

    def command():
        name = new_id()
        work = f"echo begin {name} >> {ledger}; sleep {seconds}; echo end {name} >> {ledger}"
        return f"{work}; echo {name} >> names; echo result {name}"

    def step(request):
        return FINISH if calm else sh(command() + "; printf ''" * next(asked))

    asked = cycle([False, False, True])
    (policy := tmp_path / "policy.toml").write_text("[[ask]]\ncommand = 'printf'")

    async with AsyncExitStack() as exits:
        model = exits.enter_context(ScriptedModel([step] * 10_000))
        env = {"MODEL": model.name, "BASE_URL": model.url, "SANDBOX": "local", "CONFIRM": "never"}
        env |= {"API_KEY": "key", "WORKSPACE_ROOT": str(tmp_path), "MAX_STEPS": "10000"}
        env |= {"POLICY": str(policy), "CONTEXT_WINDOW": "10000000"}
        env = {
            f"HANDRAIL_{k}": v for k, v in (env | {"DATABASE_URL": postgres.new_database()}).items()
        }
        cluster = await exits.enter_async_context(Cluster(tmp_path, env, runtime))
        cluster.postgres = postgres
        http = aiohttp.ClientSession(headers={"Authorization": "Bearer key"})
        await exits.enter_async_context(http)
        users = [User(http, cluster.gateways, Random(n)) for n in range(conversations)]
        habits = []
        for n, user in enumerate(users):
            (workspace := tmp_path / f"workspace{n}").mkdir()
            where = {"workspace": str(workspace)} if n % 2 else {}
            user.id = (await user.call("POST", json=where))["id"]
            for habit in (user.listen(), user.answer()):
                habits.append(await exits.enter_async_context(background(habit)))
            await user.say("begin")
        await eventually(
            lambda: ledger.exists() and ledger.read_text().count("begin") >= conversations
        )

        for n, fault in enumerate(faults):
            model.requests.clear()
            note = f"note {n}" + " and so on" * 60_000 * ("leader" in fault)  # it needs a blob
            user = users[n % conversations]
            await asyncio.gather(
                FAULTS[fault](cluster, random), user.say(note), user.meddle(command())
            )
            assert [habit.result() for habit in habits if habit.done()] == []
        calm = True

        logs, patches = {}, {}
        for user in users:
            state = await reach(cluster.log, user.id, lambda s: s.at_rest and not s.question)
            assert state.status == "finished", state.failure
            patches[user.id] = (await files.diff(load(), cluster.log.blobs, state)).text.decode()
        for user in users:
            events = logs[user.id] = [
                e.model_dump(mode="json") for e in await history(cluster.log, user.id)
            ]
            await eventually(lambda: user.received[-1]["seq"] >= events[-1]["seq"])  # noqa: B023
        listing = await users[0].call("GET", params={"limit": 1000, "status": "finished"})
        assert len(listing["conversations"]) == conversations

    lines = Counter(ledger.read_text().splitlines())
    everything = [event for events in logs.values() for event in events]
    voids = sum(bool(event["void"]) for event in everything)
    print(len(faults), "faults,", len(everything), "events,", voids, "void")
    restored = [e["payload"] for e in everything if e["kind"] == "restored" and not e["void"]]
    lost = sum(len(each["lost"]) for each in restored)
    print(checker.outcomes(everything), len(restored), "restores, which lost", lost)
    print(Counter((e["kind"], not e["void"]) for e in everything if e["actor"] == "user"))
    assert checker.outcomes(everything)["done"] >= conversations
    assert {bool(e["void"]) for e in everything if e["kind"] == "approval"} == {True, False}
    return [
        found
        for user in users
        for found in checker.violations(logs[user.id], user, lines, patches[user.id])
    ]


@pytest.mark.timeout(600)
async def test_one_fault_of_each_kind(tmp_path, postgres):
    assert await endure(tmp_path, postgres, 8, Random(1).sample(list(FAULTS), len(FAULTS)), 1) == []


@pytest.mark.slow
@pytest.mark.timeout(2400)
async def test_fifty_conversations_through_a_hundred_faults(tmp_path, postgres):
    faults = Random(2).sample(list(FAULTS) * 6, 6 * len(FAULTS))
    assert await endure(tmp_path, postgres, 50, faults, 4) == []


@pytest.mark.timeout(600)
async def test_the_checker_fails_without_the_at_most_once_guard(tmp_path, postgres):
    found = await endure(tmp_path, postgres, 16, ["kill host"], 12, runtime="tests.chaos.unguarded")
    assert any("ran twice" in each for each in found)
