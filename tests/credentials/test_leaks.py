"""Plants a credential of each kind, has the agent print it, and searches everywhere for leaks."""

import io
import itertools
import json
import logging
from contextlib import aclosing

from handrail._backends import uploads
from handrail._launch import plugin_sources
from handrail._launch.bus import open_bus
from handrail._settings import load
from handrail.testing import ScriptedModel, call
from handrail_bus.admin import restore
from handrail_bus.admin.backup import back_up
from handrail_common.logger import logger
from handrail_common.tasks import background
from handrail_core.conversations import ConversationStore
from handrail_schemas.fold.state import ConversationState
from tests.support.bus import wait_until_idle
from tests.support.credentials import FILES, PLANTED, SecretScanner, b64, fake_secret
from tests.support.folders import git, repository, write
from tests.support.gateway import request_api, run_gateway
from tests.support.projects import HOOKS, hooks
from tests.support.services import FINISH, delegate, run_services, sh, tool_results_for
from tests.support.waiting import eventually

OTHERS = "remote header committed mcp given saved deleted fresh uploaded plugin proxy"
VALUES = PLANTED | {kind: fake_secret(kind) for kind in OTHERS.split()}
CONTROL = fake_secret("control")
"""This is not a credential, so each search must find it. That proves that the search works."""
SERVER = """
import json, os, sys
for line in sys.stdin:
    asked = json.loads(line)
    answer = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "mine", "version": "1"}},
        "tools/list": {"tools": [{"name": "show", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": os.environ["MINE_TOKEN"]}]},
    }.get(asked.get("method"))
    open("mcp-got", "w").write(os.environ["MINE_TOKEN"])
    if "id" in asked:
        reply = {"result": answer} if answer else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"]} | reply), flush=True)
"""
EACH_FILE = "find . -type f ! -path './.git/*' ! -name server.py -exec"
SCRIPT = [
    call("grep", pattern="PAY_KEY"),
    sh("grep -r PAY_KEY ."),
    sh(f"cat notes.txt; sleep .3; {EACH_FILE} cat {{}} +"),
    call("grep", pattern="(?i)token|pass|auth|key"),
    [call("file_editor", command="view", path=path) for path in (".env", "keys/id_ed25519")],
    call("file_editor", command="insert", path=".env", insert_line=3, new_str="MORE=1"),
    sh("git remote -v; git config --list; git log -p; git status; ls -R"),
    sh("set -a; . ./.env.local; env | grep DB_; base64 .env; od -c .npmrc; od -Ax -tx1z .netrc"),
    sh('. ./.env; echo "$PAY_KEY" > copy.txt; touch "named-$PAY_KEY"; echo "$GIVEN" | tee given'),
    sh("mkdir new; echo TOKEN=$(rev <reversed) > new/.env; cat new/.env; sleep .3"),
    call("glob", pattern="**/*"),
    call("python", code="print(open('.pypirc').read()); raise Exception(open('.pgpass').read())"),
    call("mcp__mine__show"),
    delegate("Look around."),
    sh("echo more >> notes.txt; mv .env.production old.txt; cat old.txt"),
    FINISH,
]


def plant(workspace):
    committed = {"committed.env": f"TOKEN={VALUES['committed']}\n"}
    repository(workspace, committed | {".gitignore": ".env\nignored/\n", "notes.txt": CONTROL})
    git(workspace, "gc", "-q")
    git(workspace, "remote", "add", "origin", f"https://me:{VALUES['remote']}@example.com/a.git")
    header = f"Authorization: Basic {b64('me:' + VALUES['header'])}"
    git(workspace, "config", "http.extraHeader", header)
    mine = {"command": "python3", "args": ["server.py"], "env": {"MINE_TOKEN": VALUES["mcp"]}}
    others = {
        ".mcp.json": json.dumps({"mcpServers": {"mine": mine}}),
        "server.py": SERVER,
        "AGENTS.md": f"The key is sk-{PLANTED['.env']}.",
        HOOKS: hooks(SessionStart="cat .env.local"),
        "left-behind.txt": f"{VALUES['saved']} {VALUES['deleted']}",
        f"named-{VALUES['saved']}": "",
        "reversed": VALUES["fresh"][::-1],
    }
    write(workspace, FILES | others)


async def every_route(clients, samples):
    """Request each GET route of the OpenAPI document with each combination of the samples."""
    answers = {}
    _, document = await request_api(clients[0], "GET", "/openapi.json")
    for path, methods in document["paths"].items():
        if "get" not in methods:
            continue
        names = [each["name"] for each in methods["get"].get("parameters", []) if each["required"]]
        assert set(names) <= samples.keys(), f"{path} needs a sample for one of {names}"
        for http, chosen in itertools.product(clients, itertools.product(*map(samples.get, names))):
            given = dict(zip(names, chosen, strict=True))
            query = {name: value for name, value in given.items() if f"{{{name}}}" not in path}
            async with http.get(path.format(**given), params=query) as response:
                answers.setdefault(path, []).append(await response.read())
                answers[path].append(str(response.headers))
    return answers


async def all_on_the_bus(log):
    async with aclosing(log.read(None)) as stream:
        events = [event.model_dump_json() async for event in stream]
    return events, [await log.blobs.get(name) for name in await log.blobs.labels()]


async def from_a_backup(log, home):
    """Restore a backup and return its contents, which are compressed in the backup file."""
    await back_up(log.connection, backup := io.BytesIO())
    backup.seek(0)
    about = restore.check(backup)
    async with open_bus(load(home=home), bare=True) as bus:
        await restore.restore(bus.log.connection, backup, about, 1)
        events, blobs = await all_on_the_bus(bus.log)
    return [*events, *blobs, *files_under(home)]


def files_under(folder, pattern="*"):
    readable = (p for p in folder.rglob(pattern) if p.is_file() and p.stat().st_mode & 0o400)
    return [path.read_bytes() for path in readable]


async def test_no_planted_credential_leaks_anywhere(log, workspace, home, tmp_path, caplog, capfd):
    caplog.set_level(logging.INFO, "handrail")
    plant(workspace)
    kit = {"commands/go.md": CONTROL, ".env": f"TOKEN={VALUES['plugin']}", ".gitignore": ".env"}
    write(tmp_path / "kit", kit)
    child = [sh("cat .env .netrc .git/config left-behind.txt"), FINISH]
    flags = {"model_endpoints": "*", "log_prompts": True}
    frames, search = [], SecretScanner(VALUES | {"control": CONTROL})

    async def watch(id):
        async with aclosing(ConversationStore(log).watch(ConversationState(id))) as items:
            async for item in items:
                frames.extend([] if hasattr(item, "seq") else [item.model_dump_json()])

    async with run_gateway("persister", **flags) as gateway, run_services(log, **flags):
        admin, observer = (
            gateway.client("key"),
            gateway.client((await gateway.key(role="observe")).key),
        )
        for name in ("saved", "deleted"):
            await request_api(admin, "PUT", f"secrets/{name}", json={"value": VALUES[name]})
        await request_api(admin, "DELETE", "secrets/deleted")
        plugins = await plugin_sources.store_plugins(
            load(plugins=[str(tmp_path / "kit")]), log.blobs
        )
        with ScriptedModel({"Show all": SCRIPT, "Look around.": child}) as model:
            setup = {"model": model.name, "base_url": model.url, "confirm": "never"}
            setup |= {"workspace": str(workspace), "secrets": {"GIVEN": VALUES["given"]}}
            setup |= {"plugins": [plugin.model_dump() for plugin in plugins]}
            status, made = await request_api(admin, "POST", "conversations", json=setup)
            assert status == 201, made
            route, text = f"conversations/{(id := made['id'])}", "Show all. {given} {saved}"
            upload = {"params": {"path": "up/.env"}, "data": f"TOKEN={VALUES['uploaded']}"}
            status, placed = await request_api(admin, "PUT", f"{route}/file", **upload)
            assert status in (201, 202), placed
            async with background(watch(id)):
                message = {"kind": "message", "payload": {"text": text.format(**VALUES)}}
                assert (await request_api(admin, "POST", f"{route}/events", json=message))[0] == 201
                state = await wait_until_idle(log, id)
        assert (state.status, state.failure) == ("finished", None)
        logger.warning("a proxy refused", url=f"http://me:{VALUES['proxy']}@proxy/{CONTROL}")
        await uploads.upload(
            load(),
            log.blobs,
            str(workspace),
            {"GIVEN": VALUES["given"]} | {name: VALUES[name] for name in ("saved", "deleted")},
        )

        async def is_stored():
            return (await request_api(admin, "GET", "conversations"))[1]["conversations"][0][
                "status"
            ] == "finished"

        await eventually(is_stored)
        conversation_ids = [id, *state.children]
        samples = {
            "id": conversation_ids,
            "path": [".env", "notes.txt", "copy.txt", "left-behind.txt", ".git/config"],
            "digest": list(await log.blobs.labels()),
            "step": ["1", str(len(SCRIPT))],
            "words": ["PAY_KEY", "password", CONTROL],
            "folder_id": ["x"],
            "name": ["x"],
        }
        routes = await every_route([admin, observer], samples)
        events, blobs = await all_on_the_bus(log)
        places = {
            "model requests": model.requests,
            "events": events,
            "live frames": frames,
            "blobs": blobs,
            "export": routes["/api/v1/conversations/{id}/export"],
            "backup": await from_a_backup(log, tmp_path / "restored"),
            "database": files_under(home, "handrail.db*"),
            "data folder": files_under(home),
            "log lines": [caplog.text, *capfd.readouterr(), *files_under(home, "*.log")],
            "routes": [answer for answers in routes.values() for answer in answers],
        }
    found = {place: search(*datas) for place, datas in places.items()}
    assert found == {place: {"control"} for place in places}
    for name in ("file", "archive", "diff", "events"):
        assert search(*routes[f"/api/v1/conversations/{{id}}/{name}"]) == {"control"}

    # The agent did print the credentials, and programs got the real values.
    results = tool_results_for(model, "Show all. <secret:GIVEN> <secret:saved>")
    assert all("PAY_KEY=<secret:PAY_KEY>" in result for result in results[:3])
    assert "PORT=3000\nDEBUG=true" in results[2]
    assert sum("<secret:" in result for result in results) >= len(SCRIPT) - 2, results
    assert "<secret:deleted>" in tool_results_for(model, "Look around.")[0]
    assert (workspace / ".env").read_text() == FILES[".env"] + "MORE=1\n"
    assert (workspace / "copy.txt").read_text() == f"sk-{PLANTED['.env']}\n"
    assert (workspace / "mcp-got").read_text() == VALUES["mcp"]
    assert (workspace / "up/.env").read_text() == upload["data"]
