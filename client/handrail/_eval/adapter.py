"""The seam between the harness and a benchmark: tasks, their set-up, and their scoring."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Protocol

from handrail_schemas.events import Event
from handrail_schemas.limits import EVAL_SCRIPT_SECONDS
from handrail_schemas.payloads import DEFAULT_WORKSPACE

CANNOT_TELL = 125
"""The exit status of a check that has failed through no fault of the agent's."""


@dataclass(frozen=True)
class Task:
    """The agent is told `prompt`, and nothing else of this."""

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
    """The only ones that the agent may have."""
    repeat: int = 1
    """The harness sets it, from 1."""


@dataclass(frozen=True)
class Script:
    """A shell command for a sandbox that the agent is never in.

    It starts in a folder that holds only `files`. `$WORKSPACE` is the task's folder.
    """

    command: str
    files: Mapping[str, bytes | Path] = field(default_factory=dict)
    """By relative path: the content, or a file or folder to copy."""
    _: KW_ONLY
    seconds: float = EVAL_SCRIPT_SECONDS
    workspace: str | None = None
    """Another place for the task's folder, so that it does not cover a folder of the image."""


@dataclass(frozen=True)
class Ran:
    exit_code: int | None
    """None if the script was ended: for its time, or by a limit of the sandbox."""
    output: str


@dataclass(frozen=True)
class Score:
    passed: bool | None
    """None leaves the grading to somebody else."""
    detail: str = ""
    prediction: str | None = None
    """What is to be handed in."""


class Attempt(Protocol):
    """What the agent has left behind."""

    @property
    def answer(self) -> str:
        """Its last word. Empty if it did not finish."""

    async def events(self) -> list[Event]:
        """Those of its log that counted."""

    async def diff(self) -> str:
        """What it changed, as a git patch. A file that is not UTF-8 is in git's binary form."""

    async def run(self, script: Script) -> Ran:
        """In a new sandbox, on a copy of its files."""


class Benchmark(ABC):
    """What a method raises is an error of the evaluation, and is not held against the agent."""

    def __init__(self, source: Path | None, cache: Path) -> None:
        self.source = source
        """What was named after the benchmark on the command line."""
        self.cache = cache
        """A folder for downloads, which no sandbox sees."""

    @abstractmethod
    def tasks(self) -> Iterable[Task]: ...

    def set_up(self, task: Task, folder: Path) -> Script | None:
        """Fill an empty folder with what the agent starts from. A script may go on from there."""
        return None

    @abstractmethod
    async def score(self, task: Task, attempt: Attempt) -> Score: ...

    def depends_on(self, task: Task) -> tuple[Any, Any] | None:
        """What decides the task's files, and what decides its score. A Path counts for its content.

        Results are never mixed across a change of either. With None, the task's data, all of
        `source` and the code in the benchmark's own file count.
        """
        return None

    def hand_in(self, task: str, prediction: str, model: str) -> Mapping[str, Any]:
        """A line of the file of predictions."""
        return {"task": task, "prediction": prediction}
