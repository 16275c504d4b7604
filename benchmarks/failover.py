"""Measures how long a conversation stalls when the worker that owns it is killed or frozen.

    .venv/bin/python -m benchmarks.failover

There is no comparison, because neither peer recovers a run by itself. Each replica has its own
disk, so the runtime's time includes restoring an empty workspace and starting a sandbox.
"""

import asyncio
import os
import queue
import signal
import statistics
import sys
import tempfile
import threading
import time
from base64 import b64encode
from itertools import product
from pathlib import Path
from typing import Any

from handrail._launch.bus import open_bus
from handrail._launch.storage import keys
from handrail._settings import load
from handrail.testing import Call, ScriptedModel, call
from handrail_core.conversations import ConversationStore
from handrail_schemas.events.payloads import WORKERS, ConversationCreatedPayload, UserMessagePayload
from handrail_schemas.events.snapshots import NO_FILES

TRIALS = 5
LIMIT_SECONDS = 10
FAULTS = {"killed": signal.SIGKILL, "frozen": signal.SIGSTOP}
ECHO = call("terminal", command="echo step")
KEY = b64encode(os.urandom(32)).decode()


async def start(service: str, home: Path, work: Path) -> asyncio.subprocess.Process:
    own = {
        "HANDRAIL_HOME": str(home),
        "HANDRAIL_NATS_URL": (work / "data/nats/url").read_text(),
        "HANDRAIL_VERDICT_KEY": KEY if service == "security" else "",
        "HANDRAIL_VERDICT_PUBLIC_KEY": b64encode(
            keys.verdict_public_key(load(home=work / "data"))
        ).decode(),
        "HANDRAIL_SANDBOX_IDLE_SECONDS": "15",
    }
    replica = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "handrail", "serve", service),
        env=os.environ | own,
        stdout=asyncio.subprocess.PIPE,
    )
    assert replica.stdout
    await replica.stdout.readline()
    return replica


async def trial(work: Path, service: str, fault: signal.Signals, phase: float) -> float:
    """Return the seconds from a fault during a model call to the next model request.

    That request cannot be made until another replica of the service has taken over.
    """
    request_times, fault_sent = queue.Queue[float](), threading.Event()

    def step(_: dict[str, Any]) -> Call:
        request_times.put(time.monotonic())
        fault_sent.wait()
        return ECHO

    settings = load(home=work / "data", verdict_key=KEY).model_copy(update={"nats_url": None})
    async with open_bus(settings) as bus:
        keys.verdict_key(settings)
        conversations = ConversationStore(bus.log)
        replicas: dict[str, asyncio.subprocess.Process] = {
            name: await start(name, work / name, work) for name in WORKERS
        }
        with ScriptedModel([ECHO, step, step, "Done."]) as model:
            try:
                upload = await bus.log.blobs.put(NO_FILES)
                created = ConversationCreatedPayload(
                    workspace="/w", upload=upload, model=model.name, base_url=model.url
                )
                await conversations.post(
                    await conversations.create(created), UserMessagePayload(text="Go.")
                )
                await asyncio.to_thread(request_times.get, timeout=60)
                replicas["standby"] = await start(service, work / "standby", work)
                await asyncio.sleep(phase)  # Spread the faults over the heartbeat interval.
                replicas[service].send_signal(fault)
                began = time.monotonic()
                fault_sent.set()
                return await asyncio.to_thread(request_times.get, timeout=60) - began
            finally:
                fault_sent.set()
                for replica in replicas.values():
                    if replica.returncode is None:
                        replica.kill()
                    await replica.wait()


async def main() -> int:
    worst = 0.0
    for service, (name, fault) in product(WORKERS, FAULTS.items()):
        seconds = []
        for n in range(TRIALS):
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
                seconds.append(await trial(Path(work), service, fault, n / TRIALS))
        median = statistics.median(seconds)
        print(f"{service} {name}: median {median:.1f} s, worst {max(seconds):.1f} s", flush=True)
        worst = max(worst, *seconds)
    return int(worst > LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
