"""Measures the time to open a long conversation, and to fork one with many files.

    .venv/bin/python -m benchmarks.history

The baselines do less work: one reads the same messages from the bus and parses them as JSON, and
the other is `cp -a`.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from random import Random

from benchmarks import ROOT
from handrail._launch import services
from handrail._launch.bus import open_bus
from handrail._launch.service_context import ServiceContext
from handrail._settings import load
from handrail.testing import ScriptedModel, call
from handrail_bus.log import cursor
from handrail_core.conversation_handle import open_handle
from handrail_core.conversations import ConversationStore
from handrail_schemas import subjects
from handrail_schemas.events import payloads as p
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import new_id

EVENTS, FILES, ROUNDS = 10_000, 2000, 7


async def median(work: Callable[[], Awaitable[object]]) -> float:
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        await work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


async def measure(work: Path) -> dict[str, tuple[float, float]]:
    random, settings = Random(0), load(home=work / "home")
    for n in range(FILES):
        (folder := work / "files" / f"d{n % 100}").mkdir(parents=True, exist_ok=True)
        (folder / f"f{n}.txt").write_text(random.randbytes(random.randint(200, 4000)).hex())
    async with AsyncExitStack() as exits:
        log = (await exits.enter_async_context(open_bus(settings))).log
        conversations = ConversationStore(log)
        context = ServiceContext(log, settings, roots=None, together=True)
        for start in (services.security, services.runtime, services.agent):
            await exits.enter_async_context(start(context))

        async def run(steps: int, command: str) -> ConversationState:
            script = [call("terminal", command=command.format(n)) for n in range(steps)]
            with ScriptedModel([*script, "Done."]) as model:
                where = {
                    "model": model.name,
                    "base_url": model.url,
                    "workspace": str(work / "files"),
                }
                id = await conversations.create(
                    p.ConversationCreatedPayload(**where, max_steps=10**6, context_window=16_000)
                )
                async with open_handle(conversations, ConversationState(id)) as handle:
                    await handle.submit(p.UserMessagePayload(text="Go."))
                    await handle.wait_until_idle()
            assert handle.state.status == "finished", handle.state.failure
            return handle.state

        long = await run(EVENTS // 4, "seq {0} $(({0} + 50))")
        short = await run(20, "echo {0} >> d0/f0.txt")
        assert len(long.seen.event_ids) >= EVENTS

        async def read_raw() -> None:
            subject = subjects.events(log.tenant, long.id)
            async with aclosing(cursor.follow(log.connection, subject, 0)) as messages:
                for _ in long.seen.event_ids:
                    json.loads((await anext(messages)).data)

        async def fork() -> None:
            """Fork the conversation, and wait until a command has run in the fork's sandbox."""
            async with open_handle(
                conversations, ConversationState(await conversations.fork(short.id, "step:10", {}))
            ) as handle:
                await handle.submit(p.ConversationTakeoverPayload(by="me"))
                look = {"tool": "terminal", "arguments": {"command": "tail -c 2 d0/f0.txt"}}
                seen = await handle.act(p.UserToolCallPayload(by="me", action_id="look", **look))
                assert seen
                assert seen.output == "9\n"

        async def copy() -> None:
            subprocess.run(["cp", "-a", work / "files", work / new_id()], check=True)

        return {
            f"open {len(long.seen.event_ids):,} events": (
                await median(lambda: conversations.load(long.id)),
                await median(read_raw),
            ),
            f"fork {FILES:,} files": (await median(fork), await median(copy)),
        }


def main() -> int:
    os.environ["PATH"] += os.pathsep + str(ROOT / ".cache" / "bin")
    with tempfile.TemporaryDirectory() as work:
        figures = asyncio.run(measure(Path(work).resolve()))
    for case, (ours, theirs) in figures.items():
        print(f"{case}: {ours:.2f} s; peer {theirs:.2f} s; ratio {ours / theirs:.1f}")
    return int(any(ours >= 1 for ours, _ in figures.values()))


if __name__ == "__main__":
    sys.exit(main())
