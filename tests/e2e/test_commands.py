"""Tests of the commands when they run without a terminal."""

import json
import signal

import jsonschema
import pytest

from handrail.testing import ScriptedModel
from handrail_schemas.events.json_schema import event_schema
from tests.support.processes import processes_under
from tests.support.services import BLOCKING_COMMAND, FINISH, sh, tool_results
from tests.support.waiting import wait_until


def test_json_output_is_one_event_per_line_and_matches_show(cli):
    cli.script(sh("echo é"), FINISH)
    events = cli.events("run", "-", input="Say é.\r\n")
    validator = jsonschema.Draft202012Validator(event_schema())
    assert all(validator.is_valid(event) for event in events)
    step = ["action", "verdict", "started", "observation"]
    kinds = [event["kind"] for event in events]
    kinds.remove("policy")
    kinds.remove("guidance")
    kinds.remove("checkpoint")  # Only the start has a checkpoint, because no file changed.
    assert kinds == ["created", "message", "briefing", *step, *step]
    assert (events[0]["payload"]["unattended"], events[1]["payload"]["text"]) == (True, "Say é.\n")
    assert cli.events("show", events[0]["conversation_id"][:5]) == events


def test_conversations_can_be_listed_searched_and_sent_a_follow_up(cli):
    assert "no conversations yet" in cli("list").stdout
    cli.script("First answer.", "Second answer.")
    cli("run", "Mend the kettle"), cli("run", "Paint the shed")
    table = cli("list").stdout.splitlines()
    assert [line.split()[-1] for line in table] == ["TASK", "shed", "kettle"]
    assert "rebuilt" in cli("rebuild").stdout
    assert cli("list").stdout.splitlines() == table
    [kettle] = cli.events("list", "--search", "KETTLE", "--status", "finished")
    assert "Second answer." in cli("send", kettle["id"], "And the lid").stdout


def test_each_piped_line_is_sent_as_a_message(cli):
    model = cli.script("One.", "Two.")
    cli("run", input="first\n\nsecond\n")
    assert [m["content"] for m in model.requests[-1]["messages"][1:]] == ["first", "One.", "second"]


def test_two_concurrent_runs_use_their_own_settings(cli, workspace, tmp_path):
    def script(name):
        return [sh(f"{BLOCKING_COMMAND}; echo {name} > name"), FINISH]

    with (
        ScriptedModel(script("a"), api_key="key-a") as a,
        ScriptedModel(script("b"), api_key="key-b") as b,
    ):
        runs = {}
        for name, model in (("a", a), ("b", b)):
            (workspace / name).mkdir()
            flags = ["--workspace", name, "--model", f"openai/{name}"]
            pair = {"HANDRAIL_BASE_URL": model.url, "HANDRAIL_MODEL_API_KEY": f"key-{name}"}
            runs[name] = cli.start("run", "go", *flags, **pair)
        wait_until(lambda: all((workspace / name / "begun").exists() for name in runs))
        for name, run in runs.items():  # The first run's exit must not disturb the second.
            (workspace / name / "go").touch()
            cli.finish(run)
            assert (workspace / name / "name").read_text() == f"{name}\n"
    assert [[request["model"] for request in model.requests] for model in (a, b)] == [
        ["a", "a"],
        ["b", "b"],
    ]
    assert processes_under(tmp_path) == []


@pytest.mark.parametrize("stop_method", [signal.SIGINT, signal.SIGTERM, "interrupt"])
def test_stopping_a_run_ends_its_command_and_it_can_be_resumed(
    cli, workspace, tmp_path, stop_method
):
    model = cli.script(sh(f"trap '' INT; echo partial; {BLOCKING_COMMAND}"), FINISH)
    run = cli.start("run", "go")
    id = run.stdout.readline().split()[0]
    wait_until((workspace / "begun").exists)
    cli("interrupt", id) if stop_method == "interrupt" else run.send_signal(stop_method)
    done = cli.finish(run, 143 if stop_method == signal.SIGTERM else 130)
    assert f"handrail resume {id}" in done.stderr
    assert processes_under(tmp_path) == []
    cli("resume", id)
    assert tool_results(model)[0].startswith("partial\n")


def test_a_run_can_be_paused_watched_and_resumed_from_other_terminals(cli, workspace):
    model = cli.script(sh(f"n=1; {BLOCKING_COMMAND}"), sh("echo $n"), FINISH)
    run = cli.start("run", "go")
    id = run.stdout.readline().split()[0]
    wait_until((workspace / "begun").exists)
    watch = cli.start("watch", id)
    cli("pause", id)
    (workspace / "go").touch()
    assert "resume" in cli("send", id, "Take care.").stdout
    assert (cli.latest()["status"], len(model.requests)) == ("paused", 1)
    cli("resume", id), cli.finish(run)
    assert "> Take care." in cli.finish(watch).stdout
    assert tool_results(model)[1] == "1\n[exit code 0]"


def test_with_an_external_bus_run_is_only_a_client(cli, workspace, home, tmp_path):
    cli.script(sh("touch made"), FINISH, api_key="the-servers")
    cli.serve("up", "--port", 0, HANDRAIL_MODEL_API_KEY="the-servers")
    cli.env = {k: v for k, v in cli.env.items() if not k.startswith("HANDRAIL_")}
    cli.env["HANDRAIL_NATS_URL"] = (home / "nats/url").read_text()
    cli.env["HANDRAIL_HOME"] = str(tmp_path / "client")
    cli("run", "go")
    assert (workspace / "made").exists()
    assert not (tmp_path / "client/nats").exists()
    refused = cli("run", "go", "--workspace", "/usr/share", "--in-place", status=1)
    assert "HANDRAIL_WORKSPACE_ROOT" in refused.stderr
    assert "all services" in cli("doctor").stdout


def test_doctor_reports_each_check(cli):
    assert "FAIL   model   No model is configured" in cli("doctor", status=1).stdout
    cli.script("ready")
    assert [line.split()[:2] for line in cli("doctor").stdout.splitlines()] == [
        ["ok", name] for name in ("data", "bus", "policy", "sandbox", "git", "model")
    ]


def test_nothing_in_the_workspace_is_loaded_outside_the_sandbox(cli, workspace):
    for module in ("json", "handrail_runtime", "litellm", "fcntl"):
        (workspace / f"{module}.py").write_text("raise SystemExit(9)")
    (workspace / ".env").write_text("OPENAI_API_KEY=from-the-workspace\n")
    cli.script(sh("true"), FINISH, api_key="from-the-workspace")
    assert "needs a key" in cli("run", "go", status=1, HANDRAIL_MODEL_DRIVER="litellm").stderr
    cli("resume", cli.latest()["id"], HANDRAIL_MODEL_API_KEY="from-the-workspace")


def test_a_closed_pipe_ends_a_run_quietly(cli, workspace, tmp_path):
    cli.script(sh(BLOCKING_COMMAND), FINISH)
    run = cli.start("run", "go", "--json")
    assert json.loads(run.stdout.readline())["kind"] == "created"
    run.stdout.close()
    (workspace / "go").touch()
    assert (run.wait(60), run.stderr.read()) == (141, "")
    assert processes_under(tmp_path) == []


def test_piped_output_keeps_non_ascii_text_in_an_ascii_locale(cli):
    cli.script("Grüße")
    assert "Grüße" in cli("run", "Greet.", PYTHONIOENCODING="ascii").stdout
