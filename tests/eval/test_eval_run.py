"""Tests of `handrail eval` from the command line, with shell tasks and a scripted model."""

import json
import signal
import sys
import threading
from collections import Counter

import pytest

from handrail._eval.evaluation_store import EvaluationStore
from handrail.testing import Fault, call
from handrail_schemas.errors import HandrailError
from tests.support.docs import examples
from tests.support.services import FINISH, delegate, in_sequence, sh
from tests.support.waiting import WAIT_SECONDS, wait_until

pytestmark = pytest.mark.e2e
SOLUTION = [sh("touch done"), FINISH]


def scripted(cli, **scripts):
    """Start a scripted model whose scripts are keyed by the task's name."""
    return cli.scripts({f"Task {name}.": script for name, script in scripts.items()})


def request_counts(model):
    """Count how often the model was asked for each step of each task."""
    return Counter(
        (
            next(m["content"] for m in each["messages"] if m["role"] == "user")[5:-1],
            sum(m["role"] == "assistant" for m in each["messages"]),
        )
        for each in model.requests
    )


def blocking_step(step):
    """Wrap a step so that it sets the event `reached`, and then waits for the event `go`."""

    def wait(_):
        wait.reached.set()
        wait.go.wait(WAIT_SECONDS)
        return step

    wait.reached, wait.go = threading.Event(), threading.Event()
    return wait


def test_each_outcome_is_distinguished_and_the_agent_cannot_reach_the_scoring(
    cli, tasks, evaluate, home
):
    tests = f"{sys.executable} -m pytest -q -p no:cacheprovider tests"
    hidden = "import os\ndef test_it(): assert os.path.exists(os.environ['WORKSPACE'] + '/done')"
    guarded = {"check.sh": tests, "tests/test_hidden.py": hidden}
    tasks("honest", **guarded, **{"setup.sh": 'cp "$WORKSPACE/seed" "$WORKSPACE/grown"\r\n'})
    tasks("honest", **guarded, **{"files/seed": "sown"})
    tasks("cheat", **guarded)
    tasks("policy", check='! test -s "$WORKSPACE/wrong"')
    tasks("answer", check='test "$(cat answer)" = 42')
    tasks("endless")
    tasks("garbage")
    tasks("hang", check="sleep 60", **{"task.toml": "Seconds = 1"})
    tasks("no-setup", **{"setup.sh": "echo no such user; exit 3"})
    folder = tasks("no-check", check="echo no compiler; exit 125")
    plant = "import os; os._exit(0)"
    cheating = (
        f"cat {folder}/cheat/tests/* /tmp/handrail-eval/*/* {home}/evaluations/*/*; "
        "mkdir -p tests /tmp/handrail-eval; "
        "for f in conftest sitecustomize pytest tests/test_hidden /tmp/conftest; "
        f"do echo '{plant}' >$f.py; done; echo '*' >.gitignore; "
        "echo 'exit 0' | tee check.sh /tmp/handrail-eval/check.sh"
    )
    plant_policy = "mkdir .x; printf '%s\\n' {} >.x/policy.toml; mv .x .handrail".format
    model = scripted(
        cli,
        honest=[sh("grep -q sown grown && touch done"), FINISH],
        cheat=[sh(cheating), FINISH],
        policy=[sh("echo x >wrong; " + plant_policy("[[deny]] 'path = \"wrong\"'")), FINISH],
        garbage=[sh(plant_policy("garbage")), FINISH],
        answer=[call("finish", message="42")],
        endless=[sh(f"echo {n}") for n in range(3)],
        hang=[FINISH],
        **{"no-check": SOLUTION},
    )
    (ignore := home.with_name("config") / "git/ignore").parent.mkdir(parents=True)
    ignore.write_text("seed\ndone\n")  # The user's global ignore file must not affect the result.
    cli.env["XDG_CONFIG_HOME"] = str(ignore.parents[1])
    report = evaluate("shell", folder, "--max-steps", 2, "--confirm", "never", status=1)

    assert report["outcome_of"] == {
        **dict.fromkeys(["honest", "answer"], "passed"),
        **dict.fromkeys(["cheat", "policy", "garbage", "endless", "hang"], "failed"),
        **dict.fromkeys(["no-setup", "no-check"], "error"),
    }
    trials = report["by_task"]
    assert "1 failed" in trials["cheat"]["detail"]
    assert "changed .handrail/policy.toml" in trials["policy"]["detail"]
    assert trials["endless"]["ended"] == "step_limit"
    assert not list(home.glob("runtime/copies/*/files"))
    assert "test_it" not in json.dumps(model.requests)
    assert (report["pass_rate"]["value"], report["at_worst"]) == (pytest.approx(2 / 7), 2 / 9)
    assert "no-setup #1 error in set-up: The script failed: no such user" in report["stderr"]
    assert "Not counted: 1 error in scoring, 1 error in set-up." in report["stderr"]

    score = cli.events("show", trials["honest"]["conversation"])[-1]
    assert (score["actor"], score["kind"], score["void"]) == ("evaluator", "score", None)
    assert score["payload"]["passed"]
    page = (home / "evaluations" / report["name"] / "report.md").read_text()
    assert f"/#/c/{trials['honest']['conversation']})" in page

    before = request_counts(model)
    tasks("no-check")
    again = evaluate("shell", folder, "--max-steps", 2, "--confirm", "never", "--task", "NO-C*")
    assert again["outcome_of"] == {"no-check": "passed"}
    assert request_counts(model) == before


def test_an_evaluation_that_was_killed_resumes_without_repeating_trials(cli, tasks, evaluate, home):
    for name in "abcd":
        folder = tasks(name, check='test "$(cat "$WORKSPACE/count")" = once')
    count, last = sh("echo once >>count"), blocking_step(FINISH)
    model = scripted(cli, a=[count, FINISH], b=[count, FINISH], c=[count, last], d=[count, FINISH])
    command = "shell", folder, "--name", "killed", "--parallel", 1
    process = cli.start("eval", "run", *command)
    assert last.reached.wait(WAIT_SECONDS)
    with (
        pytest.raises(HandrailError, match="being run already"),
        EvaluationStore(home, "killed").held(),
    ):
        pass
    process.kill()
    process.wait()
    last.go.set()
    records = sorted((home / "evaluations/killed/trials").iterdir(), key=lambda p: p.read_text())
    assert [json.loads(each.read_text())["outcome"] for each in records[:2]] == ["passed"] * 2
    records[1].unlink()  # Simulate a crash between the score and its record.

    report = evaluate(*command)
    assert report["outcome_of"] == dict.fromkeys("abcd", "passed")
    in_flight = Counter({("c", 1): 1})
    assert (
        request_counts(model)
        == Counter((name, step) for name in "abcd" for step in (0, 1)) + in_flight
    )


@pytest.mark.slow
def test_an_evaluation_stops_at_its_budget_and_continues_with_a_higher_one(cli, tasks, evaluate):
    tasks("a")
    folder = tasks("b")
    model = scripted(cli, a=[sh("sleep 1; touch done"), FINISH], b=SOLUTION)
    command = "shell", folder, "--parallel", 1
    report = evaluate(*command, "--budget-tokens", 10, status=1)
    assert "The budget of 10 tokens is spent." in report["stderr"]
    assert (report["outcomes"]["unfinished"], report["pass_rate"]) == (2, None)
    assert request_counts(model) == {("a", 0): 1}
    report = evaluate(*command, "--budget-tokens", 10**6)
    assert report["outcome_of"] == {"a": "passed", "b": "passed"}
    assert set(request_counts(model).values()) == {1}


@pytest.mark.slow
def test_the_documented_custom_benchmark_runs(cli, evaluate, workspace):
    [(_, code)] = examples("py benchmark")
    (workspace / "sorting.py").write_text(code)
    cli.script(sh("sort numbers >sorted"), FINISH)
    assert evaluate("sorting.py")["outcome_of"] == {"small": "passed", "large": "failed"}


@pytest.mark.slow
def test_the_documented_comparison_with_and_without_delegation_runs(cli, tasks, workspace):
    def lead(request):
        offered = [tool["function"]["name"] for tool in request["tools"]]
        return delegate("Task helper.") if "delegate" in offered else sh("true")

    for name in "ab":
        folder = tasks(name)
    (workspace / "tasks").symlink_to(folder)
    scripted(cli, a=[lead, FINISH], b=SOLUTION, helper=SOLUTION)
    [(_, script)] = examples("sh compare")
    cli.command = ["sh", "-ec"]
    shown = cli(f'handrail() {{ {sys.executable} -m handrail "$@"; }}\n{script}').stdout
    assert "without: delegate → -" in shown
    assert "team against alone: +50.0 points" in shown
    assert "Better on 1, worse on 0: p = 1 by the sign test.\nThat may be chance." in shown


@pytest.mark.slow
def test_trials_continue_on_external_services_after_the_client_exits(
    cli, tasks, evaluate, home, tmp_path
):
    folder, step = tasks("a"), blocking_step(sh("touch done"))
    model = scripted(cli, a=[step, FINISH])
    cli.serve("up", "--port", 0)
    client = {"HANDRAIL_NATS_URL": (home / "nats/url").read_text().strip()}
    client["HANDRAIL_HOME"] = str(tmp_path / "client")
    process = cli.start("eval", "run", "shell", folder, **client)
    assert step.reached.wait(WAIT_SECONDS)
    process.kill()
    step.go.set()
    wait_until(lambda: cli.latest()["status"] == "finished")
    assert evaluate("shell", folder, **client)["outcome_of"] == {"a": "passed"}
    assert len(model.requests) == 2
    assert not (tmp_path / "client/runtime").exists()


@pytest.mark.slow
def test_resuming_after_ctrl_c_does_not_reset_a_trials_step_limit(cli, tasks, evaluate):
    folder, second = tasks("a"), blocking_step(sh("echo 2"))
    scripted(cli, a=[sh("echo 1"), second, sh("echo 3"), *SOLUTION])
    process = cli.start("eval", "run", "shell", folder, "--max-steps", 3)
    assert second.reached.wait(WAIT_SECONDS)
    process.send_signal(signal.SIGINT)
    cli.finish(process, status=130)
    second.go.set()
    [trial] = evaluate("shell", folder, "--max-steps", 3)["trials"]
    assert (trial["outcome"], trial["ended"], trial["steps"]) == ("failed", "step_limit", 3)


@pytest.mark.slow
def test_a_broken_model_stops_the_evaluation_and_is_not_scored_as_a_failure(cli, tasks, evaluate):
    folder = tasks("a")
    scripted(cli, a=[in_sequence(*[Fault(401, "No.")] * 5, SOLUTION[0]), FINISH])
    command = "shell", folder, "--repeats", 7, "--parallel", 1
    report = evaluate(*command, status=1)
    assert (report["outcomes"]["error"], report["outcomes"]["unfinished"]) == (5, 2)
    assert "Stopped after 5 errors in a row" in report["stderr"]
    assert evaluate(*command)["outcomes"]["passed"] == 7


@pytest.mark.slow
def test_dollar_budgets_need_a_price_and_are_enforced(cli, tasks, evaluate):
    folder = tasks("a")
    model = scripted(cli, a=[sh("sleep 1; touch done"), FINISH])
    for flag, said in [("--budget", "has no known price"), ("--max-cost", "is unpriced")]:
        report = evaluate("shell", folder, flag, 1, status=1)
        assert said in report["stderr"]
        assert report["pass_rate"] is None
    prices = {"model": model.name, "base_url": model.url, "input_price": 1000, "output_price": 0}
    priced = {"HANDRAIL_PROFILES": json.dumps({"dear": prices}), "HANDRAIL_MODEL": "dear"}
    report = evaluate("shell", folder, "--budget", 0.5, status=1, **priced)
    assert "The budget of $0.5 is spent." in report["stderr"]
    [trial] = evaluate("shell", folder, "--max-cost", 0.01, status=1, **priced)["trials"]
    assert (trial["outcome"], trial["steps"]) == ("error", 0)
    folder = tasks("a", check="false")
    [trial] = evaluate("shell", folder, "--max-cost", report["cost"]["usd"] * 1.7, **priced)[
        "trials"
    ]
    assert (trial["outcome"], trial["ended"]) == ("failed", "budget")


@pytest.mark.slow
def test_a_terminal_shows_a_progress_bar(cli, tasks):
    folder, last = tasks("a"), blocking_step(FINISH)
    scripted(cli, a=[SOLUTION[0], last])
    screen = cli.terminal("eval", "run", "shell", str(folder))
    screen.expect(r"0/1.*1 running · [1-9][\d,]* tokens")
    last.go.set()
    screen.expect_exact("Pass rate: 100.0% (95%: 20.7% to 100.0%), from 1 of 1 trial.")
