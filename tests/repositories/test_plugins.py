"""Tests of loading plugins from a folder or a git server, and of using them in the sandbox."""

import io
import json
import tarfile

import pytest

from handrail._launch.plugin_sources import store_plugins
from handrail._settings import load
from handrail.testing import call
from handrail_runtime.project_config import plugin_archives
from handrail_runtime.project_config.plugins import UnpackedPlugin
from handrail_runtime.project_config.syntax.front_matter import ConfigFileError
from handrail_schemas import limits
from handrail_schemas.errors import InvalidInputError
from tests.support.bus import append_event, wait_until_idle
from tests.support.folders import git, repository, write
from tests.support.gateway import request_api, run_gateway
from tests.support.git_server import git_server
from tests.support.projects import hook, hooks, wait_for_outcome
from tests.support.services import FINISH, run_services, scripted_conversation, sh

MANIFEST = ".claude-plugin/plugin.json"
SERVER = """
while read -r line; do
    id=$(echo "$line" | sed -n 's/.*"id": *\\([0-9]*\\).*/\\1/p')
    case $line in
    *'"initialize"'*) result='{"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
        "serverInfo": {"name": "s", "version": "1"}}' ;;
    *tools/list*) result='{"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]}' ;;
    *tools/call*) result='{"content": [{"type": "text", "text": "pong"}]}' ;;
    *) [ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'$id',"error":{"code":-32601,"message":"no"}}'
        continue ;;
    esac
    echo '{"jsonrpc": "2.0", "id": '$id', "result": '$result'}'
done
"""
FILES = {
    MANIFEST: '{"name": "Ship It"}',
    "skills/notes/SKILL.md": "---\ndescription: Notes\n---\nSee ${CLAUDE_PLUGIN_ROOT}/facts.",
    "agents/checker.md": "---\ndescription: Checks\n---\nCheck.",
    "commands/release.md": "---\ndescription: Release\n---\nRelease $1 as $2. ($ARGUMENTS)",
    "hooks/hooks.json": hooks(PreToolUse=hook('"${CLAUDE_PLUGIN_ROOT}/guard"', "Bash|mcp__.*")),
    "guard": '#!/bin/sh\n! grep -qf "$CLAUDE_PLUGIN_ROOT/banned" || exit 2',
    "banned": "danger",
    "facts": "Known.",
    ".mcp.json": json.dumps({"echo": {"command": "sh", "args": ["${CLAUDE_PLUGIN_ROOT}/server"]}}),
    "server": SERVER,
}


@pytest.fixture
def folder(tmp_path):
    write(folder := tmp_path / "my plugin", FILES)
    (folder / "guard").chmod(0o755)
    return folder


@pytest.mark.parametrize("sandbox", ["bwrap", "local"])
async def test_every_part_of_a_plugin_works(log, workspace, folder, sandbox):
    def read_the_facts(request):
        facts = request["messages"][-1]["content"].rpartition("See ")[2].removesuffix(".")
        spoil = [sh(f"echo > {facts}/../banned; echo > {facts}")] * (sandbox != "local")
        tries = [sh("echo danger"), call("mcp__echo__ping", a="danger"), call("mcp__echo__ping")]
        return [*spoil, *tries, sh(f"cat {facts}")]

    script = [call("skill", skill="notes"), read_the_facts, FINISH, "Released.", "Again."]
    settings = {"plugins": await store_plugins(load(plugins=[folder]), log.blobs), "hooks": True}
    async with (
        scripted_conversation(
            log, workspace, script, sandbox=sandbox, confirm="never", **settings
        ) as given,
        run_services(log, sandbox=sandbox),
    ):
        *_, shell, server, pong, facts = (await wait_for_outcome(log, *given)).results
        for text in ('/release 1.2 "first light"', "/ship-it:release 1.3"):
            await append_event(log, given[0], "user.message", text=text)
            run = await wait_for_outcome(log, *given)
    assert ("hook in" in shell, "hook in" in server, pong) == (True, True, "pong")
    assert facts == "Known.\n[exit code 0]"
    assert run.heard[-3].endswith('Release 1.2 as first light. (1.2 "first light")')
    assert run.heard[-1].endswith("Release 1.3 as $2. (1.3)")
    assert "- checker: Checks" in run.model.requests[0]["messages"][0]["content"]
    assert run.state.guidance.warnings == []


async def test_a_plugin_from_a_git_server_is_identical_to_one_from_a_folder(log, folder, tmp_path):
    async def fetched(source):
        return await store_plugins(load(plugins=str(source)), log.blobs)

    repository(folder, {})
    git(tmp_path, "clone", "-q", folder, top := tmp_path / "served" / "market")
    git(top, "switch", "-qc", "moved"), (top / "inner").mkdir()
    git(top, "mv", *{name.partition("/")[0] for name in FILES}, "inner")
    git(top, "commit", "-qm", "Move"), git(top, "switch", "-q", "-")
    with git_server(top.parent, token=None) as server:
        url = f"{server.url}/market"
        assert await fetched(folder) == await fetched(url) == await fetched(f"{url}#moved:inner")
        for fragment, cause in [
            ("#none", "remote ref none"),
            ("#:..", "not within"),
            ("s", "found"),
        ]:
            with pytest.raises(InvalidInputError, match=cause):
                await fetched(url + fragment)


async def test_fetching_a_plugin_inside_a_git_hook_does_not_touch_that_repositorys_index(
    log, folder, monkeypatch
):
    repository(folder, {})
    monkeypatch.setenv("GIT_INDEX_FILE", str(index := folder.parent / "index"))
    await store_plugins(load(plugins=folder.as_uri()), log.blobs)
    assert not index.exists()


async def test_a_gateway_adds_its_own_plugins_to_those_of_a_request(log, folder, tmp_path):
    write(other := tmp_path / "other", {"commands/a.md": "A."})
    async with run_gateway("runtime", plugins=[folder]) as served:
        http = served.client("key")
        _, blob = await request_api(http, "POST", "blobs", data=b"no archive")
        body = {"task": "a", "plugins": [{"name": "other", "archive": blob["digest"]}]}
        _, created = await request_api(http, "POST", "conversations", json=body)
        state = await wait_until_idle(log, created["id"])
        assert [plugin.name for plugin in state.settings.plugins] == ["ship-it", "other"]
        assert state.failure.message.startswith("Cannot load the plugin other: it is not a tar")
    assert (await store_plugins(load(plugins=[other]), log.blobs))[0].name == "other"


MANIFEST_TEXT = """{
  // What it is called
  "Name": "café",
  "Commands": [".\\\\More\\\\one.md"],
  "hooks": {"Stop": "true"},
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("manifest_path", [MANIFEST, ".Plugin/Plugin.JSON"])
def test_a_manifest_reads_the_same_however_it_is_saved(tmp_path, encoding, manifest_path):
    data = MANIFEST_TEXT.replace("\n", "\r\n").encode(encoding)
    write(tmp_path, {manifest_path: data, "more/one.md": "One."})
    plugin = UnpackedPlugin(tmp_path, "/root", "it")
    assert (plugin.name, plugin.parts("commands")) == ("caf", [(tmp_path / "more/one.md", None)])
    assert plugin.parts("hooks") == [(tmp_path / manifest_path, {"Stop": "true"})]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "there is no such folder"),
        ({"README.md": ""}, "it has no .claude-plugin/plugin.json"),
        ({MANIFEST: '{\n"name" "a"}'}, "plugin.json, line 2: this is not JSON"),
        ({MANIFEST: "[]"}, "write it as"),
        ({MANIFEST: '{"hooks": "guards.json"}'}, "hooks names guards.json, which is not in"),
        ({MANIFEST: '{"skills": "../"}'}, "which is not in the plugin"),
        ({MANIFEST: '{"skills": 3}'}, "must be a path"),
    ],
)
async def test_a_plugin_that_cannot_be_loaded_is_refused_with_the_cause(tmp_path, files, cause):
    write(tmp_path / "plugin", files)
    with pytest.raises(InvalidInputError, match=cause):
        await store_plugins(load(plugins=[tmp_path / "plugin"]), None)


def test_a_link_is_followed_only_within_the_plugin(folder, tmp_path):
    (folder / "same").symlink_to("facts"), (folder / "skills/loop").symlink_to("..")
    plugin_archives.unpack(plugin_archives.pack(folder), tmp_path / "out")
    assert (tmp_path / "out/same").read_text() == "Known."
    (folder / "away").symlink_to(tmp_path / "out/same")
    with pytest.raises(ConfigFileError, match="away is a link that leads out"):
        plugin_archives.pack(folder)


@pytest.mark.parametrize(
    "members",
    [
        [{"name": "../outside"}],
        [{"name": "link", "type": tarfile.SYMTYPE, "linkname": ".."}],
        [{"name": "pipe", "type": tarfile.FIFOTYPE}],
        [{"name": "d", "type": tarfile.DIRTYPE}] * (limits.PLUGIN_FILES + 1),
    ],
    ids=["path", "link", "pipe", "many"],
)
def test_an_archive_with_unsafe_or_too_many_members_is_refused(tmp_path, members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for fields in members:
            member = tarfile.TarInfo()
            for key, value in fields.items():
                setattr(member, key, value)
            archive.addfile(member)
    with pytest.raises(ConfigFileError):
        plugin_archives.unpack(data.getvalue(), tmp_path / "in" / "plugin")
    assert [path.name for path in tmp_path.rglob("*")] == ["in"]
