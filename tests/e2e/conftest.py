import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack

import pexpect
import pytest

from handrail.testing import ScriptedModel
from tests.support.processes import kill, processes_under
from tests.support.waiting import WAIT_SECONDS

HANDRAIL = [sys.executable, "-P", "-m", "handrail"]


def pytest_itemcollected(item):
    item.add_marker("e2e")


class Cli:
    """Runs the `handrail` command in the workspace, as a user does."""

    def __init__(self, workspace, exits):
        self.command = HANDRAIL
        self.env = dict(os.environ)
        self.process_options = {"cwd": workspace}
        self._exits = exits

    def script(self, *steps, **options):
        """Start a scripted model that follows these steps for any task, and return it."""
        return self.scripts({"": steps}, **options)

    def scripts(self, by_task, **options):
        """Start a scripted model with one script per task, and return it."""
        model = self._exits.enter_context(ScriptedModel(by_task, **options))
        self.env |= {"HANDRAIL_MODEL": model.name, "HANDRAIL_BASE_URL": model.url}
        return model

    def start(self, *arguments, stdin=subprocess.DEVNULL, **env):
        """Start a command without waiting for it. It is killed when the test ends."""
        process = subprocess.Popen(
            [*self.command, *map(str, arguments)],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=self.env | env,
            **self.process_options,
        )
        self._exits.enter_context(process)
        self._exits.callback(process.kill)
        return process

    def __call__(self, *arguments, status=0, input="", **env):
        """Run a command, and check its exit status and that it printed no traceback."""
        process = self.start(*arguments, stdin=subprocess.PIPE, **env)
        return self.finish(process, status, input)

    def finish(self, process, status=0, input=None):
        """Wait for a started command, with the same checks as a direct call."""
        out, err = process.communicate(input, timeout=2 * WAIT_SECONDS)
        assert (process.returncode, "Traceback" in err) == (status, False), out + err
        return subprocess.CompletedProcess(process.args, status, out, err)

    def events(self, *arguments, **options):
        """Run a command with `--json`, and return its parsed lines."""
        return [
            json.loads(line) for line in self(*arguments, "--json", **options).stdout.splitlines()
        ]

    def latest(self):
        """Return the first entry of `handrail list`."""
        return self.events("list")[0]

    def serve(self, *arguments, **env):
        """Start a server and wait until it is ready. If it has a gateway, `url` is set on it."""
        process = self.start(*arguments, **env)
        ready = process.stdout.readline()
        assert "is ready" in ready, process.stderr.read()
        if "gateway" in ready:
            process.url = re.search(r"http://\S+", process.stdout.readline())[0]
        return process

    def terminal(self, *arguments):
        """Start a command on a pseudo-terminal, and return the pexpect child."""
        env = self.env | {"TERM": "xterm-256color", "PROMPT_TOOLKIT_NO_CPR": "1"}
        child = pexpect.spawn(
            self.command[0],
            [*self.command[1:], *arguments],
            env=env,
            encoding="utf-8",
            timeout=WAIT_SECONDS,
            dimensions=(40, 200),
            **self.process_options,
        )
        self._exits.callback(child.close)
        return child


@pytest.fixture
def cli(workspace, tmp_path):
    """The `handrail` command. All processes under the test's folder are killed afterwards."""
    with ExitStack() as exits:
        yield Cli(workspace, exits)
    kill(processes_under(tmp_path))
