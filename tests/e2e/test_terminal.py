"""Tests of the commands on a pseudo-terminal."""

import re

import pexpect

from handrail.testing import Reply, call
from tests.support.services import BLOCKING_COMMAND, FINISH, sh, tool_results
from tests.support.waiting import wait_until

QUESTION = "Allow it\\?"


def ended(child):
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus


def test_a_terminal_shows_live_output_and_a_coloured_diff(cli, workspace):
    (workspace / "f").write_text("old\n")
    edit = call("file_editor", command="str_replace", path="f", old_str="old", new_str="new")
    cli.script(Reply("Working.", [sh(f"echo $((6 * 7))-live; {BLOCKING_COMMAND}"), edit]), FINISH)
    child = cli.terminal("run", "go")
    child.expect("42-live")
    (workspace / "go").touch()
    child.expect(re.escape("\x1b[31m-old"))
    child.expect(re.escape("\x1b[32m+new"))
    child.expect(r"Finished.*2 steps · [\d,]+ tokens in")
    assert ended(child) == 0


def test_approval_prompts_accept_yes_no_and_other_instructions(cli, workspace):
    model = cli.script([sh(f"touch {name}") for name in "abcd"], FINISH)
    child = cli.terminal("run", "go", "--confirm", "always")
    child.sendline("y")  # This is typed before the prompt, so it is not an answer.
    for answer in ("n", "yes, but", "Y", "use make instead"):
        child.expect(QUESTION)
        child.sendline(answer)
    child.expect(QUESTION)
    cli("approve", cli.latest()["id"])
    assert ended(child) == 0
    assert sorted(path.name for path in workspace.iterdir()) == ["b", "d"]
    assert "use make instead" in tool_results(model)[2]


def test_a_pending_approval_waits_for_the_next_client(cli, workspace):
    cli.script([sh("touch a"), sh("touch b")], FINISH)
    child = cli.terminal("run", "go", "--confirm", "always")
    child.expect(QUESTION)
    wait_until(
        lambda: sum(e["kind"] == "verdict" for e in cli.events("show", cli.latest()["id"])) == 2
    )
    child.kill(9)
    id = cli.latest()["id"]
    first, second = re.findall(r"\b[0-9a-f]{16}\b", cli("approve", id, status=1).stderr)
    rejecting = cli.start("reject", id, first[:8], "--reason", "No.")
    assert any(f"approve {id} {second}" in line for line in rejecting.stdout)
    assert cli("approve", id, second).stdout == "Approved.\n"
    cli.finish(rejecting)
    assert [path.name for path in workspace.iterdir()] == ["b"]


def test_ctrl_c_in_a_chat_returns_to_the_prompt(cli, workspace):
    model = cli.script(
        "Hello to you.", sh(f"n=1; {BLOCKING_COMMAND}"), sh("echo $n"), "That was all."
    )
    child = cli.terminal("run")

    def say(words):
        child.expect(re.escape("\x1b[?2004h"))  # the line editor is listening
        child.send(words)

    say("never mind\x03")
    say("hello\r")
    child.expect("Hello to you.")
    say("work\r")
    wait_until((workspace / "begun").exists)
    child.sendintr()
    say("something else\r")
    child.expect("That was all.")
    say("\x04")
    assert ended(child) == 0
    assert tool_results(model)[-1] == "1\n[exit code 0]"


def test_ctrl_d_leaves_an_action_waiting(cli):
    cli.script(sh("touch a"), FINISH)
    child = cli.terminal("run", "go", "--confirm", "always")
    child.expect(QUESTION)
    child.sendeof()
    child.expect("still waits. To carry on")
    assert (ended(child), cli.latest()["status"]) == (130, "waiting_for_confirmation")


def test_the_link_to_the_console_has_the_key_only_on_a_terminal(cli, home):
    server = cli.terminal("up", "--port", "0")
    server.expect(r"Console +http://127.0.0.1:\d+/#key=(\w+)\s")
    assert server.match[1] == (home / "keys/gateway").read_text().strip()
    piped = cli.serve("up", "--port", 0)
    assert [piped.stdout.readline() for _ in range(2)][1].split() == ["Console", f"{piped.url}/"]
