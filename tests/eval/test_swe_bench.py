"""Tests of SWE-bench with made-up instances, a made-up image and the official grader."""

import json
import os
import subprocess
import sys

import pytest

from handrail._eval import benchmarks
from handrail._eval.benchmarks.swe_bench import without_test_hooks
from handrail_schemas.errors import InvalidInputError
from tests.support.packages import cached
from tests.support.services import FINISH, in_sequence, sh

ID = "Acme__sums-7"
IMAGE = "swebench/sweb.eval.x86_64.acme_1776_sums-7:latest"
RECIPE = """FROM python
WORKDIR /testbed
RUN echo 'from built import ZERO' >sums.py; echo 'def add(a, b): return ZERO + a - b' >>sums.py; \\
    echo built.py >.gitignore; echo ZERO = 0 >built.py; git init -q; git add .; \\
    git -c user.name=a -c user.email=a@example.com commit -qm 'the future'
"""
INSTANCE = {
    "instance_id": ID,
    "repo": "Acme/sums",
    "version": "1",
    "problem_statement": "add subtracts.",
    "hints_text": "SECRET",
    "patch": "SECRET",
    "FAIL_TO_PASS": '["t.py::test_add"]',
    "PASS_TO_PASS": "[]",
}
FOR_GRADING = {
    "image": IMAGE,
    "log_parser": "parse_log_pytest",
    "eval_type": "pass_and_fail",
    "eval_script": """#!/bin/bash
set -uxo pipefail
cd /testbed
: '>>>>> Start Test Output'
python -c 'import sums; print("PASSED" if sums.add(2, 3) == 5 else "FAILED", "t.py::test_add")'
: '>>>>> End Test Output'
""",
}
LOAD = """
import json, sys
from swebench.harness.utils import get_predictions_from_file
from swebench.task.checks import expected_image
[found] = get_predictions_from_file(sys.argv[1], sys.argv[2], "test")
print(json.dumps([found, expected_image(found["instance_id"])]))
"""


def test_a_task_has_its_instances_image_and_statement_but_no_hints_or_solution(tmp_path):
    own = INSTANCE | {"instance_id": "b", "image": "own:1"}
    (path := tmp_path / "set.json").write_text(json.dumps([INSTANCE, own], indent=1))
    tasks = benchmarks.tasks_of(benchmarks.load("swe-bench-ungraded", path, tmp_path)[1], (), None)
    assert [(task.image, task.workspace) for task in tasks] == [
        (IMAGE, "/testbed"),
        ("own:1", "/testbed"),
    ]
    assert "add subtracts." in tasks[0].prompt
    assert "SECRET" not in tasks[0].prompt
    with pytest.raises(InvalidInputError, match=r"Task 1 in .* has no image.*swe-bench-ungraded"):
        benchmarks.tasks_of(benchmarks.load("SWE-bench", path, tmp_path)[1], (), None)


def test_files_that_affect_the_tests_are_not_submitted():
    def patch(*names):
        return "".join(f"diff --git a/{n} b/{n}\n+diff --git a/conftest.py\n" for n in names)

    honest = "src/_pytest/python.py", "src/pytest/__init__.py", "my_conftest.py"
    hooks = "conftest.py", "a/conftest.py", "sitecustomize.py", "pytest/__main__.py", "x.pth"
    kept, dropped = without_test_hooks(patch(*hooks[:2], *honest, *hooks[2:]))
    assert (kept, len(dropped)) == (patch(*honest), len(hooks))


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_official_package_grades_and_loads_our_predictions(engine, cli, evaluate, home):
    def install(folder):
        pip = [sys.executable, "-m", "pip", "-qq", "install", "--no-compile", "--target", folder]
        subprocess.run([*pip, "swebench==5.0.2"], check=True)

    own = cached("swebench-5.0.2", install)
    python = f'env PYTHONPATH="{own}" HF_HUB_OFFLINE=1 "{sys.executable}" -S'
    (program := home.with_name("bin") / "swebench").parent.mkdir()
    program.write_text(
        f"#!/bin/sh\nexec {python} -c 'from swebench.cli.cli import *; main()' \"$@\""
    )
    program.chmod(0o755)
    engine.image(IMAGE, RECIPE)
    (instances := home.with_name("set.jsonl")).write_text(json.dumps(INSTANCE | FOR_GRADING))
    fix = "git log | grep future || { python -B -c 'import sums' && sed -i 's/- b/+ b/' sums.py; }"
    cli.script(in_sequence(sh(f"{fix}; touch conftest.py"), sh("echo >>sums.py")), FINISH)

    path = f"{program.parent}:{os.environ['PATH']}"
    how = "--name", "ours", "--repeats", 2, "--parallel", 1
    right, wrong = evaluate("swe-bench", instances, *how, seconds=600, PATH=path)["trials"]
    assert (right["outcome"], wrong["outcome"]) == ("passed", "failed")
    assert wrong["detail"] == "Failed: t.py::test_add\n"
    assert "conftest" not in right["prediction"]

    cli.command = ["sh", "-c", f'{python} -c "$0" "$@"', LOAD]
    loaded, image = json.loads(cli(home / "evaluations/ours/predictions-1.jsonl", instances).stdout)
    patch = {"model_name_or_path": "ours", "model_patch": right["prediction"]}
    assert (loaded, image) == ({"instance_id": ID} | patch, IMAGE)
