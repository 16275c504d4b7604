"""Tests for a user whose folder the runtimes cannot access."""

import shutil
import subprocess

import psutil
import pytest

from handrail import Conversation
from tests.support.folders import contents, git, repository, write
from tests.support.processes import kill, processes_under
from tests.support.services import BLOCKING_COMMAND, FINISH, sh, tool_results
from tests.support.waiting import wait_until

COMMIT = "git -c user.name=Agent -c user.email=agent@example.com commit -qam"


@pytest.fixture
def remote(cli, tmp_path):
    """Start `up` where it cannot see the workspace, and provide the settings for its clients."""

    def start(*script):
        cli.script(*script)
        up = cli.serve("up", "--port", 0, HANDRAIL_WORKSPACE_ROOT="/none", HANDRAIL_API_KEY="key")
        cli.env = {k: v for k, v in cli.env.items() if not k.startswith("HANDRAIL_")}
        cli.env |= {"HANDRAIL_URL": up.url, "HANDRAIL_API_KEY": "key"}
        cli.env["HANDRAIL_HOME"] = str(tmp_path / "client")
        return up.url

    return start


def test_a_workspace_is_uploaded_and_its_changes_applied_through_a_gateway(
    cli, remote, workspace, tmp_path
):
    repository(workspace, {"a": "1\n", ".gitignore": "notes"})
    write(workspace, {"notes": "private"})
    remote(sh("cat notes; pwd; git log --oneline; echo 2 >> a"), FINISH, sh("echo 3 >> a"), FINISH)
    run = cli("run", "go")
    assert "Left out: notes (ignored)." in run.stderr
    assert all(each in run.stdout for each in ("No such file", str(workspace), "First", "--apply"))
    assert (workspace / "a").read_text() == "1\n"

    id = cli.latest()["id"][:6]
    assert cli("diff", id).stdout.endswith("@@ -1 +1,2 @@\n 1\n+2\n")
    assert "changed a" in cli("diff", id, "--apply").stdout
    assert "nothing new" in cli("diff", id, "--apply").stderr
    cli("send", id, "more"), cli("watch", id), cli("diff", id, "--apply")
    assert (workspace / "a").read_text() == "1\n2\n3\n"

    cli.process_options["cwd"] = tmp_path
    assert "--workspace" in cli("diff", id, "--apply", status=1).stderr
    write(tmp_path, {"other/a": "something else\n"})
    assert "conflict" in cli("diff", id, "--apply", "--workspace", "other", status=1).stderr
    assert "takes the key" in cli("doctor").stdout
    assert not (tmp_path / "client/nats").exists()


def test_the_sdk_uploads_a_workspace_and_applies_its_changes(remote, workspace):
    write(workspace, {"a": "1\n"})
    url = remote(sh("mv a b"), FINISH)
    with Conversation(workspace=workspace, url=url, api_key="key") as conversation:
        conversation.send_message("go")
        assert conversation.run().copied
        assert "rename to b" in conversation.diff()
        assert [conversation.apply_changes(workspace) for _ in "12"] == [True, False]
    assert list(contents(workspace)) == ["b"]


def test_diff_shows_local_changes_made_in_place_or_in_a_copy(cli, workspace):
    cli.script(sh("echo x >> a"), FINISH)
    for flags in (["--in-place"], ["--upload"]):
        cli("run", "go", *flags)
        assert (workspace / "a").read_text() == "x\n"
        assert "a | 1 +" in cli("diff", cli.latest()["id"], "--stat").stdout
        cli("diff", cli.latest()["id"], "--apply")
    assert (workspace / "a").read_text() == "x\nx\n"
    undo = cli("diff", cli.latest()["id"]).stdout
    subprocess.run(["git", "apply", "-R"], input=undo, text=True, cwd=workspace, check=True)
    assert (workspace / "a").read_text() == "x\n"


def test_a_runtime_is_killed_and_its_disk_deleted_and_another_finishes(
    cli, workspace, home, tmp_path
):
    repository(workspace, {"a": "1\n"})
    look = sh("git log --format=%s; git status -s; ls -d empty; echo 3 >> a")
    model = cli.script(
        sh(f"echo 2 >> a; {COMMIT} Second; mkdir empty; echo x > untracked"),
        sh(f"echo half >> a; {BLOCKING_COMMAND}"),
        look,  # This step is cancelled if the model replies before the restore.
        lambda request: FINISH if "Second" in str(request["messages"][-1]) else look,
        FINISH,
    )
    for service in ("security", "agent"):
        cli.serve("serve", service)
    cli.env["HANDRAIL_NATS_URL"] = (home / "nats/url").read_text()
    cli.env["HANDRAIL_VERDICT_PUBLIC_KEY"] = (home / "keys/verdict.pub").read_text()
    doomed = cli.serve("serve", "runtime", HANDRAIL_HOME=str(first := tmp_path / "first"))
    run = cli.start("run", "go")
    wait_until(lambda: list(first.glob("runtime/copies/*/files/begun")))
    cli.serve("serve", "runtime", HANDRAIL_HOME=str(tmp_path / "second"))
    kill([psutil.Process(doomed.pid), *processes_under(first)])
    shutil.rmtree(first)

    shown = cli.finish(run).stdout
    assert "outcome is unknown" in tool_results(model)[1]
    assert "restored from its last checkpoint" in shown
    assert any(
        each.startswith("Second\nFirst\n?? untracked\nempty\n") for each in tool_results(model)
    )
    cli("diff", shown.split()[0], "--apply")
    assert (workspace / "a").read_text() == "1\n2\n3\n"
    assert git(workspace, "status", "-s") == " M a\n?? untracked\n"


def test_apply_warns_of_a_file_that_the_users_git_would_run(cli, workspace):
    repository(workspace, {"a": ""}), git(workspace, "config", "core.hooksPath", ".githooks")
    cli.script(sh("mkdir .githooks; touch .githooks/post-commit"), FINISH)
    cli("run", "go", "--upload")
    assert (
        "runs or obeys .githooks/post-commit" in cli("diff", cli.latest()["id"], "--apply").stderr
    )
