"""Tests of `handrail backup` and `handrail restore`."""

import asyncio
import os
import re
import shutil
import subprocess
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path

import pytest

from handrail._launch.bus import open_bus
from handrail._settings import load
from handrail_bus.admin import backup_file
from handrail_bus.nats import management
from handrail_common.tasks import background
from handrail_schemas.errors import HandrailError
from handrail_schemas.limits import MIB
from tests.support.bus import append_event
from tests.support.nats_cluster import NatsCluster
from tests.support.processes import kill, processes_under
from tests.support.services import BLOCKING_COMMAND, FINISH, run_services, sh
from tests.support.waiting import eventually, wait_until

LONG = "long enough to be a blob " * 40_000


@asynccontextmanager
async def embedded(home, tenant="default"):
    async with open_bus(load(home=home, tenant=tenant)) as bus:
        yield bus.log


async def create_conversation_with_blob(home, tenant="default"):
    """Create a stopped conversation in which one event has a blob."""
    async with embedded(home, tenant) as log:
        await append_event(log, "c", "user.created", workspace="/w")
        await append_event(log, "c", "user.message", text=f"{tenant} {LONG}")
        await append_event(log, "c", "user.interrupt")
        return await everything(log)


async def everything(log):
    async with aclosing(log.read(None)) as events:
        return [event.model_dump() async for event in events]


async def run(cli, *arguments, **how):
    return await asyncio.to_thread(cli, *arguments, **how)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup"


def test_a_run_is_backed_up_destroyed_restored_and_finished(cli, home, workspace, file, tmp_path):
    steps = [sh("echo one >> ledger"), [sh(BLOCKING_COMMAND), sh("echo two >> ledger")]]
    model = cli.script(*steps, sh("echo three >> ledger"), FINISH)
    first = cli.start("run", "the task", "--confirm", "never")
    wait_until((workspace / "begun").exists)
    cli("backup", file)
    before = cli.events("show", id := cli.latest()["id"])
    (workspace / "go").touch()
    wait_until(lambda: "two" in (workspace / "ledger").read_text())
    cli.finish(first)
    kill(processes_under(tmp_path))
    shutil.rmtree(home)
    (workspace / "ledger").write_text("")

    assert id in cli("restore", file).stdout
    assert (cli.latest()["id"], cli.latest()["status"]) == (id, "paused")
    assert cli.events("show", id)[: len(before)] == before
    cli("resume", id)
    assert cli.latest()["status"] == "finished"
    assert (workspace / "ledger").read_text() == "three\n"
    told = [str(message["content"]) for message in model.requests[-1]["messages"]]
    assert any("outcome is unknown" in each for each in told)
    assert any("restored this conversation from a backup" in each for each in told)
    assert file.stat().st_mode & 0o777 == 0o600


async def test_services_do_not_start_work_that_was_due_in_a_restored_backup(
    cli, home, workspace, file, tmp_path
):
    model = cli.script(FINISH)
    settings = {"workspace": str(workspace), "model": model.name, "base_url": model.url}
    for tenant in ("default", "other"):
        async with embedded(home, tenant) as log:
            await append_event(log, "old", "user.created", **settings)
            await append_event(log, "old", "user.message", text="before the backup")
    await run(cli, "backup", file)
    said = await run(cli, "restore", file, HANDRAIL_HOME=str(tmp_path / "new"))
    assert sorted(said.stdout.splitlines()[2:]) == ["  old", "  old (tenant other)"]

    async with embedded(tmp_path / "new", "other") as log:
        await append_event(log, "new", "user.created", **settings)
        await append_event(log, "new", "user.message", text="after the restore")
        async with run_services(log, "agent", model=model.name, base_url=model.url):
            await eventually(lambda: agent_has_no_pending_wakeups(log))
    assert [request["messages"][-1]["content"] for request in model.requests] == [
        "after the restore"
    ]


async def agent_has_no_pending_wakeups(log):
    info = await management.api(log.connection, "CONSUMER.INFO.HANDRAIL.agent:other:default")
    return info["num_pending"] == info["num_ack_pending"] == 0


@pytest.mark.slow
async def test_a_backup_moves_from_one_node_to_a_cluster_and_back(cli, home, file, tmp_path):
    logs = {
        tenant: await create_conversation_with_blob(home, tenant) for tenant in ("default", "other")
    }
    await run(cli, "backup", file)
    async with NatsCluster(tmp_path / "cluster") as nodes:
        await run(cli, "restore", file, **nodes.env)
        await (await nodes.leader()).end()
        await eventually(lambda: streams_have_leaders(nodes))
        await run(cli, "backup", file, **nodes.env)
    await run(cli, "restore", file, HANDRAIL_HOME=str(tmp_path / "new"))
    for tenant, events in logs.items():
        async with embedded(tmp_path / "new", tenant) as log:
            assert await everything(log) == events
            assert events[1]["payload"]["text"] == f"{tenant} {LONG}"


async def streams_have_leaders(nodes):
    """Return whether each stream has a live leader again."""
    living = {node.name for node in nodes.nodes if node.process.poll() is None}
    with suppress(HandrailError):
        streams = (await management.api(nodes.log.connection, "STREAM.LIST", 2))["streams"]
        led = [each for each in streams if each["cluster"].get("leader") in living]
        ours = [each for each in led if not each["config"]["name"].startswith("KV_")]
        return [len(each["cluster"]["replicas"]) for each in ours] == [2, 2, 2]


async def test_a_backup_has_the_blobs_of_events_that_were_written_during_it(
    cli, log, file, tmp_path
):
    async def write():
        for n in range(10_000):
            await append_event(log, "c", "user.message", text=f"{n} {os.urandom(300_000).hex()}")

    async with background(write()):
        await eventually(log.last_seq)
        await run(cli, "backup", file)
    await run(cli, "restore", file, HANDRAIL_HOME=str(tmp_path / "new"))
    async with embedded(tmp_path / "new") as restored:
        events = await everything(restored)
    assert 0 < len(events) < await log.last_seq()
    assert all(len(event["payload"]["text"]) > 600_000 for event in events)


@pytest.mark.slow
async def test_a_backup_streams_through_a_pipe_in_bounded_memory(cli, log, tmp_path):
    names = [await log.blobs.put(os.urandom(8 * MIB)) for _ in range(24)]
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    new = cli.env | {"HANDRAIL_HOME": str(tmp_path / "new")}
    with (
        subprocess.Popen([*cli.command, "backup", "-"], env=cli.env, **piped) as source,
        subprocess.Popen([*cli.command, "restore", "-"], env=new, stdin=source.stdout) as sink,
    ):
        peaks = await asyncio.gather(peak_memory(source), peak_memory(sink))
    assert (source.wait(), sink.wait()) == (0, 0)
    assert max(peaks) < 130 * MIB
    async with embedded(tmp_path / "new") as restored:
        assert all([await restored.blobs.get(name) for name in names])


async def peak_memory(process):
    peaks, status = [], Path(f"/proc/{process.pid}/status")
    # The loop ends when the process exits.
    while found := re.search(r"VmHWM:\s*(\d+)", status.read_text()):
        peaks.append(int(found[1]) * 1024)
        await asyncio.sleep(0.02)
    return peaks[-1]


async def test_a_valid_backup_can_be_restored_after_an_invalid_one(cli, home, file, tmp_path):
    events = await create_conversation_with_blob(home)
    await run(cli, "backup", file)
    whole, cli.env["HANDRAIL_HOME"] = file.read_bytes(), str(tmp_path / "new")
    with file.open("rb") as good, (tmp_path / "unsound").open("wb") as unsound:
        writer, records = backup_file.BackupWriter(unsound), list(backup_file.read(good))
        for record in [*records[:-1], b"whole as a file, but no snapshot"]:
            writer.add(record)
        writer.end()
    (tmp_path / "short").write_bytes(whole[:-40])
    (tmp_path / "foreign").write_text("-- PostgreSQL database dump\n")
    for name, words in {
        "short": "cut short",
        "foreign": "not a backup",
        "missing": "No such file",
        "unsound": "did not restore OBJ_",
    }.items():
        [line] = (await run(cli, "restore", tmp_path / name, status=1)).stderr.splitlines()
        assert words in line
    async with embedded(tmp_path / "new") as log:
        assert await everything(log) == []
        await run(cli, "restore", file)
        assert "holds data" in (await run(cli, "restore", file, status=1)).stderr
        assert await everything(log) == events


async def test_a_restore_onto_a_bus_with_workers_is_refused(cli, home, file, tmp_path):
    await create_conversation_with_blob(home)
    await run(cli, "backup", file)
    cli.env["HANDRAIL_HOME"] = str(tmp_path / "new")
    async with embedded(tmp_path / "new", "other") as log:
        async with run_services(log, "agent"):
            refused = await run(cli, "restore", file, status=1)
        assert "The agent service is connected" in refused.stderr
        await run(cli, "restore", file)


async def test_nothing_starts_on_a_half_restored_bus(cli, home, file, tmp_path):
    events = await create_conversation_with_blob(home)
    async with embedded(home) as log:
        for _ in range(8):  # These blobs make the restore slow enough to kill half-way.
            await log.blobs.put(os.urandom(8 * MIB))
    await run(cli, "backup", file)
    cli.env["HANDRAIL_HOME"] = str(tmp_path / "new")
    async with embedded(tmp_path / "new") as log:

        async def log_is_back():
            with suppress(HandrailError):
                return await log.last_seq()

        first = cli.start("restore", file)
        await eventually(log_is_back)
        first.kill()
        assert "run `handrail restore` again" in (await run(cli, "up", status=1)).stderr
        await run(cli, "restore", file)
        assert await everything(log) == events


@pytest.mark.slow
async def test_a_restore_to_a_cluster_can_be_repeated_after_it_was_killed(cli, log, file, tmp_path):
    names = [await log.blobs.put(os.urandom(8 * MIB)) for _ in range(4)]
    await run(cli, "backup", file)
    async with NatsCluster(tmp_path / "cluster") as nodes:
        first = cli.start("restore", file, **nodes.env)
        begun = "Starting restore for stream '$G > OBJ_"
        await eventually(lambda: any(node.said(begun) for node in nodes.nodes))
        first.kill()
        await run(cli, "restore", file, **nodes.env)
        assert all([await nodes.log.blobs.get(name) for name in names])


def test_a_failed_backup_leaves_the_earlier_one_and_nothing_else(cli, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    cli("backup", folder / "latest")
    earlier = (folder / "latest").read_bytes()
    cli("backup", folder / "latest", status=1, HANDRAIL_NATS_URL="nats://127.0.0.1:1")
    assert {each.name: each.read_bytes() for each in folder.iterdir()} == {"latest": earlier}
    assert "not a plain file" in cli("backup", folder, status=1).stderr
    assert "Choose another place" in cli("backup", folder / "no" / "file", status=1).stderr


async def test_a_good_backup_is_never_replaced_by_one_of_the_wrong_bus(cli, home, file, tmp_path):
    await create_conversation_with_blob(home)
    await run(cli, "backup", file)
    good = file.read_bytes()
    for wrong, cause in [
        ({"HANDRAIL_URL": "http://127.0.0.1:1"}, "names a gateway"),
        ({"HANDRAIL_HOME": str(tmp_path / "other")}, "log is empty"),
    ]:
        assert cause in (await run(cli, "backup", file, status=1, **wrong)).stderr
    assert file.read_bytes() == good
    assert "is whole" in (await run(cli, "restore", file, "--check")).stdout
    file.write_bytes(good[:-10])
    await run(cli, "restore", file, "--check", status=1)
