"""Tests of the policy, approvals and secrets from the command line."""

import json

from tests.support.folders import write
from tests.support.services import FINISH, sh, tool_results


def test_policy_check_explains_and_runs_nothing(cli, workspace):
    write(workspace, {".handrail/policy.toml": "[[deny]]\ncommand = 'make deploy'"})
    assert cli("policy", "check", "touch a; git push").stdout.startswith("ask · HIGH")
    lines = "\ufeff" + "".join(f"{json.dumps(c)}\r\n" for c in ["ls", "make deploy", "a\nb", 5])
    answers = [
        json.loads(line)
        for line in cli("policy", "check", "-", input=lines, status=1).stdout.splitlines()
    ]
    assert [answer["decision"] for answer in answers] == ["allow", "deny", "allow", "deny"]
    assert (list(answers[0]), (workspace / "a").exists()) == (["risk", "decision", "reason"], False)


def test_after_answering_always_the_user_is_not_asked_again(cli, workspace):
    cli.script(sh("echo x >> count"), sh("echo x >> count"), FINISH)
    run = cli.terminal("run", "go", "--confirm", "always")
    run.expect("Allow it")
    run.sendline("a")
    assert run.expect(["Finished", "Allow it"]) == 0
    assert (workspace / "count").read_text() == "x\nx\n"


def test_a_secret_is_given_and_rotated_and_the_mode_is_changed(cli, workspace):
    use = sh('echo "$TOKEN" | tee used')
    model = cli.script(use, "Planned.", use, FINISH)
    cli.env["HANDRAIL_CONFIRM"] = "never"  # Printing a token is graded HIGH.
    assert "has none" in cli("run", "go", "--secret", "TOKEN", status=1).stderr
    run = cli("run", "go", "--secret", "TOKEN", "--mode", "plan", TOKEN="first-made-up\n")
    assert ("<secret:TOKEN>" in run.stdout, (workspace / "used").exists()) == (True, False)
    id = cli.latest()["id"]
    cli("set", id, "--mode", "build", "--secret", "TOKEN", TOKEN="second-made-up")
    cli("send", id, "Do it.")
    assert (workspace / "used").read_text() == "second-made-up\n"
    assert "made-up" not in cli("show", id, "--json").stdout + str(tool_results(model))


def test_a_broken_policy_stops_run_and_up(cli, home):
    cli.script(FINISH), write(home, {"policy.toml": "\n\nconfirm = risky"})
    for command in (["run", "go"], ["up", "--port", "0"]):
        assert f"{home}/policy.toml, line 3" in cli(*command, status=1).stderr
