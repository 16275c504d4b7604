"""Runs one task through `handrail run`, with its own data folder and workspace."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

from tests.real.model import NAME, WINDOW
from tests.support.processes import kill, processes_under

STEPS = 8
SECONDS = 1800

_CONFIG = """\
[profiles.small]
model = "openai/{name}"
base_url = "{url}"
tool_calls = "text"
context_window = {window}
max_output_tokens = 300
temperature = 0
"""


@dataclass(frozen=True)
class Outcome:
    passed: bool
    status: int | None
    """The exit status, or None if the run timed out."""
    steps: int
    said: str


def attempt(task, url, folder):
    """Run the task, leaving its workspace and events.jsonl in `folder`."""
    home, workspace, log = folder / "data", folder / "project", folder / "events.jsonl"
    task.lay_out(workspace)
    home.mkdir(mode=0o700)
    (home / "config.toml").write_text(_CONFIG.format(name=NAME, url=url, window=WINDOW))
    with log.open("w") as events, (folder / "stderr").open("w") as errors:
        status = _run(task, home, workspace, stdout=events, stderr=errors)
    kill(processes_under(home) + processes_under(workspace))
    replies = [
        event["payload"]
        for event in map(json.loads, log.read_text().splitlines())
        if event["actor"] == "agent" and event["kind"] in ("action", "message")
    ]
    said = _final_answer(replies[-1]) if status == 0 else ""
    why = (folder / "stderr").read_text().strip().rpartition("\n")[2]
    return Outcome(task.is_done(workspace, said), status, len(replies), why if status else said)


def _run(task, home, workspace, **streams):
    own = {
        name: value
        for name, value in os.environ.items()
        if not (name.startswith(("HANDRAIL_", "OTEL_")) or name.endswith("_API_KEY"))
    }
    command = [sys.executable, "-P", "-m", "handrail", "run", task.words, "--model", "small"]
    command += ["--max-steps", str(STEPS), "--confirm", "never", "--json"]
    how = {"cwd": workspace, "env": own | {"HANDRAIL_HOME": str(home)}, "stdin": subprocess.DEVNULL}
    try:
        return subprocess.run(command, timeout=SECONDS, **how, **streams).returncode
    except subprocess.TimeoutExpired:
        return None


def _final_answer(reply):
    calls = [call for call in reply.get("calls", []) if call["tool"] == "finish"]
    return calls[-1]["arguments"]["message"] if calls else reply["text"]
