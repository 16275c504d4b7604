"""Tests of the liveness and readiness probes."""

import asyncio
import signal
import socket
from urllib.parse import urlsplit

import aiohttp
import pytest

from tests.support.ports import reserved_port
from tests.support.proxy import TcpProxy
from tests.support.services import BLOCKING_COMMAND, FINISH, scripted_conversation, sh
from tests.support.waiting import eventually


@pytest.fixture
def port():
    with reserved_port() as port:
        yield port


async def wait_for_probes(port, alive, ready):
    async def status(path):
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/{path}") as answer:
            return answer.status

    async def probes_match():
        return (await status("alive"), await status("ready")) == (alive, ready)

    await eventually(probes_match)


async def test_a_worker_without_its_bus_is_alive_but_not_ready(cli, bus, port):
    url = bus.server.url()
    async with TcpProxy(real := urlsplit(url).port) as proxy:
        cli.env["HANDRAIL_NATS_URL"] = url.replace(f":{real}", f":{proxy.port}")
        await asyncio.to_thread(cli.serve, "serve", "security", HANDRAIL_HEALTH_PORT=str(port))
        await wait_for_probes(port, alive=200, ready=200)
        proxy.refusing = True
        proxy.cut()
        await wait_for_probes(port, alive=200, ready=503)
        proxy.refusing = False
        await wait_for_probes(port, alive=200, ready=200)


async def test_a_draining_process_is_alive_but_not_ready(cli, log, workspace, port):
    async with scripted_conversation(
        log, workspace, [sh(BLOCKING_COMMAND), FINISH], confirm="never"
    ):
        up = await asyncio.to_thread(cli.serve, "up", "--port", 0, HANDRAIL_HEALTH_PORT=str(port))
        await eventually((workspace / "begun").exists)
        await wait_for_probes(port, alive=200, ready=200)
        up.send_signal(signal.SIGTERM)
        await wait_for_probes(port, alive=200, ready=503)
        (workspace / "go").touch()
        await asyncio.to_thread(cli.finish, up)


def test_a_worker_answers_probes_without_importing_fastapi(cli, port, tmp_path):
    (tmp_path / "fastapi.py").write_text("raise SystemExit('FastAPI was imported')")
    cli.serve("serve", "security", HANDRAIL_HEALTH_PORT=str(port), PYTHONPATH=str(tmp_path))
    asyncio.run(wait_for_probes(port, alive=200, ready=200))


def test_a_health_port_in_use_is_reported(cli):
    with socket.create_server(("127.0.0.1", 0)) as rival:
        taken = str(rival.getsockname()[1])
        failed = cli("serve", "security", status=1, HANDRAIL_HEALTH_PORT=taken)
    assert "Set HANDRAIL_HEALTH_PORT to a free port" in failed.stderr
