"""Tests of saving files through the editor portal, and of its effect on running jobs."""

import os
import sys
from contextlib import suppress

import pytest

from handrail._backends import uploads
from handrail._settings import load
from handrail_core.changes import diffs
from handrail_core.conversations import ConversationStore
from handrail_runtime.worker.storage import background_checkpointer, host_storage
from handrail_schemas.events.payloads import ConversationDeletedPayload
from tests.gateway.test_portals import PortalClient
from tests.support.bus import append_event, wait_for_state, wait_until_idle
from tests.support.folders import write
from tests.support.gateway import request_api
from tests.support.processes import running
from tests.support.services import FINISH, run_services, scripted_conversation, sh, tool_results
from tests.support.waiting import eventually

# This server stands in for VS Code. The console's tests drive the real editor.
EDITOR = """
import http.server, pathlib, sys

def option(name):
    return sys.argv[sys.argv.index(name) + 1]

class Saver(http.server.BaseHTTPRequestHandler):
    def do_PUT(self):
        name, _, text = self.path[1:].partition("?")
        pathlib.Path(option("--default-folder"), name).write_text(text)
        self.send_response(204)
        self.end_headers()

http.server.HTTPServer(("127.0.0.1", int(option("--port"))), Saver).serve_forever()
"""


@pytest.fixture
def save(http, gateway, tmp_path, monkeypatch):
    write(tmp_path, {"editor/bin/openvscode-server": f"#!{sys.executable}\n{EDITOR}"})
    (tmp_path / "editor/bin/openvscode-server").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/editor/bin:{os.environ['PATH']}")

    async def save(id, texts):
        route = f"conversations/{id}/portals"
        status, answer = await request_api(http, "POST", route, json={"to": "editor"})
        assert status == 201, answer
        visitor = await PortalClient(http, gateway, answer["url"]).enter()
        origin = {"Origin": str(visitor.url.origin())}
        for name, text in texts.items():
            async with visitor.request("PUT", f"/{name}?{text}", origin) as response:
                assert response.status == 204, await response.text()

    return save


@pytest.fixture
async def upload(log, workspace):
    write(workspace, {"a": "old", ".gitignore": "local.ini"})
    return (await uploads.upload(load(), log.blobs, str(workspace), {})).digest


async def test_a_save_gets_a_checkpoint(log, workspace, upload, save):
    script = [sh("true"), FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, upload=upload) as (id, _),
    ):
        await wait_until_idle(log, id)
        await save(id, {"a": "saved"})
        await wait_for_state(
            log, id, lambda state: state.files.checkpoint and state.files.checkpoint.files
        )
        assert b"+saved" in (await diffs.own_diff(load(), ConversationStore(log), id)).text


async def test_a_fork_includes_a_very_recent_save(log, workspace, upload, save, monkeypatch):
    monkeypatch.setattr(background_checkpointer, "POLL_SECONDS", 3600)
    script = [sh("true"), "Waiting.", sh("cat a new"), FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, upload=upload) as (id, model),
    ):
        await wait_until_idle(log, id)
        await save(id, {"a": "saved-", "new": "too"})
        fork = await ConversationStore(log).fork(id, None, {})
        await append_event(log, fork, "user.message", text="go")
        await wait_for_state(log, fork, lambda state: state.status == "finished")
    assert tool_results(model)[-1].startswith("saved-too")


async def test_a_saved_file_survives_cleanup_even_if_it_is_not_stored_on_the_bus(
    log, workspace, home, upload, save, monkeypatch
):
    monkeypatch.setattr(background_checkpointer, "POLL_SECONDS", 3600)
    monkeypatch.setattr(host_storage, "SWEEP_SECONDS", 0.05)
    monkeypatch.setattr(host_storage, "TRACK_SECONDS", 0)

    def is_swept():
        for store in home.glob("runtime/copies/*/store"):
            with suppress(FileNotFoundError):
                os.utime(store, (0, 0))
        return not list(home.glob("runtime/copies/*"))

    script = [sh("true"), "Waiting.", sh("cat a local.ini; wc -c < .env"), FINISH]
    settings = {"upload": upload, "confirm": "never"}
    key = "PAY_KEY=sk-made-up-4f9a7c2e1b8d6053"
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, **settings) as (id, model),
    ):
        await wait_until_idle(log, id)
        await save(id, {"a": "saved-", "local.ini": "ignored-", ".env": key})
        await eventually(is_swept)
        await append_event(log, id, "user.message", text="go")
        assert (await wait_until_idle(log, id)).failure is None
        assert tool_results(model)[-1].startswith(f"saved-ignored-{len(key)}\n")
        assert "lacks" not in tool_results(model)[-1]

        await wait_until_idle(log, id)
        assert list(home.glob("runtime/local-copies/*"))
        await ConversationStore(log).delete(id, ConversationDeletedPayload(by="me"))
        await eventually(lambda: not list(home.glob("runtime/local-copies/*")))


async def test_opening_the_editor_after_git_init_does_not_stop_the_agents_jobs(
    log, workspace, save
):
    script = [sh("git init -q; sleep 605 &"), FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, confirm="never") as (id, _),
    ):
        await wait_until_idle(log, id)
        await save(id, {"a": "saved"})
        assert running(workspace, "sleep", "605")
