"""Installs Handrail outside the checkout, and runs it as a new user who is not root."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import urlopen

import pytest

from handrail_gateway import console_routes
from tests.support import ROOT, marshmallow
from tests.support.docs import examples
from tests.support.processes import kill, processes_under
from tests.support.providers import FakeAnthropicMessages

NOBODY = 65534
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


def run(*command, cwd=None):
    subprocess.run(list(map(str, command)), check=True, cwd=cwd)


@pytest.fixture
def place():
    """A temporary folder that other users can enter, unlike pytest's own."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
        kill(processes_under(folder))


def snapshot(folder):
    """Make a repository of the current working tree, including uncommitted changes."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "Snapshot"]):
        run("git", *command, cwd=folder)
    return folder


def become_a_new_user(cli, place, workspace):
    home = place / "home"
    cli.env = {"HOME": str(home), "PATH": SYSTEM_PATH, "LANG": "C.UTF-8"}
    cli.env |= {
        name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")
    }
    cli.process_options = {"cwd": workspace}
    if os.getuid() == 0:
        run("chown", "-R", f"{NOBODY}:{NOBODY}", home)
        cli.process_options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}


class Anthropic(FakeAnthropicMessages):
    """A fake Anthropic API that also records the key of each request."""

    def __init__(self, script):
        super().__init__(script)
        self.keys = set()

    def answer(self, path, headers, body):
        self.keys.add(headers["x-api-key"])
        return super().answer(path, headers, body)


def run_the_readmes_command(cli):
    """Run the README's command as written, with a made-up key and a provider on loopback."""
    block = next(text for _, text in examples("sh") if "handrail run" in text)
    assert block in (ROOT / "README.md").read_text()
    (export, *assignments), (_, *arguments) = map(shlex.split, block.splitlines())
    env = dict(each.replace("...", "made-up-key").split("=") for each in assignments)
    provider, model = env["HANDRAIL_MODEL"].split("/")
    assert (export, provider, arguments[0]) == ("export", "anthropic", "run")
    with Anthropic(marshmallow.SCRIPT) as wire:
        output = cli(*arguments, **env, ANTHROPIC_BASE_URL=wire.url).stdout
    assert (wire.refusals, wire.keys) == ([], {"made-up-key"})
    assert [request["model"] for request in wire.requests] == [model] * len(marshmallow.SCRIPT)
    assert "Finished" in output


@pytest.mark.timeout(900)
@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_pip_installation_runs_the_demo_and_fixes_a_real_bug(cli, place, source):
    repository = snapshot(place / "repository")
    if source == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", place, cwd=repository)
        target = next(place.glob("*.whl"))
    else:
        target = f"git+file://{repository}"
    # Root's own Python may lie where no other user can reach it.
    python = shutil.which("python3", path=SYSTEM_PATH) if os.getuid() == 0 else sys.executable
    run(python, "-m", "venv", "--without-pip", place / "env")
    pinned = (ROOT / "requirements.txt").read_text().splitlines()
    (place / "pins").write_text("\n".join(line.rstrip(" \\") for line in pinned if "==" in line))
    pip = [sys.executable, "-m", "pip", "--python", place / "env/bin/python", "-qq"]
    run(*pip, "install", "--no-compile", "-c", place / "pins", target)
    shutil.rmtree(repository)

    (workspace := place / "home" / "project").mkdir(parents=True)  # the README's ~/project
    marshmallow.unpack(workspace)
    become_a_new_user(cli, place, workspace)
    cli.command = [str(place / "env/bin/handrail")]
    demo = cli("demo", TMPDIR=str(place / "home")).stdout
    assert "scripted" in demo
    assert "Finished" in demo
    assert marshmallow.answer(workspace) == "344"
    if source == "wheel":
        run_the_readmes_command(cli)
    else:
        cli.script(*marshmallow.SCRIPT)
        cli("run", marshmallow.TASK)
    assert marshmallow.answer(workspace) == "345"
    assert (workspace / marshmallow.FIELDS).stat().st_uid == (os.getuid() or NOBODY)
    assert cli.latest()["status"] == "finished"
    server = cli.serve("up", "--port", 0)
    with urlopen(f"{server.url}/console.js") as script:
        assert script.read() == (console_routes.FOLDER / "console.js").read_bytes()
    server.terminate()
    cli.finish(server)
    assert processes_under(place) == []


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_demo_runs_from_a_fresh_clone(cli, place):
    cli.command = [str(snapshot(place / "clone") / "scripts/handrail")]
    cli.env["TMPDIR"] = str(place)
    process = cli.start("demo")
    assert "Finished" in process.communicate(timeout=800)[0]
    assert process.returncode == 0
