"""The context shared by the parts of the benchmark, and the formatting of their results."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path

from benchmarks.contenders import Contender
from benchmarks.environments import Environments


@dataclass
class BenchmarkContext:
    """The options of one benchmark run, and the results that its parts have recorded so far."""

    environments: Environments
    scratch: Path
    contenders: list[Contender]
    runs: int
    targets: list[list[str]] = field(default_factory=list)
    curves: dict[str, list[float]] = field(default_factory=dict)
    """The seconds of each step of a long run, by contender."""
    programs_seen: set[Path] = field(default_factory=set)
    """The programs that were seen running."""

    def programs(self, contender: Contender) -> Path:
        return self.environments.prepare(contender.package)

    def at_most(self, title: str, value: float, limit: float, unit: str) -> None:
        self._record_target(title, value, limit, unit, value <= limit)

    def at_least(self, title: str, value: float, limit: float, unit: str) -> None:
        self._record_target(title, value, limit, unit, value >= limit)

    def _record_target(self, title: str, value: float, limit: float, unit: str, met: bool) -> None:
        figures = [format_figure(each, unit) for each in (value, limit)]
        self.targets.append([title, *figures, "met" if met else "missed"])


def progress(text: str) -> None:
    print(text, file=sys.stderr)


def p99(values: Iterable[float]) -> float:
    """Return the 99th percentile by nearest rank. With under 100 values, that is the largest."""
    ranked = sorted(values)
    return ranked[ceil(len(ranked) * 99 / 100) - 1]


def format_figure(value: float, unit: str = "") -> str:
    return f"{value:,.0f} {unit}".strip() if value >= 100 else f"{value:#.3g} {unit}".strip()


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    lines = [head, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
