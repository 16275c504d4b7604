"""Formats an evaluation's results for a terminal and as Markdown. It does no I/O."""

import re
from collections.abc import Sequence

from handrail._cli.render import formatting
from handrail._cli.render.escapes import printable
from handrail._eval.evaluation_store import EvaluationTrial
from handrail._eval.report import EvaluationComparison, EvaluationComparisonSide, EvaluationReport
from handrail._eval.statistics import IntervalEstimate
from handrail_schemas.errors import one_line

COLUMNS = ("Task", "Repeat", "Outcome", "Steps", "Tokens", "Cost", "Log")


def summary(report: EvaluationReport) -> list[str]:
    counts, model = report.outcomes, report.configuration.get("model") or "the agent's own model"
    size = f"{formatting.count(report.tasks, 'task')}, {formatting.count(report.repeats, 'repeat')}"
    lines = [f"{report.name} · {report.benchmark} · {model} · {size}"]
    graded, planned = counts["passed"] + counts["failed"], sum(counts.values())
    if report.pass_rate:
        passed = f"{counts['passed']:,} of {formatting.count(graded, 'trial')}"
        lines.append(f"Pass rate: {_rate(report.pass_rate)}, from {passed}.")
    if graded < planned:
        errors = [each.stage for each in report.trials if each.outcome == "error"]
        rest = [
            f"{formatting.count(errors.count(s), 'error')} in {s}" for s in dict.fromkeys(errors)
        ]
        rest += [f"{counts[k]:,} {k}" for k in ("unfinished", "ungraded") if counts[k]]
        worst = f" As failures they would make it {report.at_worst:.1%}." if graded else ""
        lines.append(f"Not counted: {', '.join(rest)}.{worst}")
    tokens = f"{report.cost.input_tokens:,} tokens in, {report.cost.output_tokens:,} out"
    price = formatting.price(report.cost, report.unpriced_tokens)
    return [*lines, f"Spent: {formatting.count(report.steps, 'step')} · {tokens} · {price}"]


def outcome(trial: EvaluationTrial) -> str:
    if trial.outcome == "error":
        return f"error in {trial.stage}"
    if trial.ended in ("", "finished"):
        return trial.outcome
    return f"{trial.outcome} ({trial.ended})"


def errors(report: EvaluationReport) -> list[str]:
    failed = (each for each in report.trials if each.outcome == "error")
    return [f"{each.task} #{each.repeat}, {outcome(each)}: {each.detail}" for each in failed]


def table(report: EvaluationReport) -> list[str]:
    return _aligned([COLUMNS, *map(_row, report.trials)])


def markdown(report: EvaluationReport, console: str) -> str:
    """`console` is the address of the web console that the logs are linked to."""
    rows = [" | ".join(COLUMNS), " | ".join(["---"] * len(COLUMNS))]
    for trial in report.trials:
        *cells, log = _row(trial)
        link = log and f"[{log}]({console}/#/c/{log})"
        rows.append(" | ".join([*map(_escaped, cells), link]))
    title, *figures = map(_escaped, summary(report))
    parts = [f"# {title}", *figures, "\n".join(f"| {row} |" for row in rows)]
    parts += ["\n".join(f"- {_escaped(line)}" for line in errors(report))]
    return "\n\n".join(filter(None, parts)) + "\n"


def comparison(found: EvaluationComparison) -> list[str]:
    first, second, gain = found.first, found.second, found.gain
    lines = [
        f"{key}: {_setting(one)} → {_setting(other)}"
        for key, (one, other) in found.differences.items()
    ]
    head = ("", "Pass rate", "Cost a trial", "Tokens", "Steps", "Seconds")
    if lines:
        lines.append("")
    lines += _aligned([head, _side(first), _side(second)])
    points = "{:+.1f} points (95%: {:+.1f} to {:+.1f})".format(
        *(100 * each for each in (gain.value, gain.low, gain.high))
    )
    tasks = formatting.count(found.tasks, "task")
    lines += [
        "",
        f"{second.name} against {first.name}: {points}, on {tasks}.",
        f"Better on {len(found.better):,}, worse on {len(found.worse):,}: "
        f"p = {found.p_value:.2g} by the sign test.",
    ]
    if gain.value and (found.p_value >= 0.05 or gain.low <= 0 <= gain.high):
        lines.append("That may be chance.")
    if found.unpaired:
        lines.append(
            f"Left out: {formatting.count(found.unpaired, 'task')} without a grade in both."
        )
    return lines


def _setting(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "-" if value is None else str(value)


def _side(side: EvaluationComparisonSide) -> Sequence[str]:
    price = "unpriced" if side.usd is None else f"${side.usd:.4f}"
    rest = f"{side.tokens:,.0f}", f"{side.steps:.1f}", f"{side.seconds:.1f}"
    return side.name, _rate(side.pass_rate), price, *rest


def _rate(rate: IntervalEstimate) -> str:
    return f"{rate.value:.1%} (95%: {rate.low:.1%} to {rate.high:.1%})"


def _row(trial: EvaluationTrial) -> Sequence[str]:
    spent = f"{trial.cost.tokens:,}", formatting.price(trial.cost, trial.unpriced_tokens)
    log = "" if trial.stage == "set-up" else trial.conversation
    return trial.task, str(trial.repeat), outcome(trial), f"{trial.steps:,}", *spent, log


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _escaped(words: str) -> str:
    """Escape Markdown, including the `:` and `.` that would turn an address into a link."""
    plain = printable(one_line(words, 2000))
    return re.sub(r"[\\`*_\[\]<>|&~#!$@]|:(?=//)|(?<=www)\.|^[-+]", r"\\\g<0>", plain)
