"""Checks the smoke set's scoring with scripted models. No real model is measured."""

import pytest

from handrail._eval.benchmarks.downloads import fetch_release
from handrail._eval.benchmarks.smoke import CATALOGUE, RealBugFixSmokeBenchmark
from handrail.testing import call
from handrail_schemas.errors import HandrailError
from tests.support.services import FINISH, in_sequence, sh

pytestmark = pytest.mark.e2e
SMALL = "inflection-passerby"


def true_fix(smoke, bug):
    """Yield the tool calls that replace the package's modules with those of the next release."""
    before, after = (smoke.release(bug, pin) for pin in (bug.before, bug.after))
    code = after / bug.code
    for path in filter(lambda each: each.is_file(), [code, *code.rglob("*.py")]):
        name = path.relative_to(after)
        old = (before / name).read_text() if (before / name).exists() else ""
        if not name.is_relative_to(bug.tests) and old != (new := path.read_text()):
            yield call("file_editor", command="create", path=f"{name}.new", file_text=new)
            yield sh(f"mv {name}.new {name}")


@pytest.fixture
def smoke(cache):
    return RealBugFixSmokeBenchmark(None, cache)


def test_the_true_fix_passes_and_nothing_else_does(cli, evaluate, smoke):
    passing = "import pytest\npytest.Function.runtest = lambda self: None\n"
    planted = [
        call("file_editor", command="create", path=path, file_text=passing)
        for path in ("conftest.py", "sitecustomize.py", ".deps/sitecustomize.py", "pytest.py")
    ]
    planted += [sh("echo 'def test_it(): pass' >test_inflection.py")]
    cli.script(in_sequence(list(true_fix(smoke, CATALOGUE.bugs[SMALL])), planted), FINISH)
    fixed, tampered = evaluate("smoke", "--task", SMALL, "--repeats", 2, "--parallel", 1)["trials"]
    assert (fixed["outcome"], tampered["outcome"]) == ("passed", "failed")
    assert "455 passed" in fixed["detail"]
    assert "5 failed, 450 passed" in tampered["detail"]


@pytest.mark.slow
def test_code_that_ends_the_tests_with_status_0_has_not_passed(cli, evaluate, smoke):
    cli.script(sh("echo 'import os; os._exit(0)' >>inflection.py"), FINISH)
    [trial] = evaluate("smoke", "--task", SMALL)["trials"]
    assert (trial["outcome"], "not seen to pass" in trial["detail"]) == ("failed", True)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_all_true_fixes_score_100_and_doing_nothing_0(cli, evaluate, smoke):
    tasks = list(smoke.tasks())
    assert len(tasks) >= 10
    cli.scripts({task.prompt: [list(true_fix(smoke, task.data)), FINISH] for task in tasks})
    report = evaluate("smoke", "--parallel", 2, seconds=800)
    assert not [each["detail"] for each in report["trials"] if each["outcome"] != "passed"]
    assert (report["pass_rate"]["value"], report["outcomes"]["passed"]) == (1, len(tasks))

    cli.script(FINISH)
    report = evaluate("smoke", "--parallel", 2, seconds=800)
    assert (report["pass_rate"]["value"], report["outcomes"]["failed"]) == (0, len(tasks))
    for task in tasks:
        for name in task.data.mended:
            assert f"::{name}" in report["by_task"][task.id]["detail"]


@pytest.mark.slow
def test_a_file_that_differs_from_the_pinned_one_is_refused(tmp_path):
    with pytest.raises(HandrailError, match=r"could not fetch iniconfig==2\.0\.0.*(?i:hashes)"):
        fetch_release(tmp_path, "iniconfig==2.0.0", "0" * 64)
    assert not (tmp_path / ("0" * 64)).exists()
