"""Runs the examples in the README and the docs, with a scripted model behind them."""

import json
import sys

import pytest

from handrail._settings import load
from tests.support.bus import append_event, append_raw, read_events
from tests.support.docs import examples
from tests.support.services import FINISH, sh
from tests.support.waiting import wait_until


@pytest.mark.parametrize("code", [text for _, text in examples("python")], ids=lambda _: "")
def test_the_python_examples_run(cli, workspace, code):
    cli.script(sh("echo hello > greeting"), FINISH)
    cli.command = [sys.executable, "-c"]
    assert cli(code).stderr == ""
    assert (workspace / "greeting").exists()


def test_the_curl_examples_run(cli, workspace):
    cli.script(sh("touch made"), FINISH)
    cli.env["HANDRAIL_API_KEY"] = "key"
    url = cli.serve("up", "--port", 0).url
    cli.command = ["sh", "-c"]
    [(_, script)] = examples("sh gateway")
    assert json.loads(cli(script, GATEWAY=url).stdout)["id"]
    wait_until((workspace / "made").exists)
    [(_, script)] = examples("sh files")
    shown = cli(script, GATEWAY=url).stdout
    for part in ('"kind":"upload"', '"name":"in.csv"', "\n+a,b\n", "\ndata/in.csv\n"):
        assert part in shown
    cli.command = [sys.executable, "-c"]
    assert cli(examples("py openai")[0][1], GATEWAY=url).stdout == "Done.\n"


def test_the_toml_examples_are_valid(home):
    home.mkdir()
    [text] = [text for info, text in examples("toml") if not info]
    (home / "config.toml").write_text(text)
    assert load().confirm == "always"


def test_the_profile_examples_are_valid(home):
    home.mkdir()
    [(_, text)] = examples("toml profiles")
    (home / "config.toml").write_text(text)
    assert load().profiles[load().model].with_images in load().profiles


async def test_the_json_examples_are_valid(log):
    await append_event(log, "c", "user.created", workspace="/w")
    for subject, body in examples("json"):
        await append_raw(log, subject.replace("CONVERSATION", "c"), body.encode())
    assert [event.void for event in await read_events(log, "c")] == [None, None]
