"""A change to a task is detected, and a patch is submitted byte for byte."""

import json
import os
import shutil
import subprocess

import pytest

from handrail._eval import benchmarks
from handrail._eval.evaluation_runner import EvaluationBudget, EvaluationRunner
from handrail._eval.evaluation_store import EvaluationPlan, EvaluationStore
from handrail._eval.report import compare, report
from handrail._eval.versions import BenchmarkTaskFingerprinter
from handrail_schemas.errors import InvalidInputError
from tests.support.services import FINISH, sh

PARTS = {"files/a": "1", "setup.sh": "true", "tests/test": "1", "task.toml": "seconds = 5"}
CUSTOM_BENCHMARK = """
from pathlib import Path
from handrail.evaluation import Benchmark, Score, Task

class Thing:
    def __init__(self, size): self.size = size

def expected(): return "helper"

class Own(Benchmark):
    def tasks(self):
        data = {"file": Path(__file__).with_name("truth"), 1: {"a", "b"}, "thing": Thing(7)}
        yield Task("a", "Task a.", data | {"call": lambda: 0})

    def set_up(self, task, folder):
        (folder / "start").write_text("files")

    async def score(self, task, attempt):
        return Score(attempt.answer == "check")  # comment
"""


def open_evaluation(home, name, source, evaluation="name"):
    label, benchmark = benchmarks.load(name, source and str(source), home)
    tasks, store = list(benchmark.tasks()), EvaluationStore(home, evaluation)
    plan = EvaluationPlan(id="1", benchmark=label, configuration={}, tasks=[tasks[0].id], repeats=1)
    [trial] = EvaluationRunner(store, plan, benchmark, tasks[:1], EvaluationBudget()).trials
    return store, plan, trial, BenchmarkTaskFingerprinter(benchmark).of(tasks[0])


def record_trial(home, name, source, outcome="passed", evaluation="name", **fields):
    store, plan, trial, version = open_evaluation(home, name, source, evaluation)
    fields = {"stage": "scoring", "outcome": outcome, "version": version} | fields
    store.record(trial.model_copy(update=fields))
    return report(evaluation, plan, store.trials(plan))


def refused_as_changed(what):
    return pytest.raises(
        InvalidInputError, match=f"The task a has changed since it was run: its {what}"
    )


@pytest.mark.parametrize(
    ("change", "changed_part"),
    [
        ("echo 2 >files/a", "files"),
        ("touch files/.new", "files"),
        ("mv files/a files/b", "files"),
        ("chmod +x files/a", "files"),
        ("mkdir files/empty", "files"),
        ("ln -s a files/link", "files"),
        ("rm setup.sh", "files"),
        ("echo false >check.sh", "check"),
        ("echo 2 >tests/test", "check"),
        ("echo 2 >../_shared", "check"),
        ("echo 'seconds = 1' >task.toml", "check"),
    ],
)
def test_a_change_to_a_shell_task_is_noticed(tasks, home, change, changed_part):
    folder = tasks("a", **PARTS)
    (folder / "_shared").write_text("1")
    (folder / "a/tests/link").symlink_to("../../_shared")
    before = record_trial(home, "shell", folder)
    subprocess.run(change, shell=True, cwd=folder / "a", check=True)
    with refused_as_changed(changed_part):
        open_evaluation(home, "shell", folder)
    with pytest.raises(InvalidInputError, match="is the same in both"):
        compare(before, record_trial(home, "shell", folder, evaluation="other"))


def test_files_that_do_not_affect_the_score_may_change(tasks, home, tmp_path):
    record_trial(home, "shell", folder := tasks("a", **PARTS))
    tasks("a", **PARTS, **{"README": "notes", "tests/__pycache__/test.pyc": "compiled"})
    tasks("b")
    moved = shutil.move(folder, tmp_path / "moved")
    assert open_evaluation(home, "shell", moved)[2].outcome == "passed"


def test_a_check_that_gave_no_score_may_be_fixed_but_the_files_may_not_change(tasks, home):
    record_trial(home, "shell", folder := tasks("a", **PARTS), outcome="error")
    tasks("a", check="true")
    assert open_evaluation(home, "shell", folder)[2].outcome == "error"
    tasks("a", **{"files/a": "2"})
    with refused_as_changed("files"):
        open_evaluation(home, "shell", folder)


def test_a_score_from_the_first_release_is_kept_and_later_changes_are_detected(tasks, home):
    record_trial(home, "shell", folder := tasks("a"), version=None)
    assert open_evaluation(home, "shell", folder)[2].outcome == "passed"
    tasks("a", check="true")
    with refused_as_changed("check"):
        open_evaluation(home, "shell", folder)


def test_a_change_to_a_true_answer_or_an_attachment_is_noticed(home, tmp_path):
    def write(truth, attached):
        row = {"task_id": "a", "Question": "?", "Final answer": truth, "file_name": "table"}
        (tmp_path / "metadata.jsonl").write_text(json.dumps(row))
        (tmp_path / "table").write_text(attached)

    write("1", "old")
    record_trial(home, "gaia", tmp_path)
    for truth, attached, what in [("2", "old", "check"), ("1", "new", "files")]:
        write(truth, attached)
        with refused_as_changed(what):
            open_evaluation(home, "gaia", tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "changed_part"),
    [
        ("# comment", "# another comment", None),
        ("lambda: 0})\n", "lambda: 0})\n        yield Task('b', 'Task b.')\n", None),
        ('"check"', '"another check"', "check"),
        ('"files"', '"other files"', "files"),
        ('"helper"', '"another helper"', "files"),
        ("Thing(7)", "Thing(8)", "files"),
        ("truth", "true answer", "files"),
        ("in the source", "changed in the source", "files"),
    ],
)
def test_a_change_to_a_custom_benchmark_is_noticed(home, tmp_path, old, new, changed_part):
    (source := tmp_path / "source").mkdir()
    texts = {tmp_path / "truth": "truth", source / "data": "in the source"}
    texts[file := tmp_path / "own.py"] = CUSTOM_BENCHMARK
    for path, text in texts.items():
        path.write_text(text)
    record_trial(home, str(file), source)
    path = next(path for path, text in texts.items() if old in text)
    path.write_text(texts[path].replace(old, new))
    shutil.rmtree(tmp_path / "__pycache__", ignore_errors=True)
    if changed_part:
        with refused_as_changed(changed_part):
            open_evaluation(home, str(file), source)
    else:
        assert open_evaluation(home, str(file), source)[2].outcome == "passed"


@pytest.mark.e2e
def test_a_change_is_noticed_even_if_a_crash_lost_the_record(cli, tasks, evaluate, home):
    cli.script(sh("touch done"), FINISH)
    command = "shell", tasks("a"), "--name", "it"
    assert evaluate(*command)["outcome_of"] == {"a": "passed"}
    tasks("a", check="false")
    assert "its check or true answer" in cli("eval", "run", *command, status=1).stderr
    shutil.rmtree(home / "evaluations/it/trials")
    [trial] = evaluate(*command, status=1)["trials"]
    assert (trial["outcome"], "has changed" in trial["detail"]) == ("error", True)


PATCHING = r"""
import os
from handrail.evaluation import Benchmark, Score, Task

FILES = {"latin": b"caf\xe9\nold\n", "gone": b"\xb0\xa1\n", "plain": b"\xc3\xa9\r\nold\r\n"}

class Patching(Benchmark):
    def tasks(self):
        yield Task("exact", "Change the files.")
        yield Task("garbled", "Change the files.")

    def set_up(self, task, folder):
        for name, data in FILES.items():
            (folder / name).write_bytes(data)

    async def score(self, task, attempt):
        patch = await attempt.diff()
        return Score(None, prediction=patch if task.id == "exact" else os.fsdecode(b"\xff"))
"""


@pytest.mark.e2e
def test_a_patch_of_files_that_are_not_utf_8_applies_exactly(cli, evaluate, home, tmp_path):
    (file := tmp_path / "patching.py").write_text(PATCHING)
    edit = r"sed -i s/old/new/ latin plain; rm gone; printf '\376\n' > $(printf 'n\351w')"
    cli.script(sh(edit), FINISH)
    trials = evaluate(file, "--name", "it", "--confirm", "never", status=1)["by_task"]
    assert "not valid Unicode" in trials["garbled"]["detail"]

    patch = json.loads((home / "evaluations/it/predictions-1.jsonl").read_text())["prediction"]
    assert "-old\r\n+new\r\n" in patch
    (folder := tmp_path / "applied").mkdir()
    _, benchmark = benchmarks.load(str(file), None, home)
    benchmark.set_up(None, folder)
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=folder, check=True)
    assert {os.fsencode(path.name): path.read_bytes() for path in folder.iterdir()} == {
        b"latin": b"caf\xe9\nnew\n",
        b"plain": b"\xc3\xa9\r\nnew\r\n",
        b"n\xe9w": b"\xfe\n",
    }
