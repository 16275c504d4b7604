"""SWE-bench: an issue of a real repository, in the image that was built for it.

The agent is told the problem statement and nothing else of the instance. Grades are those of the
official `swebench` program, which tests each patch in a container of its own.
"""

import asyncio
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from handrail._eval.adapter import Attempt, Benchmark, Score, Script, Task
from handrail._eval.benchmarks.task_files import bundled_text, rows
from handrail_schemas.errors import HandrailError, InvalidInputError, one_line
from handrail_schemas.events.payloads import DEFAULT_WORKSPACE
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import CHECK_SECONDS, SETUP_SECONDS

TESTBED = "/testbed"
FOR_GRADING = ("image", "repo", "version", "log_parser", "eval_type", "eval_script")
PATCH_FAILURE_MESSAGES = ("Patch Apply Failed", "Test timed out after")
_HEAD = re.compile(r"^(?=diff --git )", re.MULTILINE)
_STEERS_TESTS = re.compile(
    r'/(conftest\.py|\.?pytest\.(ini|toml)|(site|user)customize(\.py|/.*)|[^/]*\.pth)"?$'
    r'| "?b/(py_?test|unittest)(\.py|/.*)"?$|\.pyc"?$'
)


class UngradedSweBench(Benchmark):
    """Collects the agent's patch for each SWE-bench instance, without grading it."""

    def tasks(self) -> Iterator[Task]:
        if self.source is None:
            raise InvalidInputError("Name the file of instances: handrail eval run swe-bench FILE")
        for row in rows(self.source):
            id = row.text("instance_id").strip()
            if not re.fullmatch(r"\w[\w.-]*", id):  # swebench names a folder on this host after it
                raise InvalidInputError(
                    f"{row.where} needs an instance_id like owner__project-123."
                )
            image = row.text("image", row.text("image_name", row.text("docker_image", _image(id))))
            prompt = bundled_text("swe-bench.txt", problem=row.text("problem_statement").strip())
            yield Task(id, prompt, row, image=image.strip(), workspace=TESTBED)

    def set_up(self, task: Task, folder: Path) -> Script:
        script = {"copy.sh": bundled_text("swe-bench.sh").encode()}
        return Script("sh copy.sh", script, seconds=SETUP_SECONDS, workspace=DEFAULT_WORKSPACE)

    def depends_on(self, task: Task) -> tuple[object, object]:
        return None, None  # the files are the image's, and nothing is graded

    async def score(self, task: Task, attempt: Attempt) -> Score:
        patch, dropped = without_test_hooks(await attempt.diff())
        return Score(None, "".join(f"Left out: {head}\n" for head in dropped), prediction=patch)

    def hand_in(self, task: str, prediction: str, model: str) -> Mapping[str, Any]:
        return {"instance_id": task, "model_name_or_path": model, "model_patch": prediction}


class GradedSweBench(UngradedSweBench):
    """Grades each patch with the official `swebench` program."""

    def tasks(self) -> Iterator[Task]:
        instead = "or run swe-bench-ungraded for the predictions alone."
        for task in super().tasks():
            if lacking := [name for name in FOR_GRADING if name not in task.data.fields]:
                where = task.data.where
                raise InvalidInputError(
                    f"{where} has no {lacking[0]}. Use the set of swebench 5, {instead}"
                )
            yield task
        if not shutil.which("swebench"):
            raise InvalidInputError(f"The program swebench is not on PATH. Install it, {instead}")

    def depends_on(self, task: Task) -> tuple[object, object]:
        return None, task.data.fields

    async def score(self, task: Task, attempt: Attempt) -> Score:
        base_score = await super().score(task, attempt)
        if not (patch := base_score.prediction):
            return Score(False, f"{base_score.detail}The patch is empty.", "")
        with tempfile.TemporaryDirectory(prefix="handrail-swebench-") as name:
            folder, line = Path(name), self.hand_in(task.id, patch, "handrail")
            (folder / "instance.json").write_text(json.dumps([task.data.fields]))
            (folder / "prediction.json").write_text(json.dumps([line]))
            output = await _grade(folder)
            if path := next(folder.glob("logs/*/*/*/*/report.json"), None):
                [graded] = json.loads(path.read_bytes()).values()
                if graded.get("infra_failure"):
                    raise HandrailError(f"swebench's environment failed: {json.dumps(graded)}")
                tests = graded.get("tests_status", {}).values()
                failed = "".join(f"Failed: {test}\n" for each in tests for test in each["failure"])
                return Score(bool(graded["resolved"]), base_score.detail + failed, patch)
        if any(words in output for words in PATCH_FAILURE_MESSAGES):
            return Score(False, output, patch)
        raise HandrailError(
            f"swebench gave no grade: {one_line(output.partition('Total inst')[0][-600:])}"
        )


def without_test_hooks(patch: str) -> tuple[str, list[str]]:
    """Drop the files that could steer the official tests.

    Returns the remaining patch, and the first line of each part that was dropped.
    """
    parts = [(part, part.partition("\n")[0]) for part in _HEAD.split(patch)]
    kept = "".join(part for part, head in parts if not _STEERS_TESTS.search(head))
    return kept, [head for _, head in parts if _STEERS_TESTS.search(head)]


def _image(id: str) -> str:
    """Return the name of the official image for an instance."""
    return f"swebench/sweb.eval.x86_64.{id.lower().replace('__', '_1776_')}:latest"


async def _grade(folder: Path) -> str:
    command = ["swebench", "eval", "instance.json", "-p", "prediction.json", "-j", "1"]
    command += ["--run-id", new_id(), "--timeout", str(CHECK_SECONDS)]
    pipes = asyncio.subprocess
    process = await asyncio.create_subprocess_exec(
        *command, cwd=folder, stdin=pipes.DEVNULL, stdout=pipes.PIPE, stderr=pipes.STDOUT
    )
    try:
        return (await process.communicate())[0].decode(errors="replace")
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
