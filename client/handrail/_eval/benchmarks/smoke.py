"""Real bugs in old releases of Python packages, scored by the tests of the releases that followed.

Only the package's own modules are taken from the agent. Tests, settings and pytest are fetched.
"""

import shutil
import tomllib
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from handrail._eval.adapter import CANNOT_TELL, Attempt, Benchmark, Score, Script, Task
from handrail._eval.benchmarks.downloads import fetch_release
from handrail._eval.benchmarks.shell import by_exit_status
from handrail._eval.benchmarks.task_files import bundled_text
from handrail_common.tasks import run_in_thread
from handrail_schemas.errors import InvalidInputError

Pin = tuple[str, str]
"""A version, and the SHA-256 of its file."""
PYTEST = ("pytest", "pluggy", "iniconfig", "packaging")
CHECK = f"python3 -c 'import tomllib' || exit {CANNOT_TELL}; python3 -I check.py"


class SmokeBenchmarkUpstreamBug(BaseModel):
    """A bug, with the release that has it, the release that fixes it, and the tests to run."""

    package: str
    before: Pin
    after: Pin
    code: str
    tests: str
    run: list[str]
    mended: list[str]
    unrelated: list[str] = []
    needs: list[str] = []
    statement: str


class SmokeBenchmarkCatalogue(BaseModel):
    """The contents of smoke.toml: the pinned dependencies and the bugs."""

    wheels: dict[str, Pin]
    bugs: dict[str, SmokeBenchmarkUpstreamBug]


CATALOGUE = SmokeBenchmarkCatalogue(**tomllib.loads(bundled_text("smoke.toml")))


class RealBugFixSmokeBenchmark(Benchmark):
    """Makes a task of each bug in the catalogue, and scores it by the fixed release's tests."""

    def tasks(self) -> Iterator[Task]:
        if self.source:
            raise InvalidInputError(
                "smoke fetches its own tasks, and takes no file. Choose with --task."
            )
        for id, bug in CATALOGUE.bugs.items():
            fields = {"statement": " ".join(bug.statement.split()), "run": " ".join(bug.run)}
            where = {"package": bug.package, "version": bug.before[0], "code": bug.code}
            yield Task(id, bundled_text("smoke.txt", **fields, **where), bug)

    def set_up(self, task: Task, folder: Path) -> None:
        bug: SmokeBenchmarkUpstreamBug = task.data
        rules = shutil.ignore_patterns(".gitignore")  # some match files of the release itself
        shutil.copytree(self.release(bug, bug.before), folder, ignore=rules, dirs_exist_ok=True)
        for wheel in self._wheels(bug):
            shutil.copytree(wheel, folder / ".deps", dirs_exist_ok=True)
        (folder / ".gitignore").write_text("__pycache__/\n.pytest_cache/\n")
        self.release(bug, bug.after)  # Fetch the tests now, before paying for an unscorable run.

    def depends_on(self, task: Task) -> tuple[object, object]:
        bug: SmokeBenchmarkUpstreamBug = task.data
        wheels = [CATALOGUE.wheels[name] for name in (*PYTEST, *bug.needs)]
        return [bug.before, wheels], [bug, bundled_text("smoke-check.py.txt")]

    async def score(self, task: Task, attempt: Attempt) -> Score:
        return by_exit_status(await attempt.run(await run_in_thread(self._check, task.data)))

    def release(self, bug: SmokeBenchmarkUpstreamBug, pin: Pin) -> Path:
        return fetch_release(self.cache, f"{bug.package}=={pin[0]}", pin[1], source=True)

    def _wheels(self, bug: SmokeBenchmarkUpstreamBug) -> list[Path]:
        pins = {name: CATALOGUE.wheels[name] for name in (*PYTEST, *bug.needs)}
        return [
            fetch_release(self.cache, f"{name}=={pin[0]}", pin[1]) for name, pin in pins.items()
        ]

    def _check(self, bug: SmokeBenchmarkUpstreamBug) -> Script:
        hidden: dict[str, bytes | Path] = {
            "check.py": bundled_text("smoke-check.py.txt").encode(),
            "bug.json": bug.model_dump_json().encode(),
            f"suite/{bug.tests}": self.release(bug, bug.after) / bug.tests,
        }
        for wheel in self._wheels(bug):
            hidden |= {f"deps/{part.name}": part for part in wheel.iterdir()}
        return Script(CHECK, hidden)
