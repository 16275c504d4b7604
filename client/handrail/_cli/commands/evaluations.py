"""The `eval run`, `eval tasks` and `eval report` commands."""

import json as jsonlib
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from handrail._backends.nats_backend import NatsBackend
from handrail._backends.new_conversations import prepare_conversation
from handrail._cli.commands.run import cli_backend
from handrail._cli.execute import command_line, fail
from handrail._cli.render import evaluation_reports, formatting
from handrail._cli.render.conversation_printer import console
from handrail._cli.render.formatting import text
from handrail._eval import benchmarks, evaluation_settings
from handrail._eval.adapter import Benchmark
from handrail._eval.evaluation_runner import EvaluationBudget, EvaluationRunner
from handrail._eval.evaluation_store import EvaluationPlan, EvaluationStore, EvaluationTrial
from handrail._eval.report import EvaluationReport, compare, report
from handrail._settings import Settings, load
from handrail_common.disk_space import data_folder
from handrail_schemas.errors import one_line
from handrail_schemas.formats.json_values import new_id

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
    settings = evaluation_settings.for_evaluation(settings, adapter, tasks, without or ())
    configuration = evaluation_settings.configuration(settings)
    with tempfile.TemporaryDirectory() as empty:
        common = prepare_conversation(settings, empty, unattended=True, upload=True)
    store = EvaluationStore(
        settings.home, name or evaluation_settings.default_name(label, adapter, configuration)
    )
    ids = [task.id for task in tasks]
    plan = EvaluationPlan(
        id=new_id(), benchmark=label, configuration=configuration, tasks=ids, repeats=repeats
    )
    with data_folder(settings.home):
        store.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with store.held():
        plan = store.begin(plan)
        evaluation = EvaluationRunner(
            store, plan, adapter, tasks, EvaluationBudget(budget, budget_tokens)
        )
        if not evaluation.is_done:
            async with cli_backend(settings) as backend:
                assert isinstance(backend, NatsBackend)
                with _progress(store.name, evaluation) as on_progress:
                    await evaluation.run(backend, common, parallel, on_progress)
        found = report(store.name, plan, store.trials(plan))
        written = _write(store, found, adapter, settings)
    if json:
        print(found.model_dump_json())
    _say(["", *evaluation_reports.summary(found), *written], stderr=json)
    if not (undone := found.outcomes["error"] + found.outcomes["unfinished"]):
        return 0
    again = "The same command tries again."
    return fail(evaluation.stopped or f"No score for {formatting.count(undone, 'trial')}. {again}")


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
    stores = [EvaluationStore(load().home, each) for each in (name, other) if each is not None]
    plans = [(each, each.plan()) for each in stores]
    first, *rest = [report(each.name, plan, each.trials(plan)) for each, plan in plans]
    if rest:
        compared = compare(first, rest[0])
        _say([compared.model_dump_json()] if json else evaluation_reports.comparison(compared))
    elif json:
        print(first.model_dump_json())
    else:
        logs = f"To read a log: {command_line('show')} LOG"
        _say(
            [
                *evaluation_reports.table(first),
                *evaluation_reports.errors(first),
                "",
                *evaluation_reports.summary(first),
                logs,
            ]
        )
    return 0


def _write(
    store: EvaluationStore, found: EvaluationReport, adapter: Benchmark, settings: Settings
) -> list[str]:
    page = evaluation_reports.markdown(found, f"http://127.0.0.1:{settings.port}")
    report = [f"Report: {store.write('report.md', page)}"]
    lines = defaultdict[int, str](str)
    for trial in found.trials:
        if trial.prediction is not None:
            line = adapter.hand_in(trial.task, trial.prediction, store.name)
            lines[trial.repeat] += jsonlib.dumps(dict(line)) + "\n"
    paths = [store.write(f"predictions-{repeat}.jsonl", lines[repeat]) for repeat in sorted(lines)]
    return report + [f"Predictions: {path}" for path in paths]


@contextmanager
def _progress(
    name: str, evaluation: EvaluationRunner
) -> Iterator[Callable[[EvaluationTrial], None]]:
    """Yield a callback that prints a line for each finished trial, above a progress bar."""
    stderr_console, trials = console(stderr=True), evaluation.trials
    counts = Counter(each.outcome for each in trials if each.is_done)
    earlier = f", of which {counts.total():,} are done" if counts else ""
    stderr_console.print(text(f"{name}: {formatting.count(len(trials), 'trial')}{earlier}.", "dim"))
    words = TextColumn("{task.description}", markup=False)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), words
    bar = Progress(
        *columns, console=stderr_console, transient=True, disable=not stderr_console.is_interactive
    )
    line = bar.add_task("", total=len(trials), completed=counts.total())

    def on_progress(trial: EvaluationTrial) -> None:
        if trial.conversation not in evaluation.active_states and trial.outcome != "unfinished":
            counts[trial.outcome] += 1
            why = f": {trial.detail}" if trial.outcome == "error" else f" · {trial.conversation}"
            message = f"{trial.task} #{trial.repeat} {evaluation_reports.outcome(trial)}{why}"
            stderr_console.print(text(message, STYLES.get(trial.outcome, "")))
        spent = evaluation.spent
        parts = [f"{counts['passed']:,} passed", f"{len(evaluation.active_states):,} running"]
        parts += [f"{spent.tokens:,} tokens", formatting.price(spent, evaluation.unpriced_tokens)]
        bar.update(line, completed=counts.total(), description=" · ".join(parts))

    with bar:
        yield on_progress


def _say(lines: Sequence[str], stderr: bool = False) -> None:
    console(stderr).print(text("\n".join(lines)))
