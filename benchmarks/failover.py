"""How long a conversation stands still when its owner is killed or frozen in mid-work.

    .venv/bin/python -m benchmarks.failover

There is no peer beside it: neither of the others takes a run over by itself.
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
from pathlib import Path
from typing import Any

from handrail._settings import load
from handrail._stack.bus import open_bus
from handrail.testing import ScriptedModel
from handrail_bus.conversations import Conversations
from handrail_schemas.payloads import Created, UserMessage

TRIALS = 8
LIMIT_SECONDS = 10


async def start_agent(home: Path) -> asyncio.subprocess.Process:
    agent = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "handrail", "serve", "agent"),
        env=os.environ | {"HANDRAIL_HOME": str(home), "HANDRAIL_NATS_URL": ""},
        stdout=asyncio.subprocess.PIPE,
    )
    assert agent.stdout
    await agent.stdout.readline()
    return agent


async def trial(home: Path, fault: signal.Signals, phase: float) -> float:
    """From the fault to the moment when the other replica asks the model again."""
    asked, over = queue.Queue[float](), threading.Event()

    def never_answer(_: dict[str, Any]) -> str:
        asked.put(time.monotonic())
        over.wait()
        return "Too late."

    async with open_bus(load(home=home).model_copy(update={"nats_url": None})) as bus:
        conversations, agents = Conversations(bus.log), [await start_agent(home)]
        with ScriptedModel([never_answer]) as model:
            try:
                created = Created(workspace="/", model=model.name, base_url=model.url)
                await conversations.post(
                    await conversations.create(created), UserMessage(text="Go.")
                )
                await asyncio.to_thread(asked.get, timeout=60)
                agents.append(await start_agent(home))
                await asyncio.sleep(phase)  # to land all through the second between renewals
                agents[0].send_signal(fault)
                struck = time.monotonic()
                return await asyncio.to_thread(asked.get, timeout=60) - struck
            finally:
                over.set()
                for agent in agents:
                    if agent.returncode is None:
                        agent.kill()
                    await agent.wait()


async def main() -> int:
    worst = 0.0
    for name, fault in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
        seconds = []
        for n in range(TRIALS):
            with tempfile.TemporaryDirectory() as home:
                seconds.append(await trial(Path(home), fault, n / TRIALS))
        print(f"{name}: median {statistics.median(seconds):.1f} s, worst {max(seconds):.1f} s")
        worst = max(worst, *seconds)
    return int(worst > LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
