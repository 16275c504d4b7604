"""The services export traces to otel-tui, which uses the OpenTelemetry Collector's receiver."""

import asyncio
import os
import re
import signal
import socket
from contextlib import closing

import aiohttp
import pexpect
import psutil
import pytest

from tests.support import packages
from tests.support.bus import wait_until_idle
from tests.support.services import FINISH, STEP_SERVICES, sh
from tests.support.waiting import WAIT_SECONDS, eventually, wait_until

pytestmark = pytest.mark.slow

CALLER = "0af7651916cd43dd8448eb211c80319c"
ESCAPES = re.compile(r"\x1b(\[[0-9;?]*[a-zA-Z]|\(B)")
DOWN, HOME = "\x1bOB", "g"


@pytest.fixture
def viewer():
    program = packages.from_conda("otel-tui", "otel-tui")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--host=127.0.0.1", f"--http={port}", "--grpc=0", "--disable-internal-metrics"]
    how = {"env": os.environ | {"TERM": "xterm"}, "encoding": "utf-8", "timeout": WAIT_SECONDS}
    with closing(pexpect.spawn(program, options, dimensions=(30, 200), **how)) as child:
        links = psutil.Process(child.pid).net_connections
        child.expect("Search")
        wait_until(lambda: port in [link.laddr.port for link in links()])
        child.url = f"http://127.0.0.1:{port}"
        yield child


def rows(viewer):
    """Return otel-tui's (service, trace) rows. It shows both in full only for the selected row."""
    seen = set()
    for n, key in enumerate([HOME, *[DOWN] * 15]):
        viewer.send(key)
        viewer.setwinsize(31 + n % 2, 200)  # Resizing makes otel-tui redraw the whole screen.
        viewer.expect("Search")
        seen |= set(re.findall(r"handrail-(\w+) ?\((\w{32})\)", ESCAPES.sub("", viewer.before)))
    return seen


async def test_one_trace_spans_the_services_of_a_step(cli, log, workspace, viewer):
    cli.script(sh("true"), FINISH)
    cli.env |= {"HANDRAIL_API_KEY": "key", "HANDRAIL_WORKSPACE_ROOT": str(workspace)}
    cli.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = viewer.url
    services = [
        await asyncio.to_thread(cli.serve, "serve", name, "--port", 0) for name in STEP_SERVICES
    ]
    headers = {"Authorization": "Bearer key", "traceparent": f"00-{CALLER}-b7ad6b7169203331-01"}
    body = {"task": "task", "workspace": str(workspace)}
    url = f"{services[-1].url}/api/v1/conversations"
    async with aiohttp.request("POST", url, json=body, headers=headers) as answer:
        await wait_until_idle(log, (await answer.json())["id"])
    for service in services:
        service.send_signal(signal.SIGTERM)
    for service in services:
        assert "Failed to export" not in (await asyncio.to_thread(cli.finish, service)).stderr

    await eventually(lambda: {(name, CALLER) for name in STEP_SERVICES} <= rows(viewer))
