"""Measures event latency to 1,000 WebSockets on one gateway, while one of them is stalled.

    .venv/bin/python -m benchmarks.fanout

The time runs from just before an event is appended until a client has parsed it. The baseline does
less work: the same number of clients, each with its own socket, subscribe to one plain subject on
the same nats-server.
"""

import asyncio
import json
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import aiohttp
import nats
from nats.aio.msg import Msg

from benchmarks import ROOT
from handrail._launch.bus import open_bus
from handrail._settings import load
from handrail_core.conversations import ConversationStore
from handrail_schemas.events.payloads import ConversationCreatedPayload, UserMessagePayload

SOCKETS, RATE, SECONDS, EVENT_CHARS = 1000, 20, 20, 1000
LIMIT_SECONDS = 0.1


class LatencyRecorder:
    """Publishes numbered messages at a steady rate, and records when each client receives them."""

    def __init__(self) -> None:
        self.sent: list[float] = []
        self.delays: list[float] = []

    def receiver(self) -> Callable[[str], None]:
        expected = 0

        def receive(text: str) -> None:
            nonlocal expected
            assert int(text[:9]) == expected, "an event is missing, or out of order"
            self.delays.append(time.perf_counter() - self.sent[expected])
            expected += 1

        return receive

    async def run(self, publish: Callable[[str], Awaitable[object]]) -> tuple[float, float]:
        """Return the median and 99th percentile delay, once every live client has every event."""
        began = time.perf_counter()
        for number in range(RATE * SECONDS):
            await asyncio.sleep(began + number / RATE - time.perf_counter())
            self.sent.append(began + number / RATE)  # A late send counts as delay too.
            await publish(f"{number:09}".ljust(EVENT_CHARS, "x"))
        async with asyncio.timeout(120):
            while len(self.delays) < len(self.sent) * (SOCKETS - 1):
                await asyncio.sleep(0.1)
        return statistics.median(self.delays), statistics.quantiles(self.delays, n=100)[98]


@asynccontextmanager
async def gateway(home: Path) -> AsyncIterator[str]:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "handrail", "serve", "gateway", "--port", "0"),
        env=os.environ | {"HANDRAIL_HOME": str(home), "HANDRAIL_API_KEY": "key"},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    try:
        assert process.stdout
        await process.stdout.readline()
        yield (await process.stdout.readline()).split()[1].decode()
    finally:
        process.terminate()
        await process.wait()


async def through_the_gateway(source: ConversationStore, url: str) -> tuple[float, float]:
    recorder, id = (
        LatencyRecorder(),
        await source.create(ConversationCreatedPayload(workspace="/w")),
    )

    async def listen(socket: aiohttp.ClientWebSocketResponse) -> None:
        receive = recorder.receiver()
        async for message in socket:
            receive(json.loads(message.data)["payload"]["text"])

    # Fill the kernel's buffers, so that the gateway cannot write to the stalled socket.
    for _ in range(16):
        after = await source.append(id, UserMessagePayload(text="x" * 400_000))
    auth = {"Authorization": "Bearer key"}
    async with aiohttp.ClientSession(headers=auth, connector=aiohttp.TCPConnector(limit=0)) as http:
        path = f"{url}/api/v1/conversations/{id}/stream"
        stalled = await http.ws_connect(path)
        live = [await http.ws_connect(f"{path}?after={after}") for _ in range(SOCKETS - 1)]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(listen(socket)) for socket in live]
            await asyncio.sleep(1)
            figures = await recorder.run(
                lambda text: source.post(id, UserMessagePayload(text=text))
            )
            for task in tasks:
                task.cancel()
        del stalled
    return figures


async def on_plain_nats(url: str) -> tuple[float, float]:
    recorder = LatencyRecorder()

    def handler() -> Callable[[Msg], Awaitable[None]]:
        receive = recorder.receiver()

        async def handle(message: Msg) -> None:
            receive(json.loads(message.data))

        return handle

    async with AsyncExitStack() as exits:
        for _ in range(SOCKETS - 1):
            client = await exits.enter_async_context(await nats.connect(url))
            await client.subscribe("peer", cb=handler())
        await asyncio.sleep(1)
        return await recorder.run(lambda text: client.publish("peer", json.dumps(text).encode()))


async def measure(home: Path) -> list[tuple[float, float]]:
    async with open_bus(load(home=home)) as bus, gateway(home) as url:
        ours = await through_the_gateway(ConversationStore(bus.log), url)
        return [ours, await on_plain_nats((home / "nats/url").read_text())]


def main() -> int:
    os.environ["PATH"] += os.pathsep + str(ROOT / ".cache" / "bin")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as work:
        ours, peer = asyncio.run(measure(Path(work).resolve() / "home"))
    for name, mine, theirs in zip(("median", "p99"), ours, peer, strict=True):
        print(f"{name}: {mine * 1e3:.0f} ms; peer {theirs * 1e3:.0f} ms; ratio {mine / theirs:.1f}")
    return int(ours[1] >= LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
