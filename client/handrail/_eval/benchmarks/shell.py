"""Shell tasks: a folder for each, with an instruction and a script that checks the result."""

import shutil
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from handrail._eval.adapter import CANNOT_TELL, Attempt, Benchmark, Ran, Score, Script, Task
from handrail._eval.benchmarks.task_files import confine, text_of
from handrail._launch.storage.small_files import read_whole
from handrail._settings.config_file import normalize_keys
from handrail_schemas.errors import HandrailError, InvalidInputError, explain, one_line
from handrail_schemas.events.payloads import DEFAULT_WORKSPACE
from handrail_schemas.formats.text import decode
from handrail_schemas.limits import EVAL_HIDDEN_BYTES, EVAL_SCRIPT_SECONDS, TIMEOUT_SECONDS

INSTRUCTION, CHECK, SETUP = "instruction.md", "check.sh", "setup.sh"
PARTS = INSTRUCTION, CHECK, SETUP, "task.toml", "files", "tests"


class ShellTaskSandboxSettings(BaseModel):
    """The settings in a task's task.toml."""

    image: str | None = None
    workspace: str = DEFAULT_WORKSPACE
    seconds: Annotated[float, Field(gt=0, le=TIMEOUT_SECONDS)] = EVAL_SCRIPT_SECONDS


@dataclass(frozen=True)
class ShellBenchmarkTaskFolder:
    """The files and settings of one shell task."""

    parts: dict[str, Path]
    """The folder's entries, by their names in lower case."""
    options: ShellTaskSandboxSettings

    def script(self, name: str, more: dict[str, bytes | Path]) -> Script:
        """Load a script, converting Windows line endings and encodings, which shells reject."""
        code = read_whole(self.parts[name], EVAL_HIDDEN_BYTES)
        if b"\r\n" in code or code.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
            code = decode(code).encode()
        command = f"./{name}" if code.startswith(b"#!") else f"$(command -v bash || echo sh) {name}"
        return Script(command, more | {name: code}, seconds=self.options.seconds)


class ShellBenchmark(Benchmark):
    """Makes a task of each folder, and scores it by the exit status of its check.sh."""

    def tasks(self) -> Iterator[Task]:
        if self.source is None or not self.source.is_dir():
            raise InvalidInputError(
                "Name the folder that has the tasks: handrail eval run shell DIR"
            )
        inside = sorted(p for p in self.source.iterdir() if p.is_dir() and p.name[0] not in "._")
        for path in [self.source] if INSTRUCTION in _parts(self.source) else inside:
            parts = _parts(path)
            if lacking := [name for name in (INSTRUCTION, CHECK) if name not in parts]:
                raise InvalidInputError(f"The task {path} has no {lacking[0]}.")
            read = [parts[name] for name in PARTS if name in parts]
            for each in chain(read, parts["tests"].rglob("*") if "tests" in parts else ()):
                confine(each, self.source, path)
            options, prompt = _options(parts.get("task.toml")), text_of(parts[INSTRUCTION]).strip()
            data = ShellBenchmarkTaskFolder(parts, options)
            yield Task(path.name, prompt, data, image=options.image, workspace=options.workspace)

    def set_up(self, task: Task, folder: Path) -> Script | None:
        given: ShellBenchmarkTaskFolder = task.data
        if "files" in given.parts:
            shutil.copytree(given.parts["files"], folder, symlinks=True, dirs_exist_ok=True)
        return given.script(SETUP, {}) if SETUP in given.parts else None

    def depends_on(self, task: Task) -> tuple[object, object]:
        given: ShellBenchmarkTaskFolder = task.data
        tests = given.parts.get("tests")
        # The check gets what a link in `tests` leads to, and the agent gets a link as it is.
        links = sorted(filter(Path.is_symlink, tests.rglob("*"))) if tests else []
        files = [given.parts.get(name) for name in ("files", SETUP)]
        return files, [given.parts[CHECK], tests, links, given.options.seconds]

    async def score(self, task: Task, attempt: Attempt) -> Score:
        given: ShellBenchmarkTaskFolder = task.data
        hidden: dict[str, bytes | Path] = {"answer": attempt.answer.encode()}
        hidden |= {"tests": given.parts["tests"]} if "tests" in given.parts else {}
        return by_exit_status(await attempt.run(given.script(CHECK, hidden)))


def by_exit_status(ran: Ran) -> Score:
    if ran.exit_code == CANNOT_TELL:
        raise HandrailError(f"The check could not decide: {one_line(ran.output[-300:])}")
    return Score(ran.exit_code == 0, ran.output)


def _parts(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in folder.iterdir()}


def _options(path: Path | None) -> ShellTaskSandboxSettings:
    try:
        table = tomllib.loads(text_of(path)) if path else {}
        return ShellTaskSandboxSettings(
            **normalize_keys(table, ShellTaskSandboxSettings.model_fields, str(path), top=True)
        )
    except ValidationError as error:
        raise InvalidInputError(f"{path} is not valid: {explain(error)}.") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidInputError(f"{path} is not TOML: {error}.") from None
