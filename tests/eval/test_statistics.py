"""Tests of the confidence intervals and comparisons in evaluation reports."""

import random

import pytest

from handrail._cli.render import evaluation_reports
from handrail._eval import statistics
from handrail._eval.evaluation_store import EvaluationPlan, EvaluationTrial
from handrail._eval.report import compare, report
from handrail_schemas.errors import InvalidInputError


def bounds(estimate):
    return pytest.approx((estimate.low, estimate.high), abs=5e-4)


def test_single_trials_get_wilsons_interval():
    assert bounds(statistics.pass_rate([[True]] * 8 + [[False]] * 2)) == (0.4902, 0.9433)
    assert bounds(statistics.pass_rate([[False]] * 10)) == (0, 0.2775)


def test_repeated_trials_narrow_the_interval_only_if_they_differ():
    alike = statistics.pass_rate([[True] * 10] * 5 + [[False] * 10] * 5)
    assert alike == statistics.pass_rate([[True]] * 5 + [[False]] * 5)
    assert statistics.pass_rate([[True, False] * 5] * 10).low > alike.low + 0.15


@pytest.mark.parametrize("shape", [(0.2, 0.2), (0.3, 2), (5, 5)])
@pytest.mark.parametrize(("tasks", "repeats"), [(10, 5), (50, 3)])
def test_the_intervals_have_about_their_stated_coverage(shape, tasks, repeats):
    rng, rounds, covered, gain_covered = random.Random(1), 300, 0, 0
    truth = shape[0] / sum(shape)

    def trials(ease):
        return [rng.random() < ease for _ in range(repeats)]

    for _ in range(rounds):
        eases = [rng.betavariate(*shape) for _ in range(tasks)]
        rate = statistics.pass_rate([trials(each) for each in eases])
        gain = statistics.difference(
            [(sum(trials(e / 2)) - sum(trials(e))) / repeats for e in eases]
        )
        covered += rate.low <= truth <= rate.high
        gain_covered += gain.low <= -truth / 2 <= gain.high
    assert min(covered, gain_covered) / rounds >= 0.92


def test_the_sign_test_gives_the_expected_p_values():
    assert [statistics.sign_test(*each) for each in [(0, 0), (6, 0), (1, 9)]] == [
        1,
        2 / 64,
        22 / 1024,
    ]
    assert statistics.sign_test(3000, 3100) == pytest.approx(0.205, abs=0.001)


def make_report(name, outcomes, benchmark="shell", **fields):
    plan = EvaluationPlan(
        id=name, benchmark=benchmark, configuration={"model": name}, tasks=list(outcomes), repeats=2
    )
    trials = [
        EvaluationTrial(
            task=task,
            repeat=at,
            conversation="c",
            statement="s",
            outcome=each,
            stage="run",
            **fields,
        )
        for task, repeats in outcomes.items()
        for at, each in enumerate(repeats.split(), 1)
    ]
    return report(name, plan, trials)


def test_a_comparison_pairs_tasks_and_names_what_it_leaves_out():
    old = make_report("old", {"a": "failed failed", "b": "passed error", "c": "passed"}, steps=2)
    new = make_report("new", {"a": "passed failed", "b": "passed passed", "c": "error"}, steps=5)
    found = compare(old, new)
    assert (found.gain.value, found.better, found.worse, found.unpaired) == (0.25, ["a"], [], 1)
    assert (found.first.pass_rate.value, found.second.pass_rate.value) == (0.5, 0.75)
    assert (found.first.steps, found.second.steps) == (2, 5)
    assert "Left out: 1 task without a grade in both." in evaluation_reports.comparison(found)
    assert "Not counted: 1 error in run, 1 unfinished. As failures they would make it 33.3%." in (
        evaluation_reports.summary(old)
    )
    with pytest.raises(InvalidInputError, match="not the same benchmark"):
        compare(old, make_report("other", {"a": "passed"}, "gaia"))
    with pytest.raises(InvalidInputError, match="No task has a grade in both"):
        compare(old, make_report("other", {"z": "passed"}))


def test_text_is_escaped_in_markdown():
    from markdown_it import MarkdownIt

    nasty = "a|b <img src=x> ![i](http://e.example) `c` \x1b[2J &lt;"
    page = evaluation_reports.markdown(
        make_report("n", {nasty: "error"}, detail=f"\n# {nasty}"), "http://h"
    )
    html = MarkdownIt("commonmark").enable("table").render(page)
    assert (html.count("<a "), html.count("<h1"), html.count("<td")) == (
        1,
        1,
        len(evaluation_reports.COLUMNS),
    )
    assert not any(each in html for each in ("<img", "<code", "\x1b"))
    assert html.count("a|b &lt;img src=x&gt; ![i](http://e.example) `c` \\x1b[2J &amp;lt;") == 3
