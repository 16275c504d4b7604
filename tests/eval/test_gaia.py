"""Tests of the GAIA benchmark, with made-up questions in its format."""

import json

import pytest

from handrail._eval.benchmarks.gaia import final_answer, matches
from handrail.testing import call
from tests.support.services import sh


@pytest.mark.parametrize(
    ("answer", "truth", "correct"),
    [
        ("$1,250.0", "1250", True),
        ("17%", "17", True),
        ("17 km", "17", False),
        ("seventeen", "17", False),
        ("Sea Gull.", "seagull", True),
        ("the seagull", "seagull", False),
        ("b; A ,3.0", "B, a, 3", True),
        ("a, b", "b, a", False),
        ("a, b, c", "a, b", False),
        ("St Louis, Rome", "St. Louis, Rome", False),
        ("1000", "1,000", False),
    ],
)
def test_scoring_follows_the_leaderboards_rules(answer, truth, correct):
    assert matches(answer, truth) is correct


@pytest.mark.parametrize(
    "reply",
    [
        "-4",
        "FINAL ANSWER: 3\nNo.\nFinal answer: -4\nBye.",
        "**FINAL ANSWER:** -4",
        "FINAL ANSWER:\r\n**-4**\r\n",
    ],
)
def test_the_last_marked_answer_counts(reply):
    assert final_answer(reply) == "-4"


@pytest.mark.e2e
@pytest.mark.slow
def test_a_run_gets_its_attachment_and_cannot_read_the_true_answers(cli, evaluate, tmp_path, home):
    rows = [
        {"task_id": "sum", "Question": "Add up.", "Final answer": "6", "file_name": "n.txt"},
        {"task_id": "wrong", "Question": "Guess.", "Final answer": "SECRET", "file_name": ""},
        {"task_id": "test", "Question": "Guess.", "Final answer": "?", "Level": 2},
        {"task_id": "lost", "Question": "Guess.", "Final answer": "1", "file_name": "lost.pdf"},
    ]
    (folder := tmp_path / "gaia").mkdir()
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "n.txt").write_text("1+2+3")

    def answer(request):
        return call("finish", message=f"FINAL ANSWER: {request['messages'][-1]['content']}")

    model = cli.scripts(
        {"n.txt": [sh("echo $(($(cat n.txt)))"), answer], "Guess.": [sh(f"cat {folder}/*"), "7"]}
    )
    report = evaluate("gaia", folder, "--name", "g", status=1)
    expected = {"sum": "passed", "wrong": "failed", "test": "ungraded", "lost": "error"}
    assert report["outcome_of"] == expected
    assert "SECRET" not in json.dumps(model.requests)
    lines = (home / "evaluations/g/predictions-1.jsonl").read_text().splitlines()
    assert json.loads(lines[2]) == {"task_id": "test", "model_answer": "7"}
