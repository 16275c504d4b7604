"""From samples to figures, and from figures to Markdown and the targets."""

from dataclasses import dataclass
from math import ceil
from statistics import median

from benchmarks.contenders import DIRECT, LITELLM, MINI, OPENHANDS, Contender
from benchmarks.trial import Sample


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str
    digits: int

    def show(self, value: float) -> str:
        return f"{value:.{self.digits}f} {self.unit}"


START = Measure("Start", "s", 2)
STEP = Measure("Step, median", "ms", 1)
STEP_P99 = Measure("Step, p99", "ms", 1)
MEMORY = Measure("Memory (PSS)", "MB", 0)
MEASURES = (START, STEP, STEP_P99, MEMORY)

Figures = dict[Contender, dict[Measure, float]]


@dataclass(frozen=True)
class Target:
    """At most OpenHands's figure from the same run, divided by `divisor`."""

    title: str
    contender: Contender
    measure: Measure
    divisor: int

    def is_measured(self, figures: Figures) -> bool:
        return self.contender in figures and OPENHANDS in figures

    def limit(self, figures: Figures) -> float:
        return figures[OPENHANDS][self.measure] / self.divisor

    def is_met(self, figures: Figures) -> bool:
        return figures[self.contender][self.measure] <= self.limit(figures)


TARGETS = (
    Target("Direct step", DIRECT, STEP, 10),
    Target("Direct start", DIRECT, START, 3),
    Target("LiteLLM-driver step", LITELLM, STEP, 5),
)


def summarise(runs: list[Sample]) -> dict[Measure, float]:
    """Each figure is worked out for each run, and the median of those is taken."""
    return {
        START: median(run.start_seconds for run in runs),
        STEP: median(median(run.step_seconds) for run in runs) * 1e3,
        STEP_P99: median(_p99(run.step_seconds) for run in runs) * 1e3,
        MEMORY: median(sum(each.pss_bytes for each in run.processes) for run in runs) / 1e6,
    }


def any_missed(figures: Figures) -> bool:
    return any(target.is_measured(figures) and not target.is_met(figures) for target in TARGETS)


def render(figures: Figures, facts: dict[str, str], steps: int, runs: int) -> str:
    method = f"Steps 1 to {steps}; " + (f"medians of {runs} runs." if runs > 1 else "one run.")
    setting = "\n".join(f"- {name}: {fact}" for name, fact in facts.items())
    targets = [_verdict(target, figures) for target in TARGETS]
    return "\n\n".join(
        [
            method,
            _table(["", *(contender.title for contender in figures)], _rows(figures)),
            setting,
            _table(["Target", "Measured", "Limit", "Result"], targets),
        ]
    )


def _p99(values: list[float]) -> float:
    """By nearest rank, so of fewer than 100 values it is the largest."""
    return sorted(values)[ceil(len(values) * 99 / 100) - 1]


def _rows(figures: Figures) -> list[list[str]]:
    rows = []
    for measure in MEASURES:
        values = [own[measure] for own in figures.values()]
        rows.append([f"**{measure.title}**", *map(measure.show, values)])
        for peer in (OPENHANDS, MINI):
            if peer in figures:
                ratios = [f"{value / figures[peer][measure]:.3f}" for value in values]
                rows.append([f"ratio to {peer.title}", *ratios])
    return rows


def _verdict(target: Target, figures: Figures) -> list[str]:
    title = f"{target.title} <= 1/{target.divisor} of OpenHands's"
    if not target.is_measured(figures):
        return [title, "", "", "not measured"]
    values = figures[target.contender][target.measure], target.limit(figures)
    return [title, *map(target.measure.show, values), "met" if target.is_met(figures) else "missed"]


def _table(head: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    lines = [head, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
