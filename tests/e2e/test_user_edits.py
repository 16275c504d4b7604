"""Tests of rewind's preview and questions, and of a `diff --apply` that is killed."""

import json
import shutil
import signal
import sys

import pexpect
import pytest

from handrail import Agent, Conversation
from tests.support.folders import contents, write
from tests.support.services import FINISH, sh
from tests.support.transaction_crashes import leftovers

KILLED_HALF_WAY = """
import os, runpy, signal
from handrail_workspace.changesets.atomic import operations

def apply_step(root, step, slot, real=operations.apply_step):
    if step.path == "src/0020":
        os.kill(os.getpid(), signal.SIGKILL)
    real(root, step, slot)

operations.apply_step = apply_step
runpy.run_module("handrail", run_name="__main__")
"""
"""Runs `handrail`, which kills itself at a fixed point. An outside signal could come too late."""


def test_rewind_previews_reports_a_conflict_and_asks_about_the_rest(cli, workspace):
    write(workspace, {"a.txt": "old\n", "b.txt": "old\n", ".gitignore": "dist", "dist/x": ""})
    cli.script(sh("echo new | tee a.txt b.txt"), sh("sleep 0; sh -c 'touch whose'"), FINISH)
    cli("run", "Go.", "--confirm", "never")
    write(workspace, {"notes.md": "mine", "b.txt": "mine"})
    rewind, before = ["rewind", cli.latest()["id"], "--at", "step:0"], contents(workspace)

    assert cli(*rewind, "--preview", status=1).stdout.splitlines() == [
        *("Would be put back:", "  a.txt"),
        *("Changes by others, which would be kept:", "  notes.md"),
        *("Not protected by checkpoints, so left as they are:", "  dist"),
        *("The author is not known (you choose):", "  whose"),
        *("Cannot be put back without losing later work:", "  b.txt"),
    ]
    assert "b.txt would lose later work" in cli(*rewind, status=1).stderr
    rewind += ["--keep", "b.txt"]
    assert "not known who changed whose" in cli(*rewind, status=1).stderr
    preview = json.loads(cli(*rewind, "--preview", "--json").stdout)
    assert (preview["kept"]["paths"], contents(workspace)) == (["b.txt", "notes.md"], before)

    terminal = cli.terminal(*rewind)
    terminal.expect(r"(?s)whose.*q \(quit\)\? ")
    terminal.sendline("r")
    terminal.expect("To undo this")
    terminal.expect(pexpect.EOF)
    del before["whose"]
    assert contents(workspace) == before | {"a.txt": (False, b"old\n")}


def test_an_ignored_file_can_be_rewound_after_the_manuals_restore(cli, workspace, home, tmp_path):
    write(workspace, {".gitignore": "local.ini", "local.ini": "mine"})
    cli.script(sh("echo oops > local.ini"), FINISH)
    id = cli.events("run", "Go.")[0]["conversation_id"]
    cli("backup", backup := tmp_path / "backup")
    old = home.rename(tmp_path / "old")
    for kept in ("keys", "checkpoints"):
        shutil.copytree(old / kept, home / kept, symlinks=True)
    cli("restore", backup)
    cli("rewind", id, "--at", "step:0")
    assert (workspace / "local.ini").read_text() == "mine"


@pytest.mark.parametrize(
    ("count", "user_edits"),
    [
        (50, False),
        pytest.param(6000, False, marks=pytest.mark.slow),
        pytest.param(6000, True, marks=pytest.mark.slow),
    ],
)
def test_a_killed_apply_is_completed_by_the_next_command(cli, workspace, home, count, user_edits):
    names = [f"src/{number:04}" for number in range(count)]
    write(workspace, dict.fromkeys([*names, "gone"], "old\n"))
    before = contents(workspace)
    clean = shutil.copytree(workspace, workspace.with_name("clean"))
    model = cli.script(sh("rm gone; for f in src/*; do echo new >> $f; done", timeout=120), FINISH)
    agent = Agent(model.name, base_url=model.url)
    with Conversation(agent, clean, upload=True, confirm="never") as conversation:
        conversation.send_message("Go.")
        conversation.run()

    command = "diff", conversation.id, "--apply", "--workspace", workspace
    usual, cli.command = cli.command, [sys.executable, "-P", "-c", KILLED_HALF_WAY]
    cli(*command, status=-signal.SIGKILL)
    cli.command = usual
    assert [(workspace / names[n]).read_text() for n in (0, -1)] == ["old\nnew\n", "old\n"]

    if user_edits:
        write(workspace, {names[-1]: "mine\n"})
        assert "was rolled back" in cli("list").stderr
        assert contents(workspace) == before | {names[-1]: (False, b"mine\n")}
        write(workspace, {names[-1]: "old\n"})
        assert "Applied to" in cli(*command).stderr
    else:
        assert "was finished" in cli("list").stderr
    applied = {"src": "folder"} | dict.fromkeys(names, (False, b"old\nnew\n"))
    assert (contents(workspace), leftovers(workspace, home)) == (applied, [])
    assert "nothing new" in cli(*command).stderr
