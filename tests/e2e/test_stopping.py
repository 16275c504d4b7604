"""Runs that are stopped from outside: by Ctrl-C at a sub-agent's approval, or by a suspend."""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path

import pexpect
import psutil
import pytest

from handrail.testing import call
from tests.support.processes import processes_under
from tests.support.services import (
    BLOCKING_COMMAND,
    FINISH,
    delegate,
    sh,
    tool_results,
    tool_results_for,
)
from tests.support.waiting import wait_until

ODD_SERVER = Path(__file__).parents[1] / "mcp" / "odd_server.py"


@pytest.mark.parametrize(("key", "resumed"), [("c", "root"), ("c", "child"), ("d", "root")])
def test_exiting_at_a_sub_agents_approval_keeps_the_sub_agent(cli, workspace, key, resumed):
    risky = sh("touch made", security_risk="HIGH")
    model = cli.scripts({"task": [delegate("ann"), FINISH], "ann": [risky, FINISH]})
    terminal = cli.terminal("run", "task")
    terminal.expect("Allow it")
    terminal.sendcontrol(key)
    terminal.expect("An action still waits")
    terminal.expect(pexpect.EOF)
    root = cli.latest()
    [child] = cli.events("list", "--parent", root["id"])
    assert root["needs_approval"]

    terminal = cli.terminal("resume", root["id"] if resumed == "root" else child["id"])
    terminal.expect("Allow it")
    terminal.sendline("y")
    terminal.expect("Finished")
    terminal.expect(pexpect.EOF)
    assert (workspace / "made").exists()
    assert "(general) finished" in tool_results_for(model, "task")[0]


@pytest.mark.parametrize(
    ("gap", "budget", "timeout", "who"),
    [
        (16, 15, 12, "ann"),
        pytest.param(60, 40, 30, "task", marks=pytest.mark.slow),
    ],
)
def test_time_while_all_processes_are_frozen_counts_towards_no_budget_or_timeout(
    cli, workspace, tmp_path, gap, budget, timeout, who
):
    (workspace / "odd_server.py").write_text(ODD_SERVER.read_text())
    odd = {"command": sys.executable, "args": ["-S", "odd_server.py"], "timeout": timeout}
    (workspace / ".mcp.json").write_text(json.dumps({"mcpServers": {"odd": odd}}))
    others = ["mia"] if who == "ann" else []
    script = {
        "task": [delegate("ann", *others), FINISH],
        who: [sh(BLOCKING_COMMAND, timeout=timeout), FINISH],
    }
    script["mia"] = [
        call("mcp__odd__sh", text=BLOCKING_COMMAND.replace("begun", "mia") + "; echo ok"),
        FINISH,
    ]
    model = cli.scripts(script)
    run = cli.start("run", "task", "--max-seconds", budget, "--confirm", "never")
    wait_until(lambda: all((workspace / name).exists() for name in ("begun", *others)))
    everything = processes_under(tmp_path)
    for signal, pause in ((psutil.Process.suspend, gap), (psutil.Process.resume, 1)):
        for process in everything:
            with suppress(psutil.NoSuchProcess):
                signal(process)
        time.sleep(pause)  # The test is about elapsed time, so it has to sleep.
    (workspace / "go").touch()
    cli.finish(run)
    assert "Killed" not in tool_results_for(model, who)[0]
    assert "ran out of time" not in tool_results(model)[0]
    assert 0 < cli.latest()["seconds"] < budget
    assert [tool_results_for(model, name)[0].split()[0] for name in others] == ["ok"] * len(others)
