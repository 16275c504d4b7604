"""Fixes a real bug with a scripted model, in every way that Handrail can be started."""

import json
import re
import signal
from urllib.request import Request, urlopen

import pytest

from tests.support import marshmallow
from tests.support.processes import processes_under
from tests.support.services import STEP_SERVICES
from tests.support.waiting import wait_until


@pytest.mark.parametrize("driver", ["direct", "litellm"])
def test_run_fixes_the_bug_in_bubblewrap(cli, workspace, tmp_path, driver):
    marshmallow.unpack(workspace)
    assert marshmallow.answer(workspace) == "344"
    cli.script(*marshmallow.SCRIPT, api_key="made-up-key")
    env = {"HANDRAIL_MODEL_API_KEY": "made-up-key", "PYTHONPROFILEIMPORTTIME": "1"}
    done = cli("run", marshmallow.TASK, HANDRAIL_MODEL_DRIVER=driver, **env)
    assert marshmallow.answer(workspace) == "345"
    assert re.search(r"· bwrap ·.*\b\d{3,} passed.*Finished · 6 steps", done.stdout, re.DOTALL)
    assert bool(re.search(r"\| +litellm$", done.stderr, re.MULTILINE)) == (driver == "litellm")
    assert processes_under(tmp_path) == []
    stored = [path for path in (tmp_path / "data").rglob("*") if path.is_file()]
    assert not any(b"made-up-key" in path.read_bytes() for path in stored)


def ask(url, path, body=None):
    headers = {"Authorization": "Bearer key", "Content-Type": "application/json"}
    data = body and json.dumps(body).encode()
    with urlopen(Request(f"{url}/api/v1/{path}", data, headers), timeout=60) as response:
        return json.load(response)


def test_five_processes_give_the_same_result_as_up(cli, workspace, tmp_path):
    cli.script(*marshmallow.SCRIPT)
    cli.env |= {"HANDRAIL_API_KEY": "key", "HANDRAIL_WORKSPACE_ROOT": str(workspace)}

    def fix_with(name, *commands):
        (folder := workspace / name).mkdir()
        marshmallow.unpack(folder)
        servers = [cli.serve(*command, "--port", 0) for command in commands]
        url, body = servers[-1].url, {"task": marshmallow.TASK, "workspace": str(folder)}
        path = f"conversations/{ask(url, 'conversations', body)['id']}"
        wait_until(lambda: ask(url, path)["status"] != "running")
        listed, events = (
            ask(url, "conversations")["conversations"][0],
            ask(url, f"{path}/events")["events"],
        )
        for server in servers:
            server.send_signal(signal.SIGTERM)
            cli.finish(server)
        observed = [
            (e["payload"]["outcome"], e["payload"]["exit_code"], e["payload"]["diff"])
            for e in events
            if e["kind"] == "observation"
        ]
        kinds = sorted((event["actor"], event["kind"], event["void"]) for event in events)
        return marshmallow.answer(folder), listed["status"], listed["result"], observed, kinds

    together = fix_with("one", ["up"])
    assert processes_under(tmp_path) == []
    assert together[:2] == ("345", "finished")
    assert fix_with("five", *(["serve", service] for service in STEP_SERVICES)) == together
