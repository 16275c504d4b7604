"""A full disk or a full bus is reported, and deleting and pruning still work."""

import random
import re
import shlex
import shutil
from contextlib import suppress

import pytest

from handrail._launch import nats_server
from handrail._launch.bus import open_bus
from handrail._settings import load
from handrail_bus.nats.connection import BusStorageFullError
from handrail_core.conversations import ConversationStore
from handrail_core.retention import pruner
from handrail_schemas.errors import StateConflictError
from handrail_schemas.events.payloads import ConversationDeletedPayload, UserMessagePayload
from tests.bus.fake_agent import FakeAgent, create_with_task
from tests.support.bus import append_event
from tests.support.services import FINISH, sh


def test_on_a_full_disk_a_conversation_can_be_found_deleted_and_pruned(cli, workspace, tmp_path):
    """The small disk exists only in the command's own mount namespace."""
    (disk := tmp_path / "small").mkdir()
    (workspace / "large").write_bytes(random.Random(1).randbytes(9_000_000))
    cli.script(sh("echo 1 > a"), FINISH)
    handrail = shlex.join(cli.command)
    steps = f"""
        {handrail} run go --sandbox local --confirm never > /dev/null; echo "status $?"
        cat /dev/zero > {disk}/filler 2> /dev/null
        {handrail} list > {tmp_path}/list; echo "status $?"
        cat /dev/zero >> {disk}/filler 2> /dev/null
        {handrail} delete --yes $(tail -n 1 {tmp_path}/list | head -c 16); echo "status $?"
        {handrail} list; echo "status $?"
    """
    small = ["--dev-bind", "/", "/", "--size", str(128 << 20), "--tmpfs", str(disk)]
    cli.command = [shutil.which("bwrap"), *small, "sh", "-c", steps]
    done = cli(HANDRAIL_HOME=str(disk / "data"))
    assert re.findall(r"status (\d+)", done.stdout) == ["0", "1", "0", "0"], done
    assert "Removed the events of 1 conversation" in done.stdout
    assert "There are no conversations yet." in done.stdout
    [named] = done.stderr.splitlines()
    assert re.search("is full. Free some space.*handrail delete", named)


async def test_a_run_whose_workers_have_stopped_can_be_deleted(log):
    await create_with_task(log)
    assert await ConversationStore(log).delete("c", ConversationDeletedPayload(by="ann")) == ["c"]


async def test_the_run_that_has_filled_the_bus_can_be_deleted(monkeypatch):
    monkeypatch.setattr(nats_server, "_CONFIG", nats_server._CONFIG.replace("1000000GB", "2MB"))
    async with open_bus(load()) as bus, FakeAgent(held=True).serve(log := bus.log):
        await create_with_task(log)
        with pytest.raises(StateConflictError, match="Interrupt it first"):
            await ConversationStore(log).delete("c", ConversationDeletedPayload(by="ann"))
        for size in (50_000, 1000):
            with suppress(BusStorageFullError):
                while True:
                    await append_event(log, "c", "user.x", text="x" * size)
        assert await ConversationStore(log).delete("c", ConversationDeletedPayload(by="ann")) == [
            "c"
        ]


@pytest.mark.parametrize("filled_with", ["blobs", "events"])
async def test_deleting_and_pruning_work_on_a_bus_at_its_storage_limit(monkeypatch, filled_with):
    monkeypatch.setattr(nats_server, "_CONFIG", nats_server._CONFIG.replace("1000000GB", "2MB"))
    async with open_bus(load()) as bus:
        log, source, noise = bus.log, ConversationStore(bus.log), random.Random(1)
        for id in ("small", "large"):
            await append_event(log, id, "user.created", workspace="/w")

        async def store_blobs():
            for _ in range(100):
                blob = await log.blobs.put(noise.randbytes(100_000))
                await append_event(log, "large", "user.unknown", blob=blob)

        async def append_events(size):
            for _ in range(1000):
                await append_event(log, "large", "user.x", key="k", text="x" * size)

        if filled_with == "blobs":
            with pytest.raises(BusStorageFullError):
                await store_blobs()
        for size in (50_000, 1000, 0):
            with pytest.raises(BusStorageFullError, match=r"The bus is full.*max_file_store"):
                await append_events(size)

        assert (await pruner.prune(log)).conversations == []
        await source.delete(
            "large", ConversationDeletedPayload(by="ann", reason="It is too large. " * 20)
        )
        await pruner.prune(log)
        await source.submit("small", UserMessagePayload(text="x" * 100_000))
        assert await log.conversations() == ["small"]
