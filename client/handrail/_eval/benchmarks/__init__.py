"""Finds a benchmark by its name or its file, and checks its tasks before any is run."""

import inspect
import os
import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from importlib.util import module_from_spec, spec_from_file_location
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from handrail._eval.adapter import Benchmark, Task
from handrail._eval.benchmarks.gaia import GaiaBenchmark
from handrail._eval.benchmarks.miniwob import MiniWobBenchmark
from handrail._eval.benchmarks.shell import ShellBenchmark
from handrail._eval.benchmarks.smoke import RealBugFixSmokeBenchmark
from handrail._eval.benchmarks.swe_bench import GradedSweBench, UngradedSweBench
from handrail._eval.evaluation_runner import describe
from handrail._eval.trial_runner import created_for
from handrail._launch import fast_exit
from handrail._launch.in_process.sandboxes import can_mount_workspace_at
from handrail_schemas.errors import HandrailError, InvalidInputError, explain
from handrail_schemas.events.payloads import ConversationCreatedPayload
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.limits import EVAL_ID_CHARS, EVAL_TASKS, TASK_CHARS

USERS_MODULE = "_handrail_benchmark"
BUILT_IN: dict[str, type[Benchmark]] = {
    "smoke": RealBugFixSmokeBenchmark,
    "shell": ShellBenchmark,
    "swe-bench": GradedSweBench,
    "swe-bench-ungraded": UngradedSweBench,
    "gaia": GaiaBenchmark,
    "miniwob": MiniWobBenchmark,
}


def load(name: str, source: str | None, home: Path) -> tuple[str, Benchmark]:
    """Return the benchmark's label for reports, and the benchmark."""
    where = Path(os.path.realpath(os.path.expanduser(source))) if source else None
    if where and not where.exists():
        raise InvalidInputError(
            f"There is no {source}. Name the file or folder that has the tasks."
        )
    if source and where and where.is_file():  # A link's companion files may lie beside the link.
        named = Path(os.path.expanduser(source))
        where = named.parent.resolve() / named.name
    cache = home / "evaluations" / ".cache"
    if (label := name.lower().replace("_", "-")) in BUILT_IN:
        return label, BUILT_IN[label](where, cache)
    if not name.endswith(".py"):
        raise InvalidInputError(
            f"There is no benchmark {name}. Use {', '.join(BUILT_IN)}, or FILE.py."
        )
    try:
        return Path(name).name, _benchmark_class_in(Path(os.path.expanduser(name)))(where, cache)
    except Exception as error:
        raise InvalidInputError(f"Cannot load {name}: {describe(error)}") from None


def _benchmark_class_in(path: Path) -> type[Benchmark]:
    fast_exit.disable()
    spec = spec_from_file_location(USERS_MODULE, path.absolute())
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    classes = {each for each in vars(module).values() if inspect.isclass(each)}
    own_classes = [
        each for each in classes if each.__module__ == spec.name and issubclass(each, Benchmark)
    ]
    if len(last := [each for each in own_classes if not each.__subclasses__()]) != 1:
        raise InvalidInputError(f"it must define one subclass of Benchmark, and has {len(last)}.")
    return last[0]


def tasks_of(benchmark: Benchmark, only: Sequence[str], limit: int | None) -> list[Task]:
    try:
        tasks = list(islice(benchmark.tasks(), EVAL_TASKS + 1))
    except HandrailError:
        raise
    except Exception as error:
        raise InvalidInputError(f"Cannot list the tasks: {describe(error)}") from None
    if not 0 < len(tasks) <= EVAL_TASKS:
        raise InvalidInputError(
            f"The benchmark has {f'over {EVAL_TASKS:,}' if tasks else 'no'} tasks."
        )
    seen = set[str]()
    for task in tasks:
        _check_id(task)
        if task.id in seen:
            raise InvalidInputError(f"Two tasks have the id {task.id}. Give each its own.")
        seen.add(task.id)
    wanted = set[str]()
    for pattern in only:
        matches = {id for id in seen if id == pattern or fnmatchcase(id.lower(), pattern.lower())}
        if not matches:
            raise InvalidInputError(f"No task matches {pattern}. `handrail eval tasks` lists them.")
        wanted |= matches
    tasks = [task for task in tasks if not only or task.id in wanted][:limit]
    for task in tasks:
        _check(task)
    return tasks


def _check_id(task: object) -> None:
    if not isinstance(task, Task):
        raise InvalidInputError(f"`tasks` must give Task objects, not {type(task).__name__}.")
    if not (
        isinstance(task.id, str) and 0 < len(task.id) <= EVAL_ID_CHARS and task.id.isprintable()
    ):
        raise InvalidInputError(
            f"A task's id is 1 to {EVAL_ID_CHARS} printable characters, not {task.id!r:.80}."
        )


def _check(task: Task) -> None:
    prompt = task.prompt
    if not (isinstance(prompt, str) and prompt.strip() and len(prompt) <= TASK_CHARS):
        raise InvalidInputError(
            f"The task {task.id} must have a text of 1 to {TASK_CHARS:,} characters."
        )
    if well_formed(prompt) != prompt:
        raise InvalidInputError(f"The text of the task {task.id} is not valid Unicode.")
    try:
        created_for(task, ConversationCreatedPayload(workspace="/"))
    except ValidationError as error:
        bad_image = any(problem["loc"] == ("image",) for problem in error.errors())
        wrong = "its image is not named like node:22" if bad_image else explain(error)
        raise InvalidInputError(f"The task {task.id} is not valid: {wrong}.") from None
    if not can_mount_workspace_at(task.workspace):
        raise InvalidInputError(
            f"The task {task.id} needs a workspace like /app, not {task.workspace}."
        )
