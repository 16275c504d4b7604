"""Task files are read however they were saved, and unusable input gives a one-line error."""

import json
import re

import pytest

from handrail._cli.commands import evaluations
from handrail._eval import benchmarks, evaluation_settings
from handrail._eval.adapter import Script
from handrail._eval.environment import _packed
from handrail._eval.evaluation_runner import EvaluationBudget, EvaluationRunner
from handrail._eval.evaluation_store import EvaluationPlan, EvaluationStore
from handrail._settings import load
from handrail_schemas.errors import HandrailError

ROW = {"task_id": "a", "Question": "Où?", "Final answer": "Here"}
ADAPTER = """
from handrail.evaluation import *
class Own(Benchmark):
    def score(self, task, attempt): ...
    def tasks(self): return {}
"""


def tasks_in(name, source, only=()):
    return benchmarks.tasks_of(benchmarks.load(name, source, load().home)[1], only, None)


def refused(words):
    return pytest.raises(HandrailError, match=rf"\A[^\n]*{re.escape(words)}[^\n]*\Z")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_task_files_are_read_in_any_encoding_line_ending_and_letter_case(tmp_path, tasks, encoding):
    other = {"TASK_ID": 7, "question": "Où?", "final_answer": 3}
    lines = "\r\n\r\n".join(json.dumps(each, ensure_ascii=False) for each in (ROW, other))
    (path := tmp_path / "rows").write_bytes(lines.encode(encoding))
    found = [(task.id, task.prompt[:3], task.data[0]) for task in tasks_in("GAIA", path)]
    assert found == [("a", "Où?", "Here"), ("7", "Où?", "3")]

    saved = {
        "instruction.md": "Où?\r\n",
        "check.sh": "#!/bin/sh\r\necho é\r\n",
        "Task.TOML": "Image='x'\r\n",
    }
    [task] = tasks_in("shell", tasks("t", **{k: v.encode(encoding) for k, v in saved.items()}))
    script = Script("./check.sh", {"check.sh": "#!/bin/sh\necho é\n".encode()})
    assert (task.prompt, task.image, task.data.script("check.sh", {})) == ("Où?", "x", script)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no tasks"),
        ('{"task_id": "a"}\n{"task', "has no Question"),
        (json.dumps(ROW) + '\n{"task', "line 2"),
        ("[1]", "is not a JSON object"),
        ("[" * 100_000, "is not JSON"),
        (json.dumps([ROW, ROW]), "Two tasks have the id a"),
        (json.dumps(ROW | {"task_id": "\x1b[2J"}), "printable"),
        (json.dumps(ROW | {"Question": ["a"]}), "must be text"),
        (json.dumps(ROW | {"Question": "\ud800"}), "not valid Unicode"),
        (json.dumps(ROW | {"Question": "a" * 100_001}), "100,000 characters"),
        (json.dumps(ROW | {"file_name": "../key"}), "a file beside it"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_an_invalid_task_file_is_refused(tmp_path, text, cause):
    (path := tmp_path / "rows").write_text(text)
    with refused(cause):
        tasks_in("gaia", path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("imag = 'x'", "Did you mean image?"),
        ("image = 'Not An Image'", "not named like"),
        ("workspace = '/usr'", "needs a workspace like /app"),
        ("seconds = 0", "greater than 0"),
        ("seconds", "is not TOML"),
    ],
)
def test_invalid_options_of_a_shell_task_are_refused(tasks, options, cause):
    with refused(cause):
        tasks_in("shell", tasks("t", **{"task.toml": options}))


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def", "SyntaxError"),
        ("", "one subclass of Benchmark, and has 0"),
        (ADAPTER.format("1 / 0"), "ZeroDivisionError"),
        (ADAPTER.format("['a']"), "must give Task objects"),
        (ADAPTER.format("(Task(str(n), 'Go.') for n in range(10**9))"), "over 50,000"),
    ],
    ids=lambda value: value[-20:],
)
def test_an_invalid_custom_benchmark_is_refused(tmp_path, code, cause):
    (path := tmp_path / "own.py").write_text(code)
    with refused(cause):
        tasks_in(str(path), None)


async def test_invalid_arguments_are_refused(tasks, tmp_path):
    for arguments, words in [
        (("smok", None), "Use smoke, shell"),
        (("shell", None), "Name the folder"),
        (("gaia", tmp_path / "nowhere"), "There is no"),
        (("shell", tasks("a"), ["b*"]), "No task matches b*"),
    ]:
        with refused(words):
            tasks_in(*arguments)
    for name, words in [("../x", "no evaluation's name"), ("x", "None has been run")]:
        with refused(words):
            await evaluations.show(name, None, json=False)
    with refused("relative path"):
        _packed({"../x": b""})


def test_settings_that_would_show_the_answers_are_refused(tasks, tmp_path, monkeypatch):
    _, shell = benchmarks.load("shell", tasks("a"), tmp_path)

    def evaluation_settings_for(without=(), **flags):
        return evaluation_settings.for_evaluation(
            load(**flags), shell, list(shell.tasks()), without
        )

    assert evaluation_settings.configuration(evaluation_settings_for(["Delegate"]))["without"] == [
        "delegate"
    ]
    with refused("no tool finish to take away"):
        evaluation_settings_for(["finish"])
    with refused("Without a sandbox"):
        evaluation_settings_for(sandbox="local")
    with refused("not a gateway"):
        evaluation_settings_for(url="http://127.0.0.1:1")
    monkeypatch.setenv("PATH", str(tmp_path / "tasks"), prepend=":")
    with refused("The agent can read all of"):
        evaluation_settings_for()


def test_an_evaluation_does_not_continue_with_another_model_or_a_changed_task(tasks, home):
    _, shell = benchmarks.load("shell", tasks("a"), home)
    store = EvaluationStore(home, "name")
    plan = EvaluationPlan(
        id="1", benchmark="shell", configuration={"model": "a"}, tasks=["a"], repeats=1
    )
    store.begin(plan)
    assert store.begin(plan.model_copy(update={"id": "2", "repeats": 3})).id == "1"
    with refused("began with model = a, not b"):
        store.begin(plan.model_copy(update={"configuration": {"model": "b"}}))
    [trial] = EvaluationRunner(store, plan, shell, list(shell.tasks()), EvaluationBudget()).trials
    store.record(trial.model_copy(update={"stage": "run"}))
    tasks("a", **{"instruction.md": "Something else."})
    with refused("The task a has changed"):
        EvaluationRunner(store, plan, shell, list(shell.tasks()), EvaluationBudget())


def test_trials_of_a_deleted_plan_do_not_count(tasks, home):
    _, shell = benchmarks.load("shell", tasks("a"), home)
    store = EvaluationStore(home, "name")
    for id in "12":
        (store.folder / "plan.json").unlink(missing_ok=True)
        plan = store.begin(
            EvaluationPlan(id=id, benchmark="b", configuration={}, tasks=["a"], repeats=1)
        )
        [trial] = EvaluationRunner(
            store, plan, shell, list(shell.tasks()), EvaluationBudget()
        ).trials
        store.record(trial)
    assert store.trials(plan) == [trial]


def test_the_recorded_configuration_has_the_model_settings_and_no_secret(monkeypatch):
    def configured(**more):
        monkeypatch.setenv("HANDRAIL_PROFILES", json.dumps({"p": {"model": "openai/m"} | more}))
        return evaluation_settings.configuration(
            load(model="p", plugins=["https://me:SECRET@h.example/p"])
        )

    assert configured(api_key="SECRET", input_price=1, output_price=2) == configured()
    assert configured(temperature=0) != configured()
    assert configured()["plugins"] == ["https://h.example/p"]


@pytest.mark.parametrize("name", ["instruction.md", "setup.sh", "files", "tests", "tests/a/key"])
def test_a_shell_task_cannot_link_to_the_rest_of_the_machine(tasks, tmp_path, name):
    folder = tasks("t")
    (link := folder / "t" / name).parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    for target in (tmp_path / "private", folder / "shared"):
        target.write_text("Text.")
    link.symlink_to(tmp_path / "private")
    with refused("leads out of the tasks"):
        tasks_in("shell", folder)
    link.unlink()
    link.symlink_to(folder / "shared")
    assert tasks_in("shell", folder)


def test_a_link_to_a_folder_among_the_tests_is_refused(tmp_path):
    (tmp_path / "more").symlink_to(tmp_path)
    with refused("leads to no file"):
        _packed({"tests": tmp_path})


def test_attachments_may_be_hugging_face_cache_links_but_no_other_links(tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    (tmp_path / "blobs/1").write_text(json.dumps(ROW | {"file_name": "n.txt"}))
    (tmp_path / "blobs/2").write_text("1+2")
    (rows := tmp_path / "snapshot/metadata.jsonl").symlink_to("../blobs/1")
    (link := tmp_path / "snapshot/n.txt").symlink_to("../blobs/2")
    for source in (rows, rows.parent):
        assert [task.data[1].read_text() for task in tasks_in("gaia", source)] == ["1+2"]
    for target, words in [(rows, "has the answers"), ("../private", "leads out of the tasks")]:
        link.unlink()
        link.symlink_to(target)
        with refused(words):
            tasks_in("gaia", rows)


@pytest.mark.parametrize("id", ["../x", "/x", ".."])
def test_an_instance_id_cannot_be_a_path(tmp_path, id):
    row = {"instance_id": id, "image": "own:1", "problem_statement": "Mend it."}
    (path := tmp_path / "rows").write_text(json.dumps(row))
    with refused("needs an instance_id like"):
        tasks_in("swe-bench-ungraded", path)
