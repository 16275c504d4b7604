"""Tests of the commands verify, export, import and delete."""

import asyncio
import json
import subprocess

import pexpect

from handrail_schemas.formats.json_values import digest
from tests.support.bus import append_event
from tests.support.services import FINISH, sh
from tests.support.waiting import wait_until


def test_archive_commands_work_on_an_embedded_stack(cli, workspace, tmp_path):
    cli.script(sh("echo 1 > a"), FINISH, sh("cat a"), FINISH)
    cli("run", "Go.")
    id, there = cli.latest()["id"], {"HANDRAIL_HOME": str(tmp_path / "there")}
    assert "as they were signed" in cli("verify", id[:6]).stdout
    cli("export", id)
    assert "Anybody can sign" in cli("verify", f"{id}.handrail.zip").stdout
    exporting = cli.start("export", id, "-")
    importing = cli.start("import", "-", "--json", stdin=exporting.stdout, **there)
    copy = json.loads(cli.finish(importing).stdout)["id"]
    assert "Add --yes" in cli("delete", id, status=1).stderr
    asking = cli.terminal("delete", id)
    asking.expect("for good")
    asking.sendline("y")
    asking.expect("Removed the events of 1 conversation")
    asking.expect(pexpect.EOF)
    assert "was deleted by" in cli("show", id, status=1).stderr
    assert (cli.events("list"), (workspace / "a").exists()) == ([], True)
    cli("send", copy, "Again.", **there)
    assert "Finished" in cli("resume", copy, **there).stdout
    assert "not an export" in cli("import", "a", status=1).stderr


def test_archive_commands_work_through_a_gateway(cli, tmp_path):
    cli.script(sh("echo 1 > a"), FINISH)
    url = cli.serve("up", "--port", 0, HANDRAIL_API_KEY="key").url
    cli.env |= {
        "HANDRAIL_URL": url,
        "HANDRAIL_API_KEY": "key",
        "HANDRAIL_HOME": str(tmp_path / "c"),
    }
    with (kept := tmp_path / "heads.jsonl").open("w") as file:
        heads_process = subprocess.Popen([*cli.command, "heads"], stdout=file, env=cli.env)
    try:
        wait_until(lambda: cli("run", "Go.") and cli("cost") and kept.read_text().endswith("\n"))
    finally:
        heads_process.terminate()
        heads_process.wait()
    id = json.loads(kept.read_text().splitlines()[-1])["conversation"]
    assert "kept head" in cli("verify", id, "--heads", kept).stdout
    cli("export", id, export := tmp_path / "it.zip")
    cli("verify", export, "--heads", kept)
    assert "next pruned" in cli("delete", id, "--yes").stdout
    assert "(key HANDRAIL_API_KEY)" in cli("show", id, status=1).stderr
    copy = cli.events("import", export)[0]["id"]
    assert "echo 1 > a" in cli("replay", copy).stdout
    export.write_bytes(export.read_bytes()[:-9])
    assert "cut short" in cli("import", export, status=1).stderr
    own = {"HANDRAIL_URL": "", "HANDRAIL_HOME": str(tmp_path / "data")}
    wait_until(lambda: "no conversation" in cli("show", id[:8], status=1, **own).stderr)


async def test_an_export_says_when_the_bus_has_lost_a_blob(cli, log):
    await append_event(log, "c", "user.created", workspace="/w", upload=digest(b"lost"))
    said = await asyncio.to_thread(cli, "export", "c", status=1)
    assert "lost 1 blob" in said.stderr
