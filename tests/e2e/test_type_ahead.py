"""Tests of input that is typed before its prompt appears, at an approval and in a takeover."""

import pexpect

from tests.support.services import BLOCKING_COMMAND, FINISH, sh
from tests.support.waiting import wait_until

QUESTION = "Allow it\\?"


def test_an_answer_that_is_given_twice_answers_one_question(cli, workspace):
    cli.script(sh("touch first"), sh("touch second"), FINISH)
    run = cli.terminal("run", "Go.", "--confirm", "always")
    run.delaybeforesend = None
    run.expect(QUESTION)
    run.send("y\nI am read")
    run.expect("touch second")
    run.expect("needs approval")
    run.send("y\n")  # This could be the end of a word, or a repeated key press.
    run.expect("typed before the question: I am ready")
    run.expect(QUESTION)
    run.sendline("n")
    run.expect(pexpect.EOF)
    assert [path.name for path in workspace.iterdir()] == ["first"]


def test_a_takeover_runs_exactly_what_was_pasted_or_typed_ahead(cli, workspace):
    cli.script(FINISH)
    cli("run", "Go.")
    terminal = cli.terminal("takeover", cli.latest()["id"])
    terminal.expect(":tool NAME")
    terminal.expect(r"\$")
    terminal.send("\x1b[200~echo 1 >> order\recho 2 >> order\x1b[201~\r")
    terminal.sendline(BLOCKING_COMMAND)
    wait_until((workspace / "begun").exists)
    terminal.send("echo 3 >> order\necho 4 >> order\n")
    terminal.send("read name; echo $name >> order\necho meant as a command\n")
    (workspace / "go").touch()
    terminal.expect(r"has not completed:\S*\s+\S*\s*echo meant as a command")
    terminal.expect("input>")
    terminal.sendline("5")
    terminal.sendline(":leave")
    terminal.expect(pexpect.EOF)
    assert (workspace / "order").read_text().split() == ["1", "2", "3", "4", "5"]
