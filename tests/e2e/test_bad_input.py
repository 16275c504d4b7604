"""Bad input gives one line with the cause and the remedy, a non-zero exit, and no traceback."""

import re
import shlex
import shutil
import socket

import pytest

from tests.support.processes import processes_under
from tests.support.services import FINISH, sh


def complaint(done):
    [line] = done.stderr.splitlines()
    assert line.startswith("handrail: ")
    return line


@pytest.fixture
def closed_port():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield closed.getsockname()[1]


def test_bad_input_is_refused_before_anything_starts(cli, workspace, closed_port, tmp_path):
    assert re.search("No model.*HANDRAIL_MODEL", complaint(cli("run", "go", status=1)))
    cli.script(FINISH)
    (workspace / "frozen").mkdir(mode=0o555)
    (workspace / "file").touch()
    for arguments, env, expected in [
        (["run", "go", "--workspace", "missing"], {}, "does not exist. Create it"),
        (["run", "go", "--workspace", "frozen"], {}, "read-only. Make it writable"),
        (["run", "go", "--confirm", "maybe"], {}, "--confirm is not valid.*risky"),
        (["run", " "], {}, "empty"),
        (["run"], {}, "no task"),
        (["run", "go"], {"HANDRAIL_HOME": f"{workspace}/file/data"}, "data folder.*HANDRAIL_HOME"),
        (
            ["list"],
            {"HANDRAIL_NATS_URL": f"nats://u:hush@127.0.0.1:{closed_port}"},
            "at nats://127.*Check",
        ),
        (["list"], {"HANDRAIL_NATS_URL": "nats://[::"}, "HANDRAIL_NATS_URL"),
        (["show", "nothing"], {}, "no conversation nothing. See `handrail list`"),
    ]:
        assert re.search(expected, complaint(cli(*arguments, status=1, **env)))
    assert (cli.events("list"), processes_under(tmp_path)) == ([], [])


@pytest.mark.parametrize("driver", ["direct", "litellm"])
def test_a_run_with_a_wrong_key_resumes_with_the_right_one(cli, driver):
    cli.script(FINISH, api_key="right")
    cli.env["HANDRAIL_MODEL_DRIVER"] = driver
    line = complaint(cli("run", "go", status=1, HANDRAIL_MODEL_API_KEY="wrong"))
    id = re.search(r"refused the key.*HANDRAIL_MODEL_API_KEY.*handrail resume (\w+)$", line)[1]
    assert "Finished" in cli("resume", id, HANDRAIL_MODEL_API_KEY="right").stdout


def test_a_run_with_an_unreachable_endpoint_resumes_with_the_right_one(cli, closed_port):
    cli.script(FINISH)
    line = complaint(cli("run", "go", "--base-url", f"http://127.0.0.1:{closed_port}/v1", status=1))
    id = re.search(r"Cannot reach the model.*refused. Check the base URL.*resume (\w+)$", line)[1]
    assert "Finished" in cli("resume", id).stdout


def test_a_run_resumes_after_its_missing_workspace_is_recreated(cli, workspace):
    cli.script("Hello.", sh("touch made"), FINISH)
    (workspace / "project").mkdir()
    id = cli("run", "hi", "--workspace", "project").stdout.split()[0]
    (workspace / "project").rmdir()
    assert "does not exist" in complaint(cli("send", id, "go", status=1))
    (workspace / "project").mkdir()
    cli("resume", id)
    assert (workspace / "project/made").exists()


def test_a_port_in_use_is_reported(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = complaint(cli("up", "--port", taken.getsockname()[1], status=1))
    assert "is in use. Choose another with --port" in line


def test_without_bubblewrap_the_agent_does_not_run_unconfined(cli, workspace, tmp_path):
    cli.script(sh("echo > marker"), FINISH)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nats-server").symlink_to(shutil.which("nats-server"))
    assert "install bubblewrap" in complaint(cli("run", "go", status=1, PATH=str(tmp_path / "bin")))
    assert not (workspace / "marker").exists()


def test_a_run_that_fills_the_disk_resumes_after_space_is_freed(cli, workspace, tmp_path):
    """The data folder is on a small file system, in the test's own mount namespace."""
    (disk := tmp_path / "disk").mkdir()
    fill = f"echo x >> count; cat /dev/zero > {disk}/filler"
    cli.script(sh(fill), sh("until [ -e go ]; do echo wait; sleep .05; done"), FINISH)
    handrail = shlex.join(cli.command)
    steps = f"""
        {handrail} run go --sandbox local --confirm never > first; echo "status $?"
        {handrail} list; echo "status $?"
        rm {disk}/filler; touch go
        {handrail} resume $(head -c 16 first); echo "status $?"
    """
    small = ["--dev-bind", "/", "/", "--size", str(32 << 20), "--tmpfs", str(disk)]
    cli.command = [shutil.which("bwrap"), *small, "sh", "-c", steps]
    done = cli(HANDRAIL_HOME=str(disk / "data"))
    assert re.findall(r"status (\d+)", done.stdout) == ["1", "1", "0"], done
    during, before = done.stderr.splitlines()
    assert re.search("is full. Free some space.*handrail resume", during)
    assert "is full" in before
    assert (workspace / "count").read_text() == "x\n"
