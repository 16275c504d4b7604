"""The `stored` part, which measures how much many finished conversations slow down new ones.

One real conversation is copied, event for event, under new ids, and the persister stores all the
copies. The workers' consumers are moved past them, as if the workers had done that work.
"""

import asyncio
import time
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from statistics import median

import psutil
from nats.js.api import DeliverPolicy

from benchmarks import BenchmarkError, processes, servers
from benchmarks.model import ModelServer, ShellToolProfile
from benchmarks.report import BenchmarkContext, format_figure, progress, table
from benchmarks.server_load import run_sequentially
from handrail._launch.bus import open_bus
from handrail._settings import load
from handrail_bus.log import cursor
from handrail_schemas import subjects
from handrail_schemas.formats.json_values import new_id

SIZES = (10_000, 100_000)
STEPS = 10
AT_ONCE = 50
LISTS = 201
UNITS = {
    "start of `handrail up`": "s",
    "start of a conversation": "ms",
    "list": "ms",
    "step": "ms",
    "memory of the services": "MB",
    "memory of nats-server": "MB",
}
LIMITS = {"memory of the services": 1.1, "memory of nats-server": None}


def stored(bench: BenchmarkContext) -> str:
    figures, count = [], 0
    home = bench.scratch / "stored" / "home" / "handrail"
    with (
        ModelServer(ShellToolProfile(), 1) as model,
        servers.handrail(bench, "stored", model) as server,
    ):
        server.start(0)
        model.wait(server.finished)
        original = server.call_api("/api/v1/conversations")["conversations"][0]["id"]
    for size in SIZES:
        progress(f"Storing {size:,} conversations")
        last = asyncio.run(_copy(home, original, size - count))
        count = size
        figures.append(_measure(bench, last))
    rows = []
    for (what, unit), few, many in zip(UNITS.items(), *figures, strict=True):
        rows.append(
            [what, format_figure(few, unit), format_figure(many, unit), format_figure(many / few)]
        )
        if limit := LIMITS.get(what, 1.5):
            title = f"{SIZES[1]:,} stored against {SIZES[0]:,}: {what}"
            bench.at_most(title, many / few, limit, "times")
    return table(["Stored", *(f"{size:,}" for size in SIZES), "Ratio"], rows)


def _measure(bench: BenchmarkContext, last: str) -> tuple[float, ...]:
    """Take the figures from the same process that has just read the copies into the database."""
    with (
        ModelServer(ShellToolProfile(), STEPS) as model,
        servers.handrail(bench, "stored", model) as server,
    ):
        began = time.perf_counter()
        while _newest(server) != last:
            time.sleep(3)
        print(f"The persister read them in {time.perf_counter() - began:,.0f} s\n", flush=True)
        (start, step), lists = run_sequentially(server), []
        for _ in range(LISTS):
            time.sleep(0.05)  # Spread the calls, so one slow spell cannot set the median.
            began = time.perf_counter()
            server.call_api("/api/v1/conversations")
            lists.append(time.perf_counter() - began)
        megabytes = {each.name: each.pss_bytes / 1e6 for each in processes.memory_by_process()}
        [services] = (each for each in psutil.Process().children() if "up" in each.cmdline())
        memory = services.memory_full_info().pss / 1e6, megabytes["nats-server"]
    return server.ready_seconds, start, median(lists) * 1e3, step, *memory


def _newest(server: servers.HandrailServer) -> str | None:
    try:
        return str(server.call_api("/api/v1/conversations?limit=1")["conversations"][0]["id"])
    except BenchmarkError as error:
        if "is behind" not in str(error):
            raise
        return None


async def _copy(home: Path, original: str, times: int) -> str:
    """Copy a conversation's events `times` times, and return the id of the last copy."""
    async with open_bus(load(home=home)) as bus, bus.log.connection.jetstream(120) as jetstream:
        log, messages = bus.log, []
        end, subject = await log.last_seq(original), subjects.events(log.tenant, original)
        async with aclosing(cursor.follow(log.connection, subject, 0)) as found:
            while not messages or messages[-1].metadata.sequence.stream < end:
                messages.append(await anext(found))
        consumers = [each.config for each in await jetstream.consumers_info(subjects.STREAM)]
        for config in (durable := [each for each in consumers if each.durable_name]):
            await jetstream.delete_consumer(subjects.STREAM, config.name)
        before = (await jetstream.stream_info(subjects.STREAM)).state.messages
        began = time.perf_counter()
        for done in range(1, times + 1):
            id = new_id()
            for message in messages:
                subject = message.subject.replace(original, id)
                if done % AT_ONCE and done < times:
                    await log.connection.publish(subject, message.data)
                else:
                    await jetstream.publish(subject, message.data)
        rate = times * len(messages) / (time.perf_counter() - began)
        print(f"{times:,} copies of {len(messages)} events, at {rate:,.0f} events a second\n")
        for config in durable:
            await jetstream.add_consumer(
                subjects.STREAM, replace(config, deliver_policy=DeliverPolicy.NEW)
            )
        now = (await jetstream.stream_info(subjects.STREAM)).state.messages
        if now - before != times * len(messages):
            raise BenchmarkError("The bus lost some of the copies.")
    return id
