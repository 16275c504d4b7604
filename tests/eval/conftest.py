import json

import pytest

from tests.e2e.conftest import cli as cli
from tests.support import CACHE


@pytest.fixture
def tasks(tmp_path):
    """A function that writes a shell task, "Task NAME.", and returns the folder of all tasks."""

    def write(name, check='test -e "$WORKSPACE/done"', **more):
        for path, text in ({"instruction.md": f"Task {name}.", "check.sh": check} | more).items():
            (file := tmp_path / "tasks" / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "tasks"

    return write


@pytest.fixture
def evaluate(cli):
    """A function that runs `eval run` and returns its report.

    The report also has each task's first trial under `by_task`, that trial's outcome under
    `outcome_of`, and stderr under `stderr`.
    """

    def run(*arguments, status=0, seconds=150, **env):
        process = cli.start("eval", "run", *arguments, "--json", **env)
        out, stderr = process.communicate(timeout=seconds)
        assert (process.returncode, "Traceback" in stderr) == (status, False), stderr
        report = json.loads(out)
        by_task = {each["task"]: each for each in reversed(report["trials"])}
        outcomes = {task: each["outcome"] for task, each in by_task.items()}
        return report | {"by_task": by_task, "outcome_of": outcomes, "stderr": stderr}

    return run


@pytest.fixture
def cache(home):
    """The benchmarks' download cache, which is kept between runs of the tests."""
    (kept := CACHE / "evaluations").mkdir(parents=True, exist_ok=True)
    (home / "evaluations").mkdir(parents=True)
    (home / "evaluations/.cache").symlink_to(kept)
    return kept
