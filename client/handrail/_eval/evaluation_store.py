"""An evaluation's folder, which records what is being measured and the state of each trial.

The id of a trial's conversation is derived from the plan, and its log holds the score. A trial's
record here only saves reading that log, so a record that was lost in a crash is made again.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from handrail._launch.storage.small_files import read_whole
from handrail_common.files import replace_file
from handrail_common.locks import open_lock, try_lock
from handrail_schemas.errors import (
    HandrailError,
    InvalidInputError,
    ResourceNotFoundError,
    one_line,
)
from handrail_schemas.events.costs import Cost
from handrail_schemas.formats.json_values import canonical
from handrail_schemas.limits import EVAL_FILE_BYTES
from handrail_schemas.subjects import is_name

Outcome = Literal["passed", "failed", "ungraded", "error", "unfinished"]
Stage = Literal["set-up", "run", "scoring"]
Record = TypeVar("Record", bound=BaseModel)


class EvaluationPlan(BaseModel):
    """What an evaluation measures: the benchmark, the settings, the tasks and the repeats."""

    id: str
    benchmark: str
    configuration: dict[str, Any]
    """The settings that may not change between runs, or the results would not be comparable."""
    tasks: list[str]
    repeats: int

    def conversation(self, task: str, repeat: int) -> str:
        return fingerprint([self.id, task, repeat])


class BenchmarkTaskFingerprint(BaseModel, frozen=True):
    """Fingerprints of what a task starts from, and of what scores it."""

    files: str
    check: str


class EvaluationTrial(BaseModel):
    """One repeat of one task."""

    task: str
    repeat: int
    conversation: str
    statement: str
    """The fingerprint of what the agent was given."""
    version: BenchmarkTaskFingerprint | None = None
    """The version of the task that was run and scored. Release 0.1.0 did not record it."""
    outcome: Outcome = "unfinished"
    stage: Stage = "set-up"
    """How far the trial has got. There is no log before the stage `run`."""
    ended: str = ""
    """`finished`, or the code of what stopped the agent."""
    detail: str = ""
    prediction: str | None = None
    steps: int = 0
    seconds: float = 0
    cost: Cost = Cost()
    unpriced_tokens: int = 0

    @property
    def is_done(self) -> bool:
        return self.outcome not in ("error", "unfinished")


def fingerprint(value: object) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()[:16]


class EvaluationStore:
    """Reads and writes the plan, the trials and the reports in one evaluation's folder."""

    def __init__(self, home: Path, name: str) -> None:
        if not is_name(name):
            raise InvalidInputError(
                f"{name[:80]!r} is no evaluation's name: use 1 to 64 of A-Z a-z 0-9 _ -"
            )
        self.name, self.folder = name.lower(), home / "evaluations" / name.lower()

    @contextmanager
    def held(self) -> Iterator[None]:
        descriptor = open_lock(self.folder / "lock")
        try:
            if not try_lock(descriptor):
                raise HandrailError(f"{self.name} is being run already. Wait, or stop that run.")
            yield
        finally:
            os.close(descriptor)

    def plan(self) -> EvaluationPlan:
        try:
            return _read(self.folder / "plan.json", EvaluationPlan)
        except FileNotFoundError:
            names = sorted(each.parent.name for each in self.folder.parent.glob("*/plan.json"))
            others = f"There are {one_line(', '.join(names))}." if names else "None has been run."
            raise ResourceNotFoundError(f"There is no evaluation {self.name}. {others}") from None

    def begin(self, plan: EvaluationPlan) -> EvaluationPlan:
        """Save and return the plan. It keeps the id of an earlier plan for the same measurement."""
        if (self.folder / "plan.json").exists():
            old = self.plan()
            then, now = ({"benchmark": p.benchmark} | p.configuration for p in (old, plan))
            for key in sorted(then.keys() | now.keys()):
                if then.get(key) != now.get(key):
                    raise InvalidInputError(
                        f"{self.name} began with {key} = {then.get(key)}, not {now.get(key)}. "
                        "Use the same value, or give another --name."
                    )
            plan = plan.model_copy(update={"id": old.id})
        self.write("plan.json", plan.model_dump_json())
        return plan

    def trials(self, plan: EvaluationPlan) -> list[EvaluationTrial]:
        """Return this plan's trials, ignoring any that a deleted plan has left in the folder."""
        found = (_read(path, EvaluationTrial) for path in self.folder.glob("trials/*.json"))
        return [t for t in found if t.conversation == plan.conversation(t.task, t.repeat)]

    def record(self, trial: EvaluationTrial) -> None:
        self.write(f"trials/{trial.conversation}.json", trial.model_dump_json())

    def write(self, name: str, text: str) -> Path:
        """Write a file atomically, so that even a power cut leaves it whole or absent."""
        (path := self.folder / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(path, text.encode(), mode=0o666, sync=True)
        return path


def _read(path: Path, kind: type[Record]) -> Record:
    try:
        return kind.model_validate_json(read_whole(path, EVAL_FILE_BYTES))
    except ValidationError:
        raise HandrailError(f"{path} is damaged. Delete it, and run again.") from None
