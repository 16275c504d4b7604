"""Draws the time of each step of the long run."""

from pathlib import Path
from statistics import median

from benchmarks.cold_runs import MEDIAN_WINDOW

COLOURS = ("#0b6e4f", "#3a9bdc", "#c8553d", "#8a7e72")


def draw(curves: dict[str, list[float]], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter, ScalarFormatter

    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="step", yscale="log")
    axes.set_ylabel(f"ms a step (median of {MEDIAN_WINDOW})")
    for (title, seconds), colour in zip(curves.items(), COLOURS, strict=False):
        ends = range(MEDIAN_WINDOW, len(seconds) + 1, 5)
        times = [median(seconds[end - MEDIAN_WINDOW : end]) * 1e3 for end in ends]
        axes.plot(ends, times, color=colour, label=title)
    figure.legend(loc="outside upper center", ncols=len(curves), frameon=False)
    axes.set_yticks([3, 10, 30, 100, 300])
    axes.yaxis.set_major_formatter(ScalarFormatter())
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.margins(x=0)
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
