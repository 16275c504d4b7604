"""Tests of budgets, the check, images and switching models from the command line."""

from handrail.testing import ScriptedModel, call
from tests.support.images import PNG
from tests.support.providers import FakeChatCompletions
from tests.support.services import FINISH, sh


def test_a_budget_ends_a_run_and_a_resume_raises_it_and_changes_the_model(cli, workspace):
    (workspace / "a.png").write_bytes(PNG)
    plan = call("task_tracker", task_list=[{"title": "Mend it", "status": "in_progress"}])
    script = [plan, FINISH, sh("touch mended"), FINISH]
    first = cli.script(*script)
    flags = ["--max-tokens", 100, "--check", "ls mended", "--attach", "a.png"]
    assert "higher --max-tokens" in cli("run", "See this.", *flags, status=1).stderr
    with ScriptedModel(script) as second:
        flags = ["--max-tokens", 0, "--model", "openai/second", "--base-url", second.url]
        shown = cli("resume", cli.latest()["id"], *flags).stdout
    assert all(each in shown for each in ("Mend it", "No such file", "Finished", "unpriced"))
    assert (first.requests, "data:image/png" in str(second.requests[0])) == ([], True)
    assert {request["model"] for request in second.requests} == {"second"}


def test_a_stuck_run_fails_and_a_message_resumes_it(cli):
    cli.script(*[sh("cat missing")] * 7, FINISH)
    assert "The agent is stuck" in cli("run", "Go.", status=1).stderr
    assert cli.latest()["status"] == "stuck"
    assert "Finished" in cli("send", cli.latest()["id"], "Try another way.").stdout


def test_the_doctor_offers_no_tools_in_text_mode_and_names_the_window(cli):
    with FakeChatCompletions(["ready"], tools=False) as wire:
        cli.env |= {"HANDRAIL_MODEL": wire.model, "HANDRAIL_BASE_URL": wire.url}
        assert "128,000 tokens (assumed" in cli("doctor", HANDRAIL_TOOL_CALLS="text").stdout
