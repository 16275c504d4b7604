"""The `eval run`, `eval tasks` and `eval report` commands."""

import json as jsonlib
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from handrail._cli import reports, wording
from handrail._cli.execute import command_line, fail
from handrail._cli.running import at_station
from handrail._cli.view import console
from handrail._cli.wording import text
from handrail._eval import benchmarks, terms
from handrail._eval.adapter import Benchmark
from handrail._eval.ledger import Ledger, Plan, Trial
from handrail._eval.report import Report, compare, report
from handrail._eval.running import Budget, Evaluation
from handrail._settings import Settings, load
from handrail._stack.bus import data_folder
from handrail._stack.station import Station, prepare
from handrail_schemas.errors import one_line
from handrail_schemas.values import new_id

STYLES = {"passed": "green", "failed": "red", "error": "yellow"}


async def run(
    benchmark: str,
    source: str | None,
    name: str | None,
    only: list[str] | None,
    limit: int | None,
    repeats: int,
    parallel: int,
    budget: float | None,
    budget_tokens: int | None,
    without: list[str] | None,
    json: bool,
    **flags: Any,
) -> int:
    settings = load(**flags)
    label, adapter = benchmarks.load(benchmark, source, settings.home)
    tasks = benchmarks.tasks_of(adapter, only or (), limit)
    settings = terms.settled(settings, adapter, tasks, without or ())
    configuration = terms.configuration(settings)
    with tempfile.TemporaryDirectory() as empty:
        common = prepare(settings, empty, unattended=True, upload=True)
    ledger = Ledger(settings.home, name or terms.default_name(label, adapter, configuration))
    ids = [task.id for task in tasks]
    plan = Plan(
        id=new_id(), benchmark=label, configuration=configuration, tasks=ids, repeats=repeats
    )
    with data_folder(settings.home):
        ledger.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ledger.held():
        plan = ledger.begin(plan)
        evaluation = Evaluation(ledger, plan, adapter, tasks, Budget(budget, budget_tokens))
        if not evaluation.is_done:
            async with at_station(settings) as station:
                assert isinstance(station, Station)
                with _progress(ledger.name, evaluation) as tell:
                    await evaluation.run(station, common, parallel, tell)
        found = report(ledger.name, plan, ledger.trials(plan))
        written = _write(ledger, found, adapter, settings)
    if json:
        print(found.model_dump_json())
    _say(["", *reports.summary(found), *written], stderr=json)
    if not (undone := found.outcomes["error"] + found.outcomes["unfinished"]):
        return 0
    again = "The same command tries again."
    return fail(evaluation.stopped or f"No score for {wording.count(undone, 'trial')}. {again}")


async def list_tasks(
    benchmark: str, source: str | None, only: list[str] | None, limit: int | None, json: bool
) -> int:
    _, adapter = benchmarks.load(benchmark, source, load().home)
    for task in benchmarks.tasks_of(adapter, only or (), limit):
        if json:
            shown = ("id", "prompt", "image", "workspace", "tools")
            print(jsonlib.dumps({field: getattr(task, field) for field in shown}))
        else:
            _say([f"{task.id}  {one_line(task.prompt, 100)}"])
    return 0


async def show(name: str, other: str | None, json: bool) -> int:
    ledgers = [Ledger(load().home, each) for each in (name, other) if each is not None]
    plans = [(each, each.plan()) for each in ledgers]
    first, *rest = [report(each.name, plan, each.trials(plan)) for each, plan in plans]
    if rest:
        compared = compare(first, rest[0])
        _say([compared.model_dump_json()] if json else reports.comparison(compared))
    elif json:
        print(first.model_dump_json())
    else:
        logs = f"To read a log: {command_line('show')} LOG"
        _say([*reports.table(first), *reports.errors(first), "", *reports.summary(first), logs])
    return 0


def _write(ledger: Ledger, found: Report, adapter: Benchmark, settings: Settings) -> list[str]:
    page = reports.markdown(found, f"http://127.0.0.1:{settings.port}")
    said = [f"Report: {ledger.write('report.md', page)}"]
    lines = defaultdict[int, str](str)
    for trial in found.trials:
        if trial.prediction is not None:
            line = adapter.hand_in(trial.task, trial.prediction, ledger.name)
            lines[trial.repeat] += jsonlib.dumps(dict(line)) + "\n"
    paths = [ledger.write(f"predictions-{repeat}.jsonl", lines[repeat]) for repeat in sorted(lines)]
    return said + [f"Predictions: {path}" for path in paths]


@contextmanager
def _progress(name: str, evaluation: Evaluation) -> Iterator[Callable[[Trial], None]]:
    """Yield a callback that prints a line for each finished trial, above a progress bar."""
    screen, trials = console(stderr=True), evaluation.trials
    counts = Counter(each.outcome for each in trials if each.is_done)
    earlier = f", of which {counts.total():,} are done" if counts else ""
    screen.print(text(f"{name}: {wording.count(len(trials), 'trial')}{earlier}.", "dim"))
    words = TextColumn("{task.description}", markup=False)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), words
    bar = Progress(*columns, console=screen, transient=True, disable=not screen.is_interactive)
    line = bar.add_task("", total=len(trials), completed=counts.total())

    def tell(trial: Trial) -> None:
        if trial.conversation not in evaluation.at_work and trial.outcome != "unfinished":
            counts[trial.outcome] += 1
            why = f": {trial.detail}" if trial.outcome == "error" else f" · {trial.conversation}"
            said = f"{trial.task} #{trial.repeat} {reports.outcome(trial)}{why}"
            screen.print(text(said, STYLES.get(trial.outcome, "")))
        spent = evaluation.spent
        parts = [f"{counts['passed']:,} passed", f"{len(evaluation.at_work):,} running"]
        parts += [f"{spent.tokens:,} tokens", wording.price(spent, evaluation.unpriced_tokens)]
        bar.update(line, completed=counts.total(), description=" · ".join(parts))

    with bar:
        yield tell


def _say(lines: Sequence[str], stderr: bool = False) -> None:
    console(stderr).print(text("\n".join(lines)))
