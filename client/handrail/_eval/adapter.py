"""The interface between the harness and a benchmark: tasks, their set-up, and their scoring."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Protocol

from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import DEFAULT_WORKSPACE
from handrail_schemas.limits import EVAL_SCRIPT_SECONDS

CANNOT_TELL = 125
"""The exit status of a check that has failed through no fault of the agent's."""


@dataclass(frozen=True)
class Task:
    """One problem of a benchmark. The agent is told only `prompt`."""

    id: str
    prompt: str
    data: Any = field(default=None, repr=False)
    """Whatever the set-up and the scoring need."""
    _: KW_ONLY
    image: str | None = None
    """A Docker image to work in, in place of the configured sandbox."""
    workspace: str = DEFAULT_WORKSPACE
    """Where the files are, inside the sandbox."""
    tools: Sequence[str] | None = None
    """If given, the agent may have only these tools."""
    repeat: int = 1
    """Which repeat of the task this is, counted from 1. The harness sets it."""


@dataclass(frozen=True)
class Script:
    """A shell command for a sandbox that the agent is never in.

    It starts in a folder that holds only `files`. `$WORKSPACE` is the task's folder.
    """

    command: str
    files: Mapping[str, bytes | Path] = field(default_factory=dict)
    """Maps each relative path to its content, or to a file or folder to copy."""
    _: KW_ONLY
    seconds: float = EVAL_SCRIPT_SECONDS
    workspace: str | None = None
    """Another place for the task's folder, so that it does not cover a folder of the image."""


@dataclass(frozen=True)
class Ran:
    """The result of running a `Script`."""

    exit_code: int | None
    """None if the script was stopped by its time limit or by a limit of the sandbox."""
    output: str


@dataclass(frozen=True)
class Score:
    """A benchmark's grade for one attempt."""

    passed: bool | None
    """None leaves the grading to somebody else."""
    detail: str = ""
    prediction: str | None = None
    """The answer or patch to write to the file of predictions."""


class Attempt(Protocol):
    """The agent's work on one task, as the scoring sees it."""

    @property
    def answer(self) -> str:
        """The agent's final message, which is empty if the agent did not finish."""

    async def events(self) -> list[Event]:
        """Return the events of the conversation that are not void."""

    async def diff(self) -> str:
        """Return the changes as a git patch. A file that is not UTF-8 is in git's binary form."""

    async def run(self, script: Script) -> Ran:
        """Run a script in a new sandbox, on a copy of the agent's files."""


class Benchmark(ABC):
    """The base class of a benchmark, which lists tasks, sets them up and scores them.

    An exception from a method is an error of the evaluation, and is not held against the agent.
    """

    def __init__(self, source: Path | None, cache: Path) -> None:
        self.source = source
        """The file or folder that follows the benchmark's name on the command line."""
        self.cache = cache
        """A folder for downloads, which no sandbox sees."""

    @abstractmethod
    def tasks(self) -> Iterable[Task]: ...

    def set_up(self, task: Task, folder: Path) -> Script | None:
        """Fill an empty folder with the starting files. A returned script finishes the set-up."""
        return None

    @abstractmethod
    async def score(self, task: Task, attempt: Attempt) -> Score: ...

    def depends_on(self, task: Task) -> tuple[Any, Any] | None:
        """Return what decides the task's files, and what decides its score.

        A Path counts for its content. Results are never mixed across a change of either value.
        With None, the task's data, all of `source` and the code in the benchmark's own file count.
        """
        return None

    def hand_in(self, task: str, prediction: str, model: str) -> Mapping[str, Any]:
        """Return one line of the file of predictions."""
        return {"task": task, "prediction": prediction}
