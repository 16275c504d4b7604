"""The parts that load a running server: `warm`, `fifty`, `thousand` and `replicas`."""

import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from math import inf
from statistics import median

from benchmarks import BenchmarkError, processes, servers
from benchmarks.contenders import DIRECT, OPENHANDS, LaunchCommand
from benchmarks.model import ConversationTimings, ModelServer, ShellToolProfile
from benchmarks.report import BenchmarkContext, format_figure, p99, progress, table
from benchmarks.servers import HandrailServer, OpenHandsServer
from benchmarks.trial import SETTLE_SECONDS, process_spawner

STARTS = 21
FIFTY, FIFTY_STEPS = 50, 25
THOUSAND, THINKING_SECONDS = 1000, 10
ARRIVALS_PER_SECOND = 5
TOGETHER_SECONDS = 60
THROUGHPUT_SECONDS = 60
REPLICAS, MAX_CONVERSATIONS, SLOW_SECONDS = (1, 2, 3, 4), 10, 1


def run_sequentially(
    server: HandrailServer | OpenHandsServer, count: int = STARTS
) -> tuple[float, float]:
    """Return the median start time and step time in milliseconds, after one warm-up."""
    model, first, starts = server.model, len(server.model.jobs), []
    for job in range(first, first + count + 1):
        requested_at = server.start(job)
        model.wait(lambda: model.jobs_have_ended(job + 1))  # noqa: B023
        starts.append(model.jobs[job].arrivals[0] - requested_at)
        time.sleep(SETTLE_SECONDS if job == first else 0.3)
    steps = _steps(model.jobs[job] for job in range(first + 1, first + count + 1))
    return median(starts[1:]) * 1e3, median(steps) * 1e3


def warm(bench: BenchmarkContext) -> str:
    rows = []
    for contender, serve in ((DIRECT, servers.handrail), (OPENHANDS, servers.openhands)):
        if contender in bench.contenders:
            progress(f"A running server: {contender.title}")
            with (
                ModelServer(ShellToolProfile(), 1) as model,
                serve(bench, f"warm-{contender.name}", model) as server,
            ):
                start = run_sequentially(server)[0]
            rows.append(
                [
                    f"{contender.title}: from the API to the first request",
                    format_figure(start, "ms"),
                ]
            )
            if contender is DIRECT:
                bench.at_most("Start on a running server", start, 50, "ms")
    programs = bench.programs(DIRECT)
    bare = _median_runtime_ms(bench, LaunchCommand([programs / "python", "-c", ""], {}))
    help_ms = _median_runtime_ms(bench, LaunchCommand([programs / "handrail", "--help"], {}))
    bench.at_most("`handrail --help`", help_ms, 200, "ms")
    rows += [
        ["`handrail --help`", format_figure(help_ms, "ms")],
        ["a bare Python", format_figure(bare, "ms")],
    ]
    return table(["", "Median"], rows)


def fifty(bench: BenchmarkContext) -> str:
    rates, rows = {}, []
    for contender, serve in ((DIRECT, servers.handrail), (OPENHANDS, servers.openhands)):
        if contender not in bench.contenders:
            continue
        progress(f"{FIFTY} at once: {contender.title}")
        with (
            ModelServer(ShellToolProfile(), 1) as model,
            serve(bench, f"fifty-{contender.name}", model) as server,
        ):
            run_sequentially(server, 1)
            model.jobs.clear()
            before = processes.processor_seconds()
            model.steps, began = FIFTY_STEPS, time.perf_counter()
            with ThreadPoolExecutor(FIFTY) as users:
                list(users.map(server.start, range(FIFTY)))
            model.wait(lambda: model.jobs_have_ended(FIFTY))
            used = processes.processor_seconds() - before
        ended = max(job.arrivals[-1] for job in model.jobs.values())
        rates[contender] = FIFTY * FIFTY_STEPS / (ended - began)
        each = (
            f"{name} {format_figure(s * 1e3 / FIFTY / FIFTY_STEPS)}"
            for name, s in used.most_common(4)
        )
        rows.append([contender.title, format_figure(rates[contender]), ", ".join(each)])
    if len(rates) == 2:
        title = f"{FIFTY} at once, 20 times OpenHands's server"
        bench.at_least(title, rates[DIRECT], 20 * rates[OPENHANDS], "steps/s")
    return table(
        [f"{FIFTY} at once, with their starts", "Steps a second", "Processor, ms a step"], rows
    )


def thousand(bench: BenchmarkContext) -> str:
    progress(f"{THOUSAND:,} live conversations")
    megabytes: list[float] = []

    def measure_memory() -> None:
        megabytes.append(sum(each.pss_bytes for each in processes.memory_by_process()) / 1e6)

    with (
        ModelServer(ShellToolProfile(), 10_000, seconds=THINKING_SECONDS) as model,
        servers.handrail(bench, "thousand", model) as server,
        ThreadPoolExecutor(FIFTY) as users,
    ):
        # Measuring memory takes seconds of CPU, so do it while all await their last reply.
        model.before_ending = threading.Barrier(THOUSAND, measure_memory).wait
        starts, began = [], time.perf_counter()
        for job in range(THOUSAND):
            time.sleep(max(0, began + job / ARRIVALS_PER_SECOND - time.perf_counter()))
            starts.append(users.submit(server.start, job))
        for start in starts:
            start.result()
        model.wait(lambda: len(model.jobs) == THOUSAND)
        together = time.perf_counter()
        model.wait(lambda: time.perf_counter() > together + TOGETHER_SECONDS)
        model.steps = 0
        model.wait(lambda: model.jobs_have_ended(THOUSAND))
        model.wait(lambda: server.finished() == THOUSAND)
    jobs = model.jobs.values()
    timed = [pair for job in jobs for pair in zip(job.replies, job.steps, strict=False)]

    def between(since: float, until: float) -> list[float]:
        return [seconds for at, seconds in timed if since < at <= until]

    spans = {
        f"up to {live:,} live, and more arriving": between(0, began + live / ARRIVALS_PER_SECOND)
        for live in (250, 500, 750)
    }
    spans |= {"once all were live": between(together, inf), "the whole run": between(0, inf)}
    worst = max(map(p99, spans.values()))
    bench.at_most(f"{THOUSAND:,} live: p99 step", worst * 1e3, 250, "ms")
    bench.at_most(f"{THOUSAND:,} live: memory for each", megabytes[0] / THOUSAND, 8, "MB")
    rows = [
        [
            title,
            f"{len(steps):,}",
            *(format_figure(of(steps) * 1e3, "ms") for of in (median, p99, max)),
        ]
        for title, steps in spans.items()
    ]
    return table([f"{THOUSAND:,} live; all finished", "Steps", "Median", "p99", "Slowest"], rows)


def replicas(bench: BenchmarkContext) -> str:
    rates = {count: _throughput(bench, count) for count in REPLICAS}
    shares = {count: rate / (count * rates[1]) for count, rate in rates.items()}
    title = "Replicas: the least share of linear throughput"
    bench.at_least(title, 100 * min(shares[count] for count in REPLICAS[1:]), 85, "%")
    rows = [
        [str(n), format_figure(rates[n]), format_figure(100 * shares[n], "%")] for n in REPLICAS
    ]
    return table(["Replicas of each worker", "Steps a second", "Of linear"], rows)


def _throughput(bench: BenchmarkContext, count: int) -> float:
    """Return the steps per second of `count` replicas that have a backlog of conversations."""
    progress(f"Replicas: {count}")
    with (
        ModelServer(ShellToolProfile(), 10, seconds=SLOW_SECONDS) as model,
        servers.handrail(bench, f"replicas-{count}", model, "serve", "gateway") as server,
    ):
        settings = server.settings | {"HANDRAIL_MAX_CONVERSATIONS": str(MAX_CONVERSATIONS)}
        for service in ["security", "runtime", "agent"] * count + ["persister"]:
            command = [bench.programs(DIRECT) / "handrail", "serve", service]
            server.spawn(LaunchCommand(command, settings), server.folder)
        model.wait(lambda: len(server.call_api("/api/v1/cluster")["replicas"]) >= 3 * count + 1)
        started, began = 0, time.perf_counter()
        while time.perf_counter() < began + THROUGHPUT_SECONDS:
            if model.jobs_have_ended(started - 2 * MAX_CONVERSATIONS * count + 1):
                server.start(started)
                started += 1
            else:
                time.sleep(0.02)
        model.wait(lambda: True)
    since = began + THROUGHPUT_SECONDS / 4
    requested_at = (at for job in model.jobs.values() for at in job.arrivals)
    return sum(since < at < began + THROUGHPUT_SECONDS for at in requested_at) / (
        THROUGHPUT_SECONDS * 0.75
    )


def _steps(jobs: Iterable[ConversationTimings]) -> list[float]:
    return [seconds for job in jobs for seconds in job.steps]


def _median_runtime_ms(bench: BenchmarkContext, launch: LaunchCommand) -> float:
    times = []
    with process_spawner(bench.scratch / "help" / "home") as spawn:
        for _ in range(STARTS):
            began = time.perf_counter()
            if status := spawn(launch, bench.scratch).wait():
                raise BenchmarkError(f"it exited with {status}")
            times.append(time.perf_counter() - began)
    return median(times) * 1e3
