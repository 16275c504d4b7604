"""Computes the results of one evaluation, and the comparison of two. It does no I/O."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any, get_args

from pydantic import BaseModel

from handrail._eval import statistics
from handrail._eval.evaluation_store import EvaluationPlan, EvaluationTrial, Outcome
from handrail._eval.statistics import IntervalEstimate
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.costs import Cost


class EvaluationReport(BaseModel):
    """The results of one evaluation so far."""

    name: str
    benchmark: str
    configuration: dict[str, Any]
    tasks: int
    repeats: int
    outcomes: dict[Outcome, int]
    pass_rate: IntervalEstimate | None
    """The pass rate among the trials that passed or failed."""
    at_worst: float
    """The pass rate if every trial without a grade had failed."""
    cost: Cost
    unpriced_tokens: int
    steps: int
    trials: list[EvaluationTrial]
    """The trials that have begun."""


class EvaluationComparisonSide(BaseModel):
    """One evaluation's results on the tasks that both evaluations have graded.

    Cost, tokens, steps and seconds are means per trial.
    """

    name: str
    pass_rate: IntervalEstimate
    usd: float | None
    tokens: float
    steps: float
    seconds: float


class EvaluationComparison(BaseModel):
    """Two evaluations of one benchmark, compared task by task."""

    first: EvaluationComparisonSide
    second: EvaluationComparisonSide
    differences: dict[str, tuple[Any, Any]]
    """The settings in which the two configurations differ."""
    tasks: int
    unpaired: int
    gain: IntervalEstimate
    """The second evaluation's pass rate minus the first's."""
    better: list[str]
    worse: list[str]
    p_value: float


def report(
    name: str, plan: EvaluationPlan, recorded: Sequence[EvaluationTrial]
) -> EvaluationReport:
    order = {task: at for at, task in enumerate(plan.tasks)}
    trials = [each for each in recorded if each.task in order and each.repeat <= plan.repeats]
    trials.sort(key=lambda each: (order[each.task], each.repeat))
    counts, planned = Counter(each.outcome for each in trials), len(order) * plan.repeats
    counts["unfinished"] += planned - len(trials)
    grades = _grades(trials)
    return EvaluationReport(
        name=name,
        benchmark=plan.benchmark,
        configuration=plan.configuration,
        tasks=len(order),
        repeats=plan.repeats,
        outcomes={outcome: counts[outcome] for outcome in get_args(Outcome)},
        pass_rate=statistics.pass_rate(list(grades.values())) if grades else None,
        at_worst=counts["passed"] / planned,
        cost=sum((each.cost for each in trials), Cost()),
        unpriced_tokens=sum(each.unpriced_tokens for each in trials),
        steps=sum(each.steps for each in trials),
        trials=trials,
    )


def compare(first: EvaluationReport, second: EvaluationReport) -> EvaluationComparison:
    if first.benchmark != second.benchmark:
        raise InvalidInputError(
            f"{first.benchmark} and {second.benchmark} are not the same benchmark."
        )
    ours, theirs = _grades(first.trials), _grades(second.trials)
    others = {each.task: each for each in _graded(second.trials)}
    alike = {
        each.task
        for each in _graded(first.trials)
        if each.task in others and _of_the_same_task(each, others[each.task])
    }
    gains = {t: fmean(theirs[t]) - fmean(ours[t]) for t in ours if t in theirs and t in alike}
    if not gains:
        raise InvalidInputError(
            f"No task has a grade in both {first.name} and {second.name}, and is the same in both."
        )
    better, worse = [t for t in gains if gains[t] > 0], [t for t in gains if gains[t] < 0]
    one, other = first.configuration, second.configuration
    keys = sorted(key for key in one.keys() | other.keys() if one.get(key) != other.get(key))
    return EvaluationComparison(
        first=_side(first, gains),
        second=_side(second, gains),
        differences={key: (one.get(key), other.get(key)) for key in keys},
        tasks=len(gains),
        unpaired=len({each.task for each in first.trials + second.trials}) - len(gains),
        gain=statistics.difference(list(gains.values())),
        better=better,
        worse=worse,
        p_value=statistics.sign_test(len(better), len(worse)),
    )


def _of_the_same_task(one: EvaluationTrial, other: EvaluationTrial) -> bool:
    if one.version and other.version and one.version != other.version:
        return False
    return one.statement == other.statement


def _side(report: EvaluationReport, tasks: Collection[str]) -> EvaluationComparisonSide:
    trials = [each for each in _graded(report.trials) if each.task in tasks]
    unpriced = any(each.unpriced_tokens for each in trials)
    return EvaluationComparisonSide(
        name=report.name,
        pass_rate=statistics.pass_rate(list(_grades(trials).values())),
        usd=None if unpriced else fmean(each.cost.usd or 0 for each in trials),
        tokens=fmean(each.cost.tokens for each in trials),
        steps=fmean(each.steps for each in trials),
        seconds=fmean(each.seconds for each in trials),
    )


def _graded(trials: Sequence[EvaluationTrial]) -> list[EvaluationTrial]:
    return [each for each in trials if each.outcome in ("passed", "failed")]


def _grades(trials: Sequence[EvaluationTrial]) -> dict[str, list[bool]]:
    found = defaultdict[str, list[bool]](list)
    for trial in _graded(trials):
        found[trial.task].append(trial.outcome == "passed")
    return found
