"""Tests of automations from the command line, with replicas in separate processes."""

import asyncio
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from random import Random

from handrail_bus.nats.records import EXPIRING_BUCKET, KeyValueRecordStore
from handrail_core import automation_client
from handrail_schemas.api.automations import AutomationServiceRpcRequest
from tests.support.bus import read_events
from tests.support.docs import examples
from tests.support.services import FINISH, payloads
from tests.support.waiting import eventually, wait_until


def test_the_documented_automations_work_over_the_bus_and_through_a_gateway(cli, tmp_path):
    cli.script(FINISH)
    assert "No automation is running" in cli("automations", "list", status=1).stderr
    cli.env |= {
        "HANDRAIL_API_KEY": "key",
        "HANDRAIL_WEBHOOK_HOSTS": "example.invalid",
        "S": "made-up-value",
    }
    url = cli.serve("up", "--port", 0).url
    for (name, text), how in zip(
        examples("toml automation"), ({}, {"HANDRAIL_URL": url}), strict=True
    ):
        (file := tmp_path / f"{name}.toml").write_text(text.replace("\n", "\r\n"), "utf-16")
        assert name in cli("automations", "set", name, file, "--signing-secret", "S", **how).stdout
    assert (
        "github webhook /hooks/default/issues/"
        in cli("automations", "list", HANDRAIL_URL=url).stdout
    )
    cli("automations", "run", "issues")
    wait_until(lambda: "finished" in cli("automations", "runs", "issues").stdout)
    cli("automations", "delete", "nightly", HANDRAIL_URL=url)
    assert [each["name"] for each in cli.events("automations", "list")] == ["issues"]
    made = cli("subscriptions", "set", "audit", "https://example.invalid/in", "--kind", "nobody.*")
    assert made.stdout.startswith("whsec_")
    assert "example.invalid" in cli("subscriptions", "list", HANDRAIL_URL=url).stdout
    cli("subscriptions", "delete", "audit")


async def test_each_tick_starts_one_run_even_if_replicas_are_killed(cli, log):
    cli.script(FINISH)
    for service in ("agent", "security", "runtime"):
        cli.serve("serve", service)
    replicas, random = [cli.serve("serve", "automation") for _ in range(2)], Random(0)
    definition = {"task": "At {{ time }}", "schedule": {"cron": "*/2 * * * * *"}, "concurrency": 20}

    async def request_automation(do, **body):
        return await automation_client.send_request(
            log.connection, AutomationServiceRpcRequest(do=do, name="it", body=body)
        )

    await request_automation("put", **definition)
    runs = KeyValueRecordStore(log.connection, EXPIRING_BUCKET, "run")
    for _ in range(3):
        seen = max([0, *[record.revision async for record in runs.since(0)]])
        # Wait for a new tick, or for an existing run to change.
        await eventually(lambda seen=seen: anext(runs.since(seen), None))
        await asyncio.sleep(random.choice([0, 0.01, 0.05]))
        for replica in replicas:
            replica.kill()
        replicas = await asyncio.gather(
            *(asyncio.to_thread(cli.serve, "serve", "automation") for _ in replicas)
        )
    now = datetime.now(UTC)

    async def caught_up():
        return datetime.fromisoformat((await request_automation("runs"))[0]["at"]) > now

    async def finished():
        return {run["status"] for run in await request_automation("runs")} == {"finished"}

    await eventually(caught_up)
    await request_automation("put", **definition, enabled=False)
    await eventually(finished)
    done = (await request_automation("runs"))[::-1]
    times = [datetime.fromisoformat(run["at"]) for run in done]
    assert {later - earlier for earlier, later in pairwise(times)} == {timedelta(seconds=2)}
    assert sorted(await log.conversations()) == sorted(run["conversation"] for run in done)
    for run, time in zip(done, times, strict=True):
        events = await read_events(log, run["conversation"])
        [task] = payloads(events, "message")
        assert (time.isoformat() in task["text"], len(payloads(events, "action"))) == (True, 1)
