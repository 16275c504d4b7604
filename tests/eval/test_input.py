"""Files as people save them, and one line for what cannot be used."""

import json
import re

import pytest

from handrail._cli import evaluating
from handrail._eval import benchmarks, terms
from handrail._eval.adapter import Script
from handrail._eval.ledger import Ledger, Plan
from handrail._eval.running import Budget, Evaluation
from handrail._eval.site import _packed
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
def test_any_encoding_line_ending_and_letter_case(tmp_path, tasks, encoding):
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
    ("text", "words"),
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
def test_a_bad_file_of_tasks(tmp_path, text, words):
    (path := tmp_path / "rows").write_text(text)
    with refused(words):
        tasks_in("gaia", path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("imag = 'x'", "Did you mean image?"),
        ("image = 'Not An Image'", "not named like"),
        ("workspace = '/usr'", "needs a workspace like /app"),
        ("seconds = 0", "greater than 0"),
        ("seconds", "is not TOML"),
    ],
)
def test_a_bad_shell_task(tasks, options, words):
    with refused(words):
        tasks_in("shell", tasks("t", **{"task.toml": options}))


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("def", "SyntaxError"),
        ("", "one subclass of Benchmark, and has 0"),
        (ADAPTER.format("1 / 0"), "ZeroDivisionError"),
        (ADAPTER.format("['a']"), "must give Task objects"),
        (ADAPTER.format("(Task(str(n), 'Go.') for n in range(10**9))"), "over 50,000"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_adapter(tmp_path, code, words):
    (path := tmp_path / "own.py").write_text(code)
    with refused(words):
        tasks_in(str(path), None)


async def test_bad_arguments(tasks, tmp_path):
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
            await evaluating.show(name, None, json=False)
    with refused("relative path"):
        _packed({"../x": b""})


def test_settings_that_would_show_the_answers_are_refused(tasks, tmp_path, monkeypatch):
    _, shell = benchmarks.load("shell", tasks("a"), tmp_path)

    def settle(without=(), **flags):
        return terms.settled(load(**flags), shell, list(shell.tasks()), without)

    assert terms.configuration(settle(["Delegate"]))["without"] == ["delegate"]
    with refused("no tool finish to take away"):
        settle(["finish"])
    with refused("Without a sandbox"):
        settle(sandbox="local")
    with refused("not a gateway"):
        settle(url="http://127.0.0.1:1")
    monkeypatch.setenv("PATH", str(tmp_path / "tasks"), prepend=":")
    with refused("The agent can read all of"):
        settle()


def test_results_of_different_things_are_not_mixed(tasks, home):
    _, shell = benchmarks.load("shell", tasks("a"), home)
    ledger = Ledger(home, "name")
    plan = Plan(id="1", benchmark="shell", configuration={"model": "a"}, tasks=["a"], repeats=1)
    ledger.begin(plan)
    assert ledger.begin(plan.model_copy(update={"id": "2", "repeats": 3})).id == "1"
    with refused("began with model = a, not b"):
        ledger.begin(plan.model_copy(update={"configuration": {"model": "b"}}))
    [trial] = Evaluation(ledger, plan, shell, list(shell.tasks()), Budget()).trials
    ledger.record(trial.model_copy(update={"stage": "run"}))
    tasks("a", **{"instruction.md": "Something else."})
    with refused("The task a has changed"):
        Evaluation(ledger, plan, shell, list(shell.tasks()), Budget())
