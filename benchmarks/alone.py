"""One conversation at a time, from a cold process."""

from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.contenders import DIRECT, LITELLM, MINI, OPENHANDS, Contender
from benchmarks.model import ECHO, WRITE
from benchmarks.report import Bench, progress, shown, table
from benchmarks.trial import Sample, trial

STEPS, LONG_STEPS = 50, 1000
AROUND = 25
"""A step's time is the median of this many, which end with it."""

START, STEP, WRITING = "Start to first model request", "Step", "Step that writes a file"
SHARES = (
    (STEP, DIRECT, OPENHANDS, 25),
    (STEP, DIRECT, MINI, 2),
    (STEP, LITELLM, OPENHANDS, 7),
    (START, DIRECT, OPENHANDS, 4),
)


def steps(bench: Bench) -> str:
    _round(bench, "Warm-up", 3, ECHO)
    echoes = [_round(bench, f"Run {n + 1}", STEPS, ECHO) for n in range(bench.runs)]
    writes = [_round(bench, f"Writing, run {n + 1}", STEPS, WRITE) for n in range(bench.runs)]

    def each(
        rounds: list[dict[Contender, Sample]], measure: Callable[[Sample], float]
    ) -> dict[Contender, float]:
        return {who: median(measure(one[who]) for one in rounds) for who in bench.contenders}

    def step(sample: Sample) -> float:
        return median(sample.step_seconds) * 1e3

    figures = {
        START: ("s", each(echoes, lambda sample: sample.start_seconds)),
        STEP: ("ms", each(echoes, step)),
        WRITING: ("ms", each(writes, step)),
        "Slowest step": ("ms", each(echoes, lambda sample: max(sample.step_seconds) * 1e3)),
        "Memory": ("MB", each(echoes, lambda s: sum(p.pss_bytes for p in s.processes) / 1e6)),
    }
    for title, ours, peer, share in SHARES:
        unit, values = figures[title]
        if ours in values and peer in values:
            target = f"{title} ({ours.title}), 1/{share} of {peer.title}'s"
            bench.at_most(target, values[ours], values[peer] / share, unit)
    rows = []
    for title, (unit, values) in figures.items():
        rows.append([title, *(shown(value, unit) for value in values.values())])
        if theirs := values.get(OPENHANDS):
            rows.append(["as a ratio", *(shown(value / theirs) for value in values.values())])
    return table(["", *(who.title for who in bench.contenders)], rows)


def long(bench: Bench) -> str:
    rows = []
    for who, sample in _round(bench, "The long run", LONG_STEPS, ECHO).items():
        bench.curves[who.title] = seconds = sample.step_seconds
        early, late = (median(seconds[at - AROUND : at]) * 1e3 for at in (STEPS, LONG_STEPS))
        rows.append([who.title, shown(early, "ms"), shown(late, "ms"), shown(late / early)])
        if who.package == "handrail":
            title = f"Step {LONG_STEPS:,} against step {STEPS} ({who.title})"
            bench.at_most(title, late / early, 1.5, "times")
    return table(["", f"Step {STEPS}", f"Step {LONG_STEPS:,}", "Ratio"], rows)


def _round(bench: Bench, label: str, steps: int, command: str) -> dict[Contender, Sample]:
    """The contenders take turns, so that a slow spell of the machine falls on all of them."""
    samples = {}
    for who in bench.contenders:
        progress(f"{label}: {who.title}")
        samples[who] = trial(who, bench.programs(who), bench.scratch / who.name, steps, command)
        bench.helpers |= {Path(process.program) for process in samples[who].processes}
    return samples
