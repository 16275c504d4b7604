"""Runs a task with a real model, and tests the tasks' checks."""

import subprocess

import pytest

from tests.real.model import served
from tests.real.tasks import MEASURED, PRACTICE
from tests.real.trial import SECONDS, attempt

pytestmark = pytest.mark.real


@pytest.mark.timeout(2 * SECONDS)  # The first run also fetches and converts the model.
def test_a_real_model_does_a_simple_task(tmp_path):
    with served(tmp_path / "server.log") as url:
        outcome = attempt(PRACTICE[0], url, tmp_path)
    assert (outcome.passed, outcome.status) == (True, 0), outcome


@pytest.mark.parametrize("task", MEASURED + PRACTICE, ids=lambda task: task.name)
def test_each_check_passes_only_once_its_task_is_done(task, workspace):
    task.lay_out(workspace)
    assert not task.is_done(workspace, task.words)
    answer = subprocess.check_output(["bash", "-c", task.solution], cwd=workspace, text=True)
    assert task.is_done(workspace, answer)
