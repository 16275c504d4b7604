"""Tests of takeover, replay, fork and rewind from the command line."""

import json
import shutil

import pexpect

from handrail import Agent, Conversation
from handrail.testing import Reply, ScriptedModel
from tests.support.services import BLOCKING_COMMAND, FINISH, large_output_call, sh
from tests.support.waiting import wait_until


def test_a_user_takes_over_a_running_conversation_from_another_terminal(cli, workspace):
    model = cli.script(sh(BLOCKING_COMMAND), sh("cat mine"), FINISH)
    run = cli.start("run", "Go.", "--json")
    id = json.loads(run.stdout.readline())["conversation_id"]
    wait_until((workspace / "begun").exists)
    terminal = cli.terminal("takeover", id, "--interrupt", "--as", "ann")
    for awaited, typed in [
        (":tool NAME", "read -p 'name? ' n; echo \"hi $n\" | tee mine"),
        ("input>", "there"),
        ("hi there", "touch slept; sleep 600"),
    ]:
        terminal.expect(awaited)
        terminal.sendline(typed)
    wait_until((workspace / "slept").exists)
    terminal.sendintr()
    terminal.expect("nterrupted")
    terminal.sendline(":release Look at mine.")
    terminal.expect(pexpect.EOF)
    cli.finish(run)
    assert model.requests[-1]["messages"][-1]["content"].startswith("hi there")
    assert "ann took over" in cli("show", id).stdout


def test_a_finished_conversation_can_be_taken_over(cli, workspace):
    cli.script(FINISH, FINISH)
    cli("run", "Go.")
    id = cli.latest()["id"]
    typed = ":tool finish {}\ntouch a\r\n:leave\n"
    assert "still have control" in cli("takeover", id, input=typed).stdout
    assert "has control" in cli("takeover", id, "--as", "bob", status=1).stderr
    assert "Finished" in cli("takeover", id, input=':tool glob {"pattern": "*"}\n').stdout
    assert (workspace / "a").exists()


def test_replay_needs_only_the_event_log(cli, home):
    script = [
        *(Reply(f"Musing {n}. " * 100, [large_output_call(n, 300)]) for n in range(36)),
        FINISH,
    ]
    first = cli.script(*script)
    cli("run", "Go.", "--context-window", 8000, "--max-steps", 18, status=1)
    id = cli.latest()["id"]
    with ScriptedModel(script) as second:
        flags = ["--model", "openai/second", "--base-url", second.url, "--context-window", 9000]
        cli("resume", id, *flags, "--max-steps", 99)
    assert (bool(first.asides), bool(second.asides)) == (True, True)
    commands = [["list"], ["replay", id], ["replay", id, "--json"], ["replay", id, "--check"]]
    before = [cli(*command).stdout for command in commands]
    for path in home.iterdir():
        if path.name != "nats":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert [cli(*command).stdout for command in commands] == before
    # The second model is shown other call ids, so after a summary its script repeats some steps.
    steps = len(first.requests) + len(second.requests)
    assert before[-1] == f"{steps} requests rebuilt, each with its digest.\n"
    asked = json.loads(cli("replay", id, "--request", steps).stdout)
    assert asked["messages"] == second.requests[-1]["messages"]
    assert "Musing 2." not in cli("replay", id, "--to", "step:2").stdout


def test_diff_replay_fork_and_rewind_work_on_earlier_steps(cli, workspace):
    cli.script(sh("echo 1 >> a"), sh("echo 2 >> a; date +%N"), FINISH)
    cli("run", "Go.")
    id = cli.latest()["id"]
    assert cli("diff", id, "--from", "step:1", "--to", "step:2").stdout.endswith(" 1\n+2\n")
    assert "first differ at step 2" in cli("replay", id, "--execute", status=1).stderr
    assert "Finished" in cli("fork", id, "Once more.", "--at", "step:1").stdout
    undo = cli("rewind", id, "--at", "step:1").stdout.partition("To undo this: handrail ")[2]
    assert (workspace / "a").read_text() == "1\n"
    cli(*undo.splitlines()[0].split())
    assert (workspace / "a").read_text() == "1\n2\n"
    assert "--keep-files" in cli("rewind", id, "--at", "step:1", "--keep-files").stdout


def test_a_takeover_continues_after_the_program_that_started_the_conversation_exits(cli, workspace):
    model = cli.script(FINISH)
    with Conversation(Agent(model.name, base_url=model.url), workspace) as host:
        terminal = cli.terminal("takeover", host.id)
        terminal.expect(":tool NAME")
    terminal.sendline("echo $((6*7))th")
    terminal.expect("42th")
    terminal.sendline(":leave")
    terminal.expect(pexpect.EOF)
