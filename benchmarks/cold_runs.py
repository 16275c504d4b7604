"""The `steps` and `long` parts, which run one conversation at a time in a new process."""

from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.contenders import DIRECT, LITELLM, MINI, OPENHANDS, Contender
from benchmarks.model import ECHO, WRITE
from benchmarks.report import BenchmarkContext, format_figure, progress, table
from benchmarks.trial import TrialResult, trial

STEPS, LONG_STEPS = 50, 1000
MEDIAN_WINDOW = 25
"""The time reported for a step is the median of this many steps, ending with that one."""

START, STEP, WRITING = "Start to first model request", "Step", "Step that writes a file"
SPEED_TARGETS = (
    (STEP, DIRECT, OPENHANDS, 25),
    (STEP, DIRECT, MINI, 2),
    (STEP, LITELLM, OPENHANDS, 7),
    (START, DIRECT, OPENHANDS, 4),
)


def steps(bench: BenchmarkContext) -> str:
    _round(bench, "Warm-up", 3, ECHO)
    echoes = [_round(bench, f"Run {n + 1}", STEPS, ECHO) for n in range(bench.runs)]
    writes = [_round(bench, f"Writing, run {n + 1}", STEPS, WRITE) for n in range(bench.runs)]

    def each(
        rounds: list[dict[Contender, TrialResult]], measure: Callable[[TrialResult], float]
    ) -> dict[Contender, float]:
        return {
            contender: median(measure(one[contender]) for one in rounds)
            for contender in bench.contenders
        }

    def step(sample: TrialResult) -> float:
        return median(sample.step_seconds) * 1e3

    figures = {
        START: ("s", each(echoes, lambda sample: sample.start_seconds)),
        STEP: ("ms", each(echoes, step)),
        WRITING: ("ms", each(writes, step)),
        "Slowest step": ("ms", each(echoes, lambda sample: max(sample.step_seconds) * 1e3)),
        "Memory": ("MB", each(echoes, lambda s: sum(p.pss_bytes for p in s.processes) / 1e6)),
    }
    for title, ours, peer, factor in SPEED_TARGETS:
        unit, values = figures[title]
        if ours in values and peer in values:
            target = f"{title} ({ours.title}), 1/{factor} of {peer.title}'s"
            bench.at_most(target, values[ours], values[peer] / factor, unit)
    rows = []
    for title, (unit, values) in figures.items():
        rows.append([title, *(format_figure(value, unit) for value in values.values())])
        if theirs := values.get(OPENHANDS):
            rows.append(
                ["as a ratio", *(format_figure(value / theirs) for value in values.values())]
            )
    return table(["", *(contender.title for contender in bench.contenders)], rows)


def long(bench: BenchmarkContext) -> str:
    rows = []
    for contender, sample in _round(bench, "The long run", LONG_STEPS, ECHO).items():
        bench.curves[contender.title] = seconds = sample.step_seconds
        early, late = (median(seconds[at - MEDIAN_WINDOW : at]) * 1e3 for at in (STEPS, LONG_STEPS))
        rows.append(
            [
                contender.title,
                format_figure(early, "ms"),
                format_figure(late, "ms"),
                format_figure(late / early),
            ]
        )
        if contender.package == "handrail":
            title = f"Step {LONG_STEPS:,} against step {STEPS} ({contender.title})"
            bench.at_most(title, late / early, 1.5, "times")
    return table(["", f"Step {STEPS}", f"Step {LONG_STEPS:,}", "Ratio"], rows)


def _round(
    bench: BenchmarkContext, label: str, steps: int, command: str
) -> dict[Contender, TrialResult]:
    """Run each contender once. They alternate, so that a slow spell affects all of them."""
    samples = {}
    for contender in bench.contenders:
        progress(f"{label}: {contender.title}")
        samples[contender] = trial(
            contender, bench.programs(contender), bench.scratch / contender.name, steps, command
        )
        bench.programs_seen |= {Path(process.program) for process in samples[contender].processes}
    return samples
