"""Tests of `--image` for users and operators, with a private Docker engine and registry."""

import json
import os
import re
import shutil
import tempfile

import pytest

from handrail import Agent, Conversation, HandrailError
from handrail.testing import ScriptedModel, call
from tests.support import ROOT
from tests.support.docker_images import root_archive
from tests.support.docker_registry import registry
from tests.support.sandboxes import NEEDS_ENGINE
from tests.support.services import FINISH, sh, tool_results

pytestmark = [pytest.mark.e2e, *NEEDS_ENGINE]


def images_on(events):
    return [event["payload"]["image"] for event in events if event["kind"] == "started"]


def test_an_image_pull_shows_progress_and_logs_the_digest(engine, cli, workspace):
    model = cli.script(sh("busybox | head -1; touch made"), FINISH)
    with registry(engine, root_archive("busybox").read_bytes() + bytes(2048)) as served:
        process, shown = cli.start("run", "go", "--image", f"{served.name}:1"), ""
        while not re.search(r"Pulling \S+: 0 of 1 layers, [\d.]+ of [\d.]+ MB", shown):
            line = process.stdout.readline()
            assert line, shown + process.stderr.read()
            shown += line
        served.go.set()
        shown += cli.finish(process).stdout
    assert f"· docker {served.name}:1 ·" in shown
    assert tool_results(model)[0].startswith("BusyBox")
    assert images_on(cli.events("show", cli.latest()["id"])) == [
        f"{served.name}@{served.digest}",
        None,
    ]
    assert ((workspace / "made").exists(), engine.containers()) == (True, [])


def test_a_failed_pull_reports_the_registrys_error_and_a_resume_works(engine, cli):
    model = cli.script(sh("echo in"), FINISH, FINISH)
    with registry(engine, b"") as served:
        done = cli("run", "go", "--image", image := f"{served.name}:2", status=1)
    assert re.search(f"Cannot pull {image}: .*no such tag here", done.stdout + done.stderr)
    engine.docker("tag", engine.image("busybox"), image)
    cli("resume", cli.latest()["id"])
    assert tool_results(model)[0].startswith("in\n")


def test_docker_replaces_bubblewrap_and_the_doctor_checks_it(engine, cli, tmp_path):
    engine.docker("tag", engine.image("debian"), "python:3.13")
    (tmp_path / "bin").mkdir()
    for program in ("nats-server", "git"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    cli.script("ready")
    said = cli("doctor", PATH=str(tmp_path / "bin")).stdout
    assert re.search(r"ok +sandbox docker \S+, running python:3.13, with bash 5", said)


def test_an_ordinary_user_is_not_root_inside_and_owns_the_files(engine, cli, workspace, home):
    """Handrail keeps one capability, so that it can read root's interpreter and test folders."""
    user, reading = 54321, "+dac_read_search"
    home.mkdir()
    for path in (home, workspace):
        os.chown(path, user, user)
    os.chown(engine.folder / "socket", 0, user)
    cli.command = [
        *("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"),
        *(f"--inh-caps={reading}", f"--ambient-caps={reading}", *cli.command),
    ]
    model = cli.script(
        sh("id -u; touch ~/mine /tmp/mine a; git init -q && git add a && git commit -qm a"),
        call("file_editor", command="create", path="b", file_text=""),
        sh("touch /usr/x || grep CapEff /proc/self/status"),
        FINISH,
    )
    for folder in workspace.parents:  # The `access` system call ignores that capability.
        if folder.parent.is_relative_to(tempfile.gettempdir()):
            folder.chmod(folder.stat().st_mode | 0o001)
    cli("run", "go", "--image", engine.image("debian"), "--confirm", "never")
    assert tool_results(model)[0] == f"{user}\n[exit code 0]"
    assert re.search(r"Permission denied\nCapEff:\t0{16}", tool_results(model)[2])
    assert {path.stat().st_uid for path in workspace.rglob("*")} == {user}


def test_the_sdk_can_choose_only_an_image_that_the_server_allows(engine, cli, workspace):
    with ScriptedModel([sh("busybox | head -1"), FINISH]) as model:
        server = cli.serve("up", "--port", 0, HANDRAIL_ALLOW_IMAGES="busy*", HANDRAIL_API_KEY="k")
        agent = Agent(model=model.name, base_url=model.url)
        gateway = {"url": server.url, "api_key": "k", "upload": True}
        with (
            pytest.raises(HandrailError, match=r"does not run debian\. Choose from busy\*"),
            Conversation(agent, workspace, image="debian", **gateway),
        ):
            pass
        with Conversation(
            agent, workspace, image=engine.image("busybox"), **gateway
        ) as conversation:
            conversation.send_message("go")
            conversation.run()
    assert tool_results(model)[0].startswith("BusyBox")


def test_an_mcp_server_runs_inside_the_image_and_a_missing_program_is_reported(
    engine, cli, workspace
):
    shutil.copy(ROOT / "tests/mcp/odd_server.py", workspace)
    servers = {"odd": {"command": "python3", "args": ["odd_server.py"]}, "js": {"command": "npx"}}
    (workspace / ".mcp.json").write_text(json.dumps(servers))
    model = cli.script(call("odd__die"), call("odd__sh", text="uname -n"), FINISH)
    done = cli("run", "go", "--image", engine.image("python"), "--confirm", "never")
    assert ("out of cheese" in tool_results(model)[0], tool_results(model)[1][:8]) == (
        True,
        "sandbox\n",
    )
    assert "npx is not in the sandbox" in done.stdout
