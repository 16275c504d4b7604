"""With the NATS permissions in infra/, each user can do its own job without any violation."""

import asyncio
import io
import json
import os
import subprocess
import sys
from contextlib import AsyncExitStack

import aiohttp
import nats
import pytest

from handrail import AsyncArchive, AsyncConversation, HandrailError
from handrail._launch.bus import open_bus
from handrail._launch.services import SERVICES, listen
from handrail._settings import load
from handrail.testing import ScriptedModel
from handrail_bus.admin import restore
from handrail_bus.admin.api_keys import ApiKeyStore
from handrail_bus.admin.backup import back_up
from handrail_bus.log import positions
from handrail_bus.nats import management, queries
from handrail_bus.nats.records import PERMANENT_BUCKET, KeyValueRecordStore
from handrail_bus.worker.crash_counts import counting_crashes
from handrail_common.tasks import background
from handrail_core.conversations import ConversationStore
from handrail_core.retention.pruner import prune
from handrail_schemas import subjects
from handrail_schemas.api.keys import CreateApiKeyRequest
from handrail_schemas.events.payloads import WORKERS, ApprovalDecisionPayload
from handrail_schemas.limits import MIB
from handrail_schemas.rpc.queries import ConversationListQuery, CostQuery
from tests.bus.fake_agent import FakeAgent, create_with_task
from tests.deploy.nats_servers import NatsServers
from tests.support.bus import append_event, read_events, wait_for_state, wait_until_idle
from tests.support.docs import examples
from tests.support.gateway import bearer, request_api
from tests.support.services import FINISH, payloads, run_services, sh, tool_results
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

LONG = "long enough to be a blob " * 40_000
SCRIPT = [sh('cat seed; echo "$TOKEN" | wc -c; echo new > made'), FINISH]


async def test_a_conversation_its_backup_and_its_restore_cause_no_permission_violation(
    servers, nodes, workspace, tmp_path, capsys
):
    (workspace / "seed").write_text("uploaded\n")
    operator = await servers.log("operator")
    async with AsyncExitStack() as exits:
        model = exits.enter_context(ScriptedModel(SCRIPT))
        listener = exits.enter_context(listen("127.0.0.1", 0))
        flags = {"model": model.name, "base_url": model.url, "confirm": "always", "api_key": "k"}
        flags["context_window"] = 10**6  # The window must fit the message LONG.
        for name in SERVICES:
            log = await servers.log(name)
            await exits.enter_async_context(
                run_services(log, name, together=False, listener=listener, **flags)
            )
        assert (
            await queries.missing_services(operator.connection, "default", [*WORKERS, "persister"])
            == []
        )

        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        key = await ApiKeyStore(operator.connection).create(
            "default", CreateApiKeyRequest(name="n", role="admin")
        )
        remote = AsyncConversation(workspace=workspace, url=url, api_key=key.key)
        await exits.enter_async_context(remote)
        await remote.set_secret("TOKEN", "twelve chars")
        await remote.send_message(LONG)

        conversations = ConversationStore(operator)
        while (state := await wait_until_ended_or_asking(operator, remote.id)).status != "finished":
            assert state.status == "waiting_for_confirmation"
            asked = payloads(await read_events(operator, remote.id), "verdict")[-1]["action_id"]
            await conversations.submit(
                remote.id, ApprovalDecisionPayload(action_id=asked, approved=True)
            )

        assert tool_results(model)[0].split()[:2] == ["uploaded", "13"]
        assert "+new" in await remote.diff()
        assert [
            e.id for e in (await conversations.list(ConversationListQuery())).conversations
        ] == [remote.id]
        await conversations.cost(CostQuery())
        await use_the_files(url, key, remote.id)
        await use_the_archive(servers, url, key, remote.id, tmp_path / "export.zip")
        await use_the_automations(url, key)
        await use_the_gateways_keys(url, key)

    events = await read_events(operator, remote.id)
    assert LONG in [each["text"] for each in payloads(events, "message")]
    stored = [each.seq async for each in operator.read(None)]
    assert await audited(servers, len(stored), capsys) == stored

    await back_up(operator.connection, file := io.BytesIO())
    async with NatsServers(tmp_path / "new", nodes) as new:
        await new.prepare()
        file.seek(0)
        async with open_bus(load(**new.flags("operator")), bare=True) as bus:
            await restore.restore(bus.log.connection, file, restore.check(file), nodes)
        await new.prepare()
        assert await read_events(await new.log("persister"), remote.id) == events
        assert (
            await KeyValueRecordStore(
                (await new.log("automation")).connection, PERMANENT_BUCKET, "automation"
            ).get("it")
        ).data
        assert servers.violations() == new.violations() == []


async def test_the_persister_may_record_a_loss_and_the_workers_may_see_it(servers):
    operator, persister = await servers.log("operator"), await servers.log("persister")
    await append_event(operator, "c", "user.created", workspace="/w")
    last = await append_event(operator, "c", "user.message", text="task")
    async with run_services(persister, "persister"):
        await ConversationStore(operator).list(ConversationListQuery())
    await management.api(operator.connection, "STREAM.MSG.DELETE.HANDRAIL", seq=last)
    for name in WORKERS:
        assert (await positions.saved_position((await servers.log(name)).connection)).seq == last
    async with run_services(persister, "persister"):
        assert (await wait_until_idle(operator, "c")).failure.code == "events_lost"
    assert servers.violations() == []


async def stop_a_run(http, definition):
    """Start a run that waits for an approval, and interrupt it by deleting its automation."""
    asking = definition | {"conversation": {"confirm": "always", "unattended": False}}
    assert (await request_api(http, "PUT", "automations/asks", json=asking))[0] == 200
    await request_api(http, "POST", "automations/asks/runs", json={})

    async def conversation():
        return (await request_api(http, "GET", "automations/asks/runs"))[1][0]["conversation"]

    await eventually(conversation)
    id = await conversation()
    assert (await request_api(http, "DELETE", "automations/asks?active_runs=stop"))[0] < 300
    events = (await request_api(http, "GET", f"conversations/{id}/events"))[1]["events"]
    assert "interrupt" in [each["kind"] for each in events]


async def use_the_automations(url, key):
    """Use automations with a saved secret, and the OpenAI route, which also stores a record."""
    daily = {"task": "Go, with made-up-value.", "schedule": {"cron": "0 9 1 1 *"}}
    daily["conversation"] = {"saved_secrets": ["SAVED"], "confirm": "never"}
    async with aiohttp.ClientSession(f"{url}/api/v1/", headers=bearer(key.key)) as http:
        await request_api(http, "PUT", "secrets/SAVED", json={"value": "made-up-value"})
        assert (await request_api(http, "PUT", "automations/it", json=daily))[0] == 200
        await request_api(http, "POST", "automations/it/runs", json={})

        async def finished():
            return (await request_api(http, "GET", "automations/it/runs"))[1][0][
                "status"
            ] == "finished"

        await eventually(finished)
        id = (await request_api(http, "GET", "automations/it/runs"))[1][0]["conversation"]
        events = (await request_api(http, "GET", f"conversations/{id}/events"))[1]["events"]
        assert "Go, with <secret:SAVED>." in [each["payload"].get("text") for each in events]
        await stop_a_run(http, daily)
        chat = {"model": "handrail", "input": "Go.", "handrail": {"confirm": "never"}}
        assert (await request_api(http, "POST", "/v1/responses", json=chat))[0] == 200


async def wait_until_ended_or_asking(log, conversation):
    stops = ("finished", "error", "waiting_for_confirmation")
    return await wait_for_state(log, conversation, lambda state: state.status in stops)


async def use_the_files(url, key, conversation):
    file = f"{url}/api/v1/conversations/{conversation}/file?path=long"
    async with aiohttp.ClientSession(headers=bearer(key.key)) as http:
        assert (await request_api(http, "PUT", file, data=LONG))[0] == 201
        assert await request_api(http, "GET", file) == (200, LONG.encode())


async def use_the_archive(servers, url, key, conversation, file):
    operator, heard = await servers.log("operator"), []
    async with (
        AsyncArchive(url=url, api_key=key.key) as archive,
        await nats.connect(servers.url("auditor")) as auditor,
    ):
        heads = await auditor.subscribe("handrail_head.*.*")
        await auditor.flush()
        await archive.export(conversation, file)
        copy = await archive.import_(file)
        assert (await archive.verify(copy)).fault is None
        while copy not in heard:
            heard.append(json.loads((await heads.next_msg(30)).data)["conversation"])
        await archive.delete(copy)
    with pytest.raises(HandrailError, match="Only the operator"):
        await prune(await servers.log("gateway"))
    assert (await prune(operator)).conversations == [copy]


async def use_the_gateways_keys(url, key):
    headers = {"Authorization": f"Bearer {key.key}"}
    async with aiohttp.ClientSession(f"{url}/api/v1/", headers=headers) as http:

        async def all_replicas_reported():
            return len((await request_api(http, "GET", "cluster"))[1]["replicas"]) == 5

        await eventually(all_replicas_reported)
        for method, path, body, status in (
            ("GET", "conversations", None, 200),
            ("POST", "keys", {"name": "n", "role": "observe"}, 201),
            ("DELETE", f"keys/{key.id}", None, 204),
        ):
            async with http.request(method, path, json=body) as answer:
                assert answer.status == status


async def audited(servers, count, capsys):
    """Return the sequence numbers that the manual's audit program prints."""
    [(_, program)] = examples("text auditor")
    exec(program, names := {})
    lines = []

    def all_printed():
        lines.extend(capsys.readouterr().out.splitlines())
        return len(lines) >= count

    capsys.readouterr()
    async with background(names["audit"](servers.url("auditor"))):
        await eventually(all_printed)
    return [int(line.split()[0]) for line in lines]


async def test_workers_of_another_tenant_share_work_and_read_a_long_log(servers):
    gateway, fake_agent = await servers.log("gateway", "other"), FakeAgent()
    await append_event(gateway, "long", "user.created", workspace="/w")
    for _ in range(40):  # Write more than the flow control window holds.
        await append_event(gateway, "long", "user.pause", padding="x" * (MIB // 4))
    assert len(await read_events(gateway, "long")) == 41

    one, two = [await servers.log("agent", "other") for _ in range(2)]
    async with fake_agent.serve(one, capacity=1), fake_agent.serve(two, capacity=1):
        for name in "abc":
            await create_with_task(gateway, name)
        for name in "abc":
            assert (await wait_until_idle(gateway, name)).status == "finished"
    async with counting_crashes(one.connection, "default.agent.a", "think:1"):
        pass
    operator = await servers.log("operator", "other")
    assert await queries.missing_services(operator.connection, "default", WORKERS) == list(WORKERS)
    assert servers.violations() == []


async def test_a_service_waits_for_its_streams_and_reconnects_after_a_server_restart(
    tmp_path, caplog
):
    async with NatsServers(tmp_path) as servers:
        starting = asyncio.create_task(servers.log("agent"))
        await eventually(lambda: "run prepare-bus" in caplog.text)
        assert not starting.done()
        env = os.environ | {"HANDRAIL_NATS_URL": servers.url("operator")}
        command = [sys.executable, "-m", "handrail._launch.bus_setup"]
        await asyncio.to_thread(subprocess.run, command, env=env, check=True)
        connection = (await starting).connection

        await servers.nodes[0].end()
        await eventually(lambda: not connection.connected)
        servers.nodes[0].start()
        await eventually(lambda: connection.connected)
        assert servers.violations() == []


@pytest.mark.parametrize("watcher", ["gateway", "operator"])
async def test_live_frames_reach_the_gateway_and_the_operator(servers, watcher):
    subject, seen = subjects.live("default", "c"), set()
    senders = {name: (await servers.log(name)).connection for name in ("agent", "runtime")}

    async def both_seen():
        for name, sender in senders.items():
            await sender.publish(subject, name.encode())
        return seen == set(senders)

    connection = (await servers.log(watcher)).connection
    async with connection.subscribe(subject, lambda message: seen.add(message.data.decode())):
        await eventually(both_seen)
