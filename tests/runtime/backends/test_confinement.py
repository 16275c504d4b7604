"""Tests of what a sandbox hides and protects, using files and a server that they set up."""

import os
import socket
import sys

import pytest

from handrail_runtime.protocol import SandboxOperationError
from handrail_runtime.supervisor.sandbox import Sandbox
from handrail_workspace.host_checks import InvalidWorkspaceError, check_workspace
from handrail_workspace.safe_open import open_folder
from tests.support.sandboxes import ALL_SANDBOXES, CONFINED, on_sandboxes


@pytest.fixture
def user_home(tmp_path, monkeypatch):
    folder = tmp_path / "user"
    for path in ("notes.txt", ".cargo/credentials.toml", ".cargo/bin/tool", "bin/mine"):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text("#!/bin/sh\necho private\n")
        (folder / path).chmod(0o755)
    (folder / ".gitconfig").write_text('[user]\nname = A \\"B\\"\n[alias]\nst = status\n')
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PATH", f"{folder}/bin:{folder}:/usr/bin:/bin:{os.environ['PATH']}")
    return folder


async def test_the_home_folder_is_hidden_but_its_toolchains_run(open_sandbox, user_home):
    sandbox = await open_sandbox()
    assert (await sandbox.sh("mine; ~/.cargo/bin/tool")).output == "private\nprivate\n"
    for path in ("notes.txt", ".cargo/credentials.toml", ".gitconfig"):
        assert (await sandbox.sh(f"test -e ~/{path}")).exit_code == 1
    assert (await sandbox.sh("echo x >> ~/bin/mine")).exit_code == 1


@on_sandboxes(*CONFINED)
async def test_every_tool_runs_inside_the_sandbox(kind, open_sandbox, user_home, workspace):
    (workspace / "link").symlink_to(user_home / "notes.txt")
    sandbox = await open_sandbox(kind)
    for path in ("link", str(user_home / "notes.txt"), "../user/notes.txt"):
        assert (await sandbox.edit("view", path)).outcome == "failed"
        assert "private" not in (await sandbox("grep", pattern="priv", path=path)).output
    assert (
        "notes.txt" not in (await sandbox("glob", pattern="notes.txt", path=str(user_home))).output
    )
    await sandbox.edit("create", "link", file_text="changed")
    assert "private" in (user_home / "notes.txt").read_text()


@on_sandboxes(*CONFINED)
async def test_only_writes_to_the_workspace_reach_the_host(kind, open_sandbox, workspace, tmp_path):
    sandbox = await open_sandbox(kind)
    await sandbox.sh(f"touch inside '{tmp_path}/outside'")
    assert (workspace / "inside").stat().st_uid == os.getuid()
    assert not (tmp_path / "outside").exists()
    for folder in ["/run/handrail", *["/", "/usr", "/etc"] * (kind == "bwrap")]:
        assert (await sandbox.sh(f"test -w {folder}")).exit_code == 1
    rights = await sandbox.sh("grep -E 'CapEff|CapPrm|NoNewPrivs' /proc/self/status | cut -f 2")
    assert list(map(int, rights.output.split())) == [0, 0, 1]


@on_sandboxes(*CONFINED)
async def test_the_data_folder_is_hidden_even_inside_the_workspace(kind, open_sandbox, workspace):
    data = workspace / "data"
    data.mkdir()
    (data / "key").write_text("secret")
    sandbox = await open_sandbox(kind, data=data)
    assert (await sandbox.sh("ls -A data")).output == ""


@on_sandboxes(*CONFINED)
async def test_there_is_no_network(kind, open_sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert (await (await open_sandbox(kind)).sh(connect)).exit_code == 1
        assert (await (await open_sandbox("local")).sh(connect)).exit_code == 0


@on_sandboxes(*ALL_SANDBOXES)
async def test_the_environment_is_clean(open_sandbox, monkeypatch, kind):
    for name in ("OPENAI_API_KEY", "HANDRAIL_MODEL_API_KEY", "HANDRAIL_NATS_URL", "ANYTHING"):
        monkeypatch.setenv(name, "made-up-secret")
    sandbox = await open_sandbox(kind)
    everything = "env; cat /proc/[0-9]*/environ" if kind != "local" else "env"
    assert "made-up-secret" not in (await sandbox.sh(everything)).output


async def test_a_virtual_environment_on_path_works(open_sandbox, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    assert (await (await open_sandbox()).sh("python -c 'import pytest, ssl'")).exit_code == 0


@on_sandboxes(*CONFINED)
async def test_killing_everything_inside_is_an_unknown_outcome(kind, open_sandbox):
    sandbox = await open_sandbox(kind)
    assert (await sandbox.sh("kill -9 -1; sleep 600")).outcome == "unknown"
    assert not sandbox.instance.alive


async def test_a_forbidden_namespace_gives_a_clear_error(make_launch_plan, home):
    failing = ["/bin/sh", "-c", "echo 'bwrap: setting up uid map: Permission denied' >&2"]
    broken = type(make_launch_plan())(**vars(make_launch_plan()) | {"launcher": failing})
    with pytest.raises(SandboxOperationError, match=r"uid map.*unprivileged user namespaces"):
        await Sandbox(broken, home / "box").started()


def test_unusable_or_unsafe_workspaces_are_refused_with_the_reason(
    workspace, home, user_home, tmp_path
):
    (workspace / "out").symlink_to(user_home / "bin")
    (workspace / "file").touch()
    (workspace / "frozen").mkdir(mode=0o555)
    (home / "keys").mkdir(parents=True)
    refusals = [
        ("relative", None, "absolute"),
        (workspace / "missing", None, "does not exist"),
        (workspace / "file", None, "not a folder"),
        (workspace / "frozen", None, "read-only"),
        (user_home, None, "whole home folder"),
        ("/", None, "whole home folder"),
        (home / "keys", None, "data folder"),
        (workspace, [], "HANDRAIL_WORKSPACE_ROOT"),
        (workspace / "out", [workspace], "HANDRAIL_WORKSPACE_ROOT"),
        (f"{workspace}/../user/bin", [workspace], "HANDRAIL_WORKSPACE_ROOT"),
    ]
    for path, roots, cause in refusals:
        with pytest.raises(InvalidWorkspaceError, match=cause):
            check_workspace(str(path), home, roots)
    assert check_workspace(str(workspace), home, [tmp_path]) == workspace


@on_sandboxes(*CONFINED)
async def test_a_workspace_that_is_swapped_for_a_link_is_neither_mounted_nor_read(
    kind, make_launch_plan, workspace, home, tmp_path
):
    (tmp_path / "theirs/inner").mkdir(parents=True)
    planned = make_launch_plan(kind)
    workspace.rmdir(), workspace.symlink_to(tmp_path / "theirs")
    with pytest.raises(SandboxOperationError, match="was replaced"):
        await Sandbox(planned, home / "runtime/sandboxes/test").started()
    with pytest.raises(OSError, match="A link has taken"), open_folder(workspace / "inner", ""):
        pass
