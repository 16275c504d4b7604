"""Tests of the commands after the log is truncated or the database is deleted while in use."""

import json
import urllib.request

from tests.support.corruption import truncate_log
from tests.support.services import FINISH, sh


def test_resume_refuses_until_the_loss_is_accepted(cli, home, workspace):
    cli.script(sh("echo ran >> count"), FINISH, FINISH)
    id = cli("run", "go").stdout[:16]
    [block] = home.glob("nats/jetstream/*/streams/HANDRAIL/msgs/*.blk")
    data = block.read_bytes()
    truncate_log(home, len(data) - data.index(b".runtime.started"))

    assert f"handrail resume {id} --accept-loss" in cli("resume", id, status=1).stderr
    assert "events are lost" in cli("verify", id, status=1).stderr
    assert "Finished" in cli("resume", id, "--accept-loss").stdout
    assert (workspace / "count").read_text() == "ran\n"


def test_up_lists_again_after_its_database_is_deleted(cli, home):
    def call(body=None):
        headers = {"Authorization": "Bearer key", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{up.url}/api/v1/conversations", body, headers)
        with urllib.request.urlopen(request, timeout=20) as response:
            return json.load(response)

    cli.script(FINISH)
    up = cli.serve("up", "--port", 0, HANDRAIL_API_KEY="key")
    id = call(b"{}")["id"]
    assert [each["id"] for each in call()["conversations"]] == [id]
    (home / "handrail.db").unlink()
    assert "is rebuilt" in cli("rebuild").stdout
    assert [each["id"] for each in call()["conversations"]] == [id]
