"""Tests the real docker-compose.yml on a real engine, with stand-ins for the base images.

Each fault is injected while every conversation is running a command in a sandbox. It is repaired
only after each conversation has started its next command, which proves that the remaining
containers did the work.
"""

import asyncio
import json
import os
import re
import subprocess
import time
from contextlib import AsyncExitStack, closing
from random import Random
from urllib.parse import urlsplit

import aiohttp
import pytest

from handrail import AsyncArchive, AsyncConversation
from handrail._launch.services import SERVICES
from handrail.testing import ScriptedModel
from handrail_common.tasks import background
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import EVENT_BYTES
from tests.chaos import checker
from tests.chaos.users import SimulatedUser
from tests.deploy import images
from tests.deploy.compose_stack import ComposeStack
from tests.deploy.ledger import RoundLedger
from tests.deploy.nats_servers import PASSWORDS
from tests.support import waiting
from tests.support.docker_engine import PrivateDockerEngine
from tests.support.proxy import TcpProxy
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

TASKS = ("first", "second", "third")
BUS = {"HANDRAIL_NATS_URL"}
SECRETS = {
    "agent": BUS,
    "security": BUS | {"HANDRAIL_VERDICT_KEY"},
    "runtime": BUS | {"HANDRAIL_VERDICT_PUBLIC_KEY", "HANDRAIL_SECRETS_KEY"},
    "automation": BUS | {"HANDRAIL_AUTOMATION_KEY"},
    "persister": BUS | {"HANDRAIL_DATABASE_URL", "HANDRAIL_CHAIN_KEY"},
    "gateway": BUS | {"HANDRAIL_API_KEY"},
    "postgres": {"POSTGRES_PASSWORD"},
    "nats-1": {*PASSWORDS.values(), "NATS_ROUTE_PASSWORD", "NATS_ROUTES"},
}


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.setattr(waiting, "WAIT_SECONDS", 240)  # eighteen containers may share two cores
    with PrivateDockerEngine() as engine:
        for name, value in (engine.env | images.load(engine)).items():
            monkeypatch.setenv(name, value)
        with engine.network():
            yield ComposeStack(engine)
        for name in engine.docker("ps", "--all", "--format={{.Names}}").split():
            logs = ["docker", "logs", "--tail=25", name]  # pytest shows them if the test failed
            print(
                name,
                subprocess.run(
                    logs, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
                ).stdout,
                sep="\n",
            )


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    with closing(RoundLedger(tmp_path / "ledger")) as ledger:
        monkeypatch.setenv("LEDGER", str(ledger.folder))
        yield ledger


@pytest.fixture
async def model(stack, ledger, monkeypatch):
    """A scripted model that containers reach through the bridge, as if it ran on the host."""
    [bridge] = json.loads(await stack.docker("network", "inspect", "bridge"))
    host = bridge["IPAM"]["Config"][0]["Subnet"].replace(".0/16", ".1")
    with ScriptedModel([ledger.step] * 1000, api_key="the model's key") as model:
        async with TcpProxy(urlsplit(model.url).port, host) as proxy:
            monkeypatch.setenv("HANDRAIL_MODEL", model.name)
            monkeypatch.setenv("HANDRAIL_BASE_URL", f"http://host.docker.internal:{proxy.port}/v1")
            monkeypatch.setenv("HANDRAIL_MODEL_API_KEY", "the model's key")
            monkeypatch.setenv("HANDRAIL_CONFIRM", "never")
            yield model


@pytest.mark.usefixtures("model")
async def test_runs_survive_the_loss_of_each_container_and_of_the_whole_stack(
    stack, ledger, workspace
):
    await asyncio.to_thread(stack.compose.start)
    url, key = await stack.url_and_key()
    await stack.scale(2)
    assert await stack.url_and_key() == (url, key)
    assert url == "http://127.0.0.1:8400"
    await check_containers(stack)

    async with AsyncExitStack() as exits:
        http = await exits.enter_async_context(client(key))
        await check_body_size_limit(http, url)
        users = [SimulatedUser(http, [url], Random(0)) for _ in TASKS]
        (workspace / "seed").write_text("result")  # A correct result needs this uploaded file.
        for task, user in zip(TASKS, users, strict=True):
            async with AsyncConversation(workspace=workspace, url=url, api_key=key) as uploaded:
                user.id = uploaded.id
            await exits.enter_async_context(background(user.listen()))
            await user.say(task)
        await ledger.all_waiting(TASKS)
        await kill_each_container(stack, ledger, users)
        backup = await stack.run("run", "--rm", "-T", "admin", "backup", "-")
        ledger.finishing = True
        ledger.next_round()
        for user in users:
            events = await finished(user)
            await eventually(lambda: user.received[-1] == events[-1])  # noqa: B023
            async with AsyncConversation(id=user.id, url=url, api_key=key) as conversation:
                patch = await conversation.diff()
            assert list(checker.violations(events, user, ledger.lines, patch)) == []
            assert checker.outcomes(events)["unknown"] > 0
            await check_files(url, key, user, events, workspace.parent)
    await check_containers(stack)

    tar, originals = ["run", "--rm", "-T", "secrets", "tar"], "/secrets/originals"
    names = [f"HANDRAIL_{name}_KEY" for name in ("SECRETS", "AUTOMATION", "CHAIN")]
    keys = await stack.run(*tar, "-cC", originals, *names)
    await stack.run("down", "--volumes")
    await stack.run(*tar, "-xC", originals, input=keys)
    output = await stack.run("run", "--rm", "-T", "admin", "restore", "-", input=backup)
    assert all(user.id in output.decode() for user in users)
    await stack.scale(1)
    runtime = stack.containers("runtime")[0]
    assert (await stack.docker("exec", runtime, "cat", f"/run/secrets/{names[0]}")).encode() in keys
    ledger.finishing, before = False, ledger.lines
    url, key = await stack.url_and_key()
    async with client(key) as http:
        for user in users:
            user.http = http
        assert await listed(users[0], "paused") == {user.id for user in users}
        assert ledger.lines == before
        for user in users:
            await user.call("POST", f"/{user.id}/events", json={"kind": "resume"})
        await ledger.all_waiting(TASKS)
        ledger.finishing = True
        ledger.next_round()
        for user in users:
            await check_files(url, key, user, await finished(user), workspace.parent)
        await check_deleting(url, key, users[0], workspace.parent / "export.zip")
    assert set(ledger.lines.values()) == {1}
    await asyncio.to_thread(stack.compose.stop)


async def check_deleting(url, key, user, file):
    async def pruned():
        answer = await user.http.get(f"{url}/api/v1/conversations/{user.id[:12]}?prefix=true")
        return "There is no conversation" in await answer.text()

    async with AsyncArchive(url=url, api_key=key) as archive:
        await archive.export(user.id, file)
        await archive.delete(user.id)
        await eventually(pruned)
        assert (await archive.verify(await archive.import_(file))).fault is None


async def kill_each_container(stack, ledger, users):
    async def wait_for_next_commands():
        ledger.next_round()
        await ledger.all_waiting(TASKS)

    # Kill each replica in turn, so that the one with the work is among them.
    victims = [name for service in SERVICES for name in stack.containers(service)]
    victims += [name for n in "123" for name in stack.containers(f"nats-{n}")]
    for victim in [*victims, *stack.containers("postgres")]:
        await stack.docker("kill", victim)
        killed = time.monotonic()
        # The other gateway must answer at once, without a retry by the client.
        if "gateway" in victim:
            for _ in range(4):
                async with users[0].http.post(users[0]._url(), json={}) as answer:
                    assert answer.status == 201
        await wait_for_next_commands()
        print(f"Without {victim}, all went on after {time.monotonic() - killed:.0f} s.")
        if "postgres" not in victim:
            assert await listed(users[0], "running") == {user.id for user in users}
        await stack.docker("start", victim)
        await stack.wait_until_healthy(victim)

    for victim in stack.containers("runtime"):
        mounts = (await stack.inspect(victim))["Mounts"]
        [disk] = [each["Source"] for each in mounts if each["Destination"] == "/var/lib/handrail"]
        await stack.docker("rm", "--force", "--volumes", victim)
        assert not os.path.exists(disk)
        await wait_for_next_commands()
        await stack.scale(2)

    agents = stack.containers("agent")
    for victim in agents:  # Unlike after `docker kill`, Docker restarts a container that crashes.
        stack.engine.crash((await stack.inspect(victim))["State"]["Pid"])
    await wait_for_next_commands()
    for victim in agents:
        await stack.wait_until_healthy(victim)


async def check_containers(stack):
    assert [len(stack.containers(name)) for name in SERVICES] == [2] * len(SERVICES)
    everything = stack.containers()
    assert len(everything) == 2 * len(SERVICES) + 6
    for container in everything:
        await stack.wait_until_healthy(container)
        status = await stack.docker("exec", container, "cat", "/proc/1/status")
        assert "0" not in re.search(r"Uid:(.*)", status)[1].split()
        assert int(re.search(r"CapBnd:(.*)", status)[1], 16) == 0
    values = set()
    for service, wanted in SECRETS.items():
        exec_shell = ["exec", stack.containers(service)[0], "sh", "-c"]
        assert set((await stack.docker(*exec_shell, "ls -A /run/secrets")).split()) == wanted
        values |= set((await stack.docker(*exec_shell, "cat /run/secrets/*")).split())
    shown = await stack.docker("inspect", *everything) + (await stack.run("logs")).decode()
    assert not any(value in shown for value in values)


async def check_body_size_limit(http, url):
    for size, status in ((EVENT_BYTES, 201), (EVENT_BYTES + 1, 413)):
        body, kind = b"{}".ljust(size), {"Content-Type": "application/json"}
        async with http.post(f"{url}/api/v1/conversations", data=body, headers=kind) as answer:
            assert answer.status == status


async def check_files(url, key, user, events, folder):
    """Each command that is known to have ended left its file, and no file was written twice."""
    results = [e["payload"] for e in events if e["kind"] == "observation" and not e["void"]]
    done = re.findall(r"result (\S+)", " ".join(each["output"] for each in results))
    assert len(done) > 10
    (folder := folder / new_id()).mkdir()
    async with AsyncConversation(id=user.id, url=url, api_key=key) as conversation:
        await conversation.apply_changes(folder)
    files = {file.stem: file.read_text() for file in folder.iterdir()}
    assert set(done) <= set(files)
    assert files == {name: f"{name}\n" for name in files}


def client(key):
    return aiohttp.ClientSession(headers={"Authorization": f"Bearer {key}"})


async def listed(user, status):
    found = await user.call("GET", params={"status": status})
    return {each["id"] for each in found["conversations"]}


async def finished(user):
    async def is_finished():
        return (await user.call("GET", f"/{user.id}"))["status"] == "finished"

    await eventually(is_finished)
    return (await user.call("GET", f"/{user.id}/events"))["events"]
