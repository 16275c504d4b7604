"""Tests of the file routes, with a real gateway and real runtimes."""

import asyncio
import io
import os
import shutil
import tarfile
import threading
from contextlib import asynccontextmanager, suppress

import pytest

from handrail_bus.admin.api_keys import ApiKeyStore
from handrail_core.conversations import ConversationStore
from handrail_core.files import file_upload, runtime_queries
from handrail_runtime.worker.files import answers, download_buffer, query_server
from handrail_runtime.worker.files.views import LiveWorkspaceFileReader
from handrail_runtime.worker.storage.workspace_sync import WorkspaceCheckpointSynchronizer
from handrail_schemas.api.keys import CreateApiKeyRequest
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.events.payloads import ConversationCreatedPayload
from handrail_schemas.limits import MIB, PAGE_SIZE
from handrail_schemas.rpc.files import WorkspaceFilesQuery
from tests.support.bus import read_events, wait_until_idle
from tests.support.folders import contents, git, repository, write
from tests.support.gateway import bearer, request_api
from tests.support.projects import HOOKS, hooks
from tests.support.services import (
    BLOCKING_COMMAND,
    FINISH,
    payloads,
    run_services,
    scripted_conversation,
    sh,
    tool_results,
)
from tests.support.waiting import eventually

SECRET = "made-up-value-of-a-token"
POLICY = "[[deny]]\npath = '*.pem'\n[[deny]]\npath = 'released'\naccess = 'write'\n"


class FilesClient:
    def __init__(self, http, id, headers=None):
        self.id, self._http, self._headers = id, http, headers

    async def get(self, route, path="", **more):
        url, query = f"conversations/{self.id}/{route}", {"path": path, **more}
        async with self._http.get(url, params=query, headers=self._headers) as response:
            self.headers, is_json = response.headers, response.content_type == "application/json"
            return response.status, await (response.json() if is_json else response.read())

    async def put(self, path, data):
        url = f"conversations/{self.id}/file"
        return await request_api(
            self._http, "PUT", url, params={"path": path}, data=io.BytesIO(data)
        )

    async def names(self, path="", **more):
        return {e.pop("name"): e for e in (await self.get("files", path, **more))[1]["entries"]}

    async def changes(self, path="", **more):
        status, found = await self.get("changes", path, **more)
        assert status == 200, found
        return {change["path"]: change["status"] for change in found["changes"]}

    async def unpacked(self, path=""):
        with tarfile.open(fileobj=io.BytesIO((await self.get("archive", path))[1])) as tar:
            return {m.name: tar.extractfile(m).read() if m.isfile() else m.linkname for m in tar}

    async def observing(self, log):
        key = await ApiKeyStore(log.connection).create(
            "default", CreateApiKeyRequest(name="n", role="observe")
        )
        return FilesClient(self._http, self.id, bearer(key.key))


@pytest.fixture
async def files(log, http, workspace):
    """The file routes of a conversation that has no task yet."""
    async with run_services(log, "runtime"):
        yield FilesClient(
            http,
            await ConversationStore(log).create(
                ConversationCreatedPayload(workspace=str(workspace))
            ),
        )


@asynccontextmanager
async def finished_conversation(log, http, workspace, *commands, **settings):
    script = [*map(sh, commands), FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, confirm="never", **settings) as made,
    ):
        assert (await wait_until_idle(log, made[0])).status == "finished"
        yield FilesClient(http, made[0])


async def test_files_can_be_listed_read_and_archived(files, workspace, tmp_path):
    large, odd = os.urandom(3 * MIB), 'sub/a "b"\r\né.html'
    write(workspace, {"large": large, odd: "<script>", "sub/run": "", os.fsdecode(b"\xff"): ""})
    (workspace / "sub/run").chmod(0o755)
    (workspace / "sub/up").symlink_to("../large")
    (workspace / "empty").mkdir()
    listed = await files.names()
    assert list(listed)[:3] == ["empty", "large", "sub"]
    assert listed["large"] == {"kind": "file", "size": 3 * MIB, "target": None, "withheld": None}
    assert (await files.names("./sub/"))["up"]["target"] == "../large"
    assert await files.get("file", f"{workspace}/large") == (200, large)
    assert files.headers["Handrail-Source"] == "live"

    assert await files.get("file", odd) == (200, b"<script>")
    assert files.headers["Content-Type"] == "application/octet-stream"
    assert files.headers["Content-Disposition"].endswith("''a%20%22b%22%0D%0A%C3%A9.html")
    assert files.headers["X-Content-Type-Options"] == "nosniff"

    with tarfile.open(fileobj=io.BytesIO((await files.get("archive"))[1])) as tar:
        tar.extractall(tmp_path / "out", filter="data")
    assert contents(tmp_path / "out/workspace") == contents(workspace)
    assert set(await files.unpacked("sub")) == {"sub", odd, "sub/run"}

    write(workspace, {f"many/{n:04}": "" for n in range(PAGE_SIZE + 1)})
    assert (await files.get("files", "many"))[1]["more"]
    assert list(await files.names("many", after="0998")) == ["0999", "1000"]


async def test_no_path_escapes_the_workspace(files, workspace, tmp_path):
    write(tmp_path, {"outside/private": "private"})
    (workspace / "folder").symlink_to(tmp_path / "outside")
    (workspace / "file").symlink_to("../outside/private")
    (workspace / "here").symlink_to(".")
    (workspace / "sly").symlink_to("here/..")
    os.mkfifo(workspace / "pipe")
    out = ["../outside/private", f"{tmp_path}/outside/private", f"{workspace}/../outside/private"]
    for path in [*out, f"{workspace}2/a", "folder/private", "a\0", "a" * 5000]:
        assert (await files.get("file", path))[0] == 422, path
        assert (await files.put(path, b"mine"))[0] in (409, 422), path
    for route, path in [("file", "file"), ("file", "pipe"), ("file", ""), ("files", "folder")]:
        assert (await files.get(route, path))[0] == 422, path
    assert (await files.get("file", "missing"))[0] == 404
    assert await files.unpacked() == {"workspace": "", "workspace/here": "."}
    assert (await files.put("file", b"mine"))[0] == 201
    assert contents(tmp_path / "outside") == {"private": (False, b"private")}


async def test_a_link_swapped_in_during_a_request_does_not_escape_the_workspace(
    files, workspace, tmp_path
):
    write(tmp_path, {"outside/a": "private"})
    write(workspace, {"real/a": "public"})
    (workspace / "link").symlink_to(tmp_path / "outside")
    stop, seen = threading.Event(), set()

    def swap():
        while not stop.is_set():
            for name in ("real", "link"):
                with suppress(OSError):
                    os.rename(workspace / name, workspace / "it")
                    os.rename(workspace / "it", workspace / name)

    async def saw_folder_and_link():
        status, body = await files.get("file", "it/a")
        seen.add(body if status == 200 else status)
        assert b"private" not in (await files.unpacked()).values()
        return {b"public", 422} <= seen

    swapping = asyncio.create_task(asyncio.to_thread(swap))
    try:
        await eventually(saw_folder_and_link)
    finally:
        stop.set()
        await swapping
    assert b"private" not in seen


@pytest.mark.parametrize("moment", ["children", "read"])
async def test_an_archive_skips_a_folder_that_becomes_a_link(
    files, workspace, tmp_path, monkeypatch, moment
):
    write(tmp_path, {"outside/a": "private"})
    write(workspace, {"it/a": "public", "stays": "kept"})
    look = getattr(LiveWorkspaceFileReader, moment)

    def swap_first(view, path):
        if path.startswith("it"):
            (workspace / "it").rename(tmp_path / "gone")
            (workspace / "it").symlink_to(tmp_path / "outside")
        return look(view, path)

    monkeypatch.setattr(LiveWorkspaceFileReader, moment, swap_first)
    found = await files.unpacked()
    assert found == {"workspace": "", "workspace/it": "", "workspace/stays": b"kept"}


async def test_forbidden_paths_are_withheld_and_secrets_are_masked(log, files, workspace):
    tracked = {".handrail/policy.toml": POLICY, "key.pem": "private", "was": f"{SECRET}\n"}
    repository(workspace, tracked | {"released/1.sql": "1", "real": "private"})
    git(workspace, "config", "core.hooksPath", "hooks")
    git(workspace, "mv", "key.pem", "other.pem")
    (workspace / "alias.pem").symlink_to("real")
    split = "x" * (MIB - 9) + SECRET
    write(workspace, {"was": "gone\n", "holds": split, SECRET: "", "real": "private too"})
    await ConversationStore(log).set_secret(files.id, "TOKEN", SECRET)

    for path in ("other.pem", "real", "REAL", ".git/config", ".GIT/config", SECRET):
        status, problem = await files.get("file", path)
        assert (status, SECRET in str(problem)) == (403, False), path
    listed = await files.names()
    assert (listed["other.pem"]["withheld"], listed["other.pem"]["size"]) == ("fenced off", None)
    assert (await files.get("file", "holds"))[1].endswith(b"x<secret:TOKEN>")
    assert files.headers["Handrail-Masked"] == "true"
    assert await files.get("file", "released/1.sql") == (200, b"1")
    assert "Handrail-Masked" not in files.headers

    assert "was" in (await files.get("changes", since="HEAD"))[1]["left_out"]
    git(workspace, "gc", "-q")  # The secret must also be found in a pack file.
    patch, changes = [(await files.get(route, since="HEAD"))[1] for route in ("diff", "changes")]
    assert (patch, changes["changes"]) == (b"", [])
    assert changes["left_out"]["was"] == "its earlier content is not recorded"
    assert changes["left_out"]["holds"] == "holds the secret TOKEN"
    everything = str([listed, patch, changes, await files.unpacked()])
    assert [word for word in (SECRET, "private", "hooksPath") if word in everything] == []

    before = contents(workspace)
    fenced = ["new.pem", "real", "released/2.sql", ".handrail/policy.toml", "hooks/pre-commit"]
    for path in [*fenced, ".git/hooks/pre-commit", "sub/.git"]:
        status, problem = await files.put(path, b"")
        assert (status, "withheld" in problem["detail"]) == (409, True), path
    assert contents(workspace) == before


async def test_changes_since_the_start_and_since_head(log, http, workspace, tmp_path):
    lines = "".join(f"{n}\n" for n in range(20))
    repository(workspace, {"a": "1\n", "b": lines, "c": "c\n", "*": "", ".gitignore": "*.log"})
    git(workspace, "gc", "-q")
    write(workspace, {"mine": "from before\n"})
    shutil.copytree(workspace, tmp_path / "before")
    work = "echo 2 >> a; git commit -qam Two; mkdir d; mv b d; rm c; printf '\\0' | tee bin x.log"
    async with finished_conversation(log, http, workspace, work) as files:
        found = {each.pop("path"): each for each in (await files.get("changes"))[1]["changes"]}
        assert {path: list(change.values()) for path, change in found.items()} == {
            "a": ["modified", None, 1, 0],
            "bin": ["added", None, None, None],
            "c": ["deleted", None, 0, 1],
            "d/b": ["renamed", "b", 0, 0],
        }
        uncommitted = {"bin": "added", "c": "deleted", "d/b": "renamed", "mine": "added"}
        assert await files.changes(since="HEAD") == uncommitted
        assert await (await files.observing(log)).changes(since="HEAD") == uncommitted
        assert (list(await files.changes(after="c")), await files.changes("*")) == (["d/b"], {})

        write(workspace, {"a": "1\n2\n3\n"})
        (tmp_path / "patch").write_bytes((await files.get("diff", "a"))[1])
        assert files.headers["Content-Type"] == "text/plain; charset=utf-8"
    git(tmp_path / "before", "apply", tmp_path / "patch")
    assert (tmp_path / "before/a").read_text() == "1\n2\n3\n"


async def test_a_diff_ignores_a_repositorys_configured_commands_and_alternates(
    files, workspace, tmp_path
):
    assert (await files.get("changes", since="HEAD"))[0] == 409
    git(workspace, "init", "-q")
    write(workspace, {"a": "1\n"})
    assert (await files.changes(), await files.changes(since="HEAD")) == ({}, {"a": "added"})

    repository(workspace, {".gitattributes": "* filter=x diff=x\n"})
    settings = "core.fsmonitor core.pager diff.external diff.x.textconv filter.x.clean"
    for name in settings.split():
        git(workspace, "config", name, f"touch '{tmp_path}/ran'; true")
    write(workspace, {"a": "2\n"})
    assert (await files.get("diff", since="HEAD"))[1].endswith(b"-1\n+2\n")
    assert not (tmp_path / "ran").exists()
    git(workspace, "diff")
    assert (tmp_path / "ran").exists()

    repository(other := tmp_path / "other", {"a": "private\n"})
    borrowed = {"objects/info/alternates": f"{other}/.git/objects"}
    write(workspace / ".git", borrowed | {"HEAD": git(other, "rev-parse", "HEAD")})
    assert git(workspace, "cat-file", "-p", "HEAD:a") == "private\n"
    assert (await files.get("diff", since="HEAD"))[0] == 409


async def test_a_submodule_is_reported_but_not_compared(files, workspace):
    repository(workspace / "inner", {"a": "1"})
    repository(workspace, {"b": "1"})
    _, found = await files.get("changes", since="HEAD")
    assert (found["changes"], found["left_out"]) == ([], {"inner": "a submodule"})


async def test_an_observer_sees_only_the_latest_checkpoint(log, http, workspace):
    write(workspace, {".gitignore": ".env", ".env": "private"})
    async with finished_conversation(
        log, http, workspace, "mkdir d e; echo 1 > d/a; ln -s a d/b"
    ) as files:
        write(workspace, {"d/a": "later"})
        observer = await files.observing(log)
        assert await observer.get("file", "d/a") == (200, b"1\n")
        assert observer.headers["Handrail-Source"] == "checkpoint"
        assert (await observer.names())[".env"]["withheld"] == "ignored"
        assert [(await each.get("file", ".env"))[0] for each in (observer, files)] == [404, 200]
        assert await observer.unpacked("d") == {"d": "", "d/a": b"1\n", "d/b": "a"}
        assert await observer.names("e") == {}


async def test_an_upload_waits_for_the_running_action_and_the_model_is_told(log, http, workspace):
    write(workspace, {"run": ""})
    (workspace / "run").chmod(0o755)
    script = [sh(BLOCKING_COMMAND), sh("./run"), FINISH]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, model):
        files = FilesClient(http, id)
        await eventually((workspace / "begun").exists)
        assert "begun" in await files.names()
        status, event = await files.put("run", b"echo uploaded")
        assert (status, (workspace / "run").read_text()) == (202, "")
        (workspace / "go").touch()
        await wait_until_idle(log, id)
        assert tool_results(model)[1].startswith("uploaded\n")
        assert 'The user uploaded "run"' in str(model.requests[-1]["messages"])
        assert (await files.put("run/a", b""))[0] == 409
        assert (await files.put("a/", b""))[0] == 422
        assert (await files.put("large", bytes(16 * MIB + 1)))[0] == 413
    assert await log.blobs.get(*event["artifact_refs"]) == b"echo uploaded"
    assert ["run"] in [each["files"] for each in payloads(await read_events(log, id), "checkpoint")]


async def test_an_upload_cannot_replace_a_guard_hooks_files(log, http, workspace):
    guard = {HOOKS: hooks(Stop="sh .openhands/hooks/guard"), ".openhands/hooks/guard": "true"}
    write(workspace, guard)
    async with finished_conversation(log, http, workspace, hooks=True) as files:
        for path in (*guard, ".openhands/hooks/rules"):
            assert (await files.put(path, b""))[0] == 409, path
        assert (await files.put(".openhands/notes", b""))[0] == 201


async def test_a_workspace_outlives_its_runtime(log, http, host, tmp_path, monkeypatch):
    def written():
        return list(tmp_path.glob("a/runtime/copies/*/files/second"))

    large, save = os.urandom(2 * MIB), WorkspaceCheckpointSynchronizer.save
    files = FilesClient(http, (await request_api(http, "POST", "conversations", json={}))[1]["id"])
    assert (await files.get("files"))[0] == (await files.put("a", b""))[0] == 503
    async with host("a"):
        assert (await files.put("in/large", large))[0] == 201
        async with host("b"):
            for _ in range(5):
                assert await files.changes() == {"in/large": "added"}
                assert files.headers["Handrail-Source"] == "live"
        monkeypatch.setattr(
            WorkspaceCheckpointSynchronizer,
            "save",
            lambda *a: asyncio.Future() if written() else save(*a),
        )
        monkeypatch.setattr(file_upload, "UPLOAD_SECONDS", 0)
        assert (await files.put("second", b"2"))[0] == 202
        await eventually(written)
    monkeypatch.setattr(
        WorkspaceCheckpointSynchronizer, "save", save
    )  # The host is lost between the write and the checkpoint.
    shutil.rmtree(tmp_path / "a")
    async with host("b"):
        await wait_until_idle(log, files.id)
        assert await files.get("file", "in/large") == (200, large)
        assert await files.get("file", "second") == (200, b"2")
    async with host("a"):
        assert await files.changes() == {"in/large": "added", "second": "added"}
        assert files.headers["Handrail-Source"] == "checkpoint"


async def test_requests_over_a_limit_are_refused(log, files, workspace, monkeypatch):
    write(workspace, {"a": bytes(MIB), "b": bytes(MIB), "c": bytes(MIB + 1)})
    monkeypatch.setattr(download_buffer, "DOWNLOAD_BYTES", MIB)
    for route, path in [("file", "c"), ("archive", "")]:
        status, problem = await files.get(route, path)
        assert (status, "smaller part" in problem["detail"]) == (422, True)
    monkeypatch.setattr(answers, "DOWNLOAD_PATHS", 2)
    assert (await files.get("files"))[0] == 422

    monkeypatch.setattr(query_server, "DOWNLOADS", 1)
    monkeypatch.setattr(query_server, "ABANDONED_SECONDS", 3600)
    query = WorkspaceFilesQuery(conversation=files.id, wants="file", path="a", live=True)
    left = await runtime_queries.query_files(log, None, query)
    assert (await files.get("file", "b"))[0] == 503
    monkeypatch.setattr(query_server, "ABANDONED_SECONDS", 0)
    assert await files.get("file", "b") == (200, bytes(MIB))
    with pytest.raises(ServiceUnavailableError, match="Ask again"):
        [piece async for piece in runtime_queries.stream_answer(log, left)]


@pytest.mark.parametrize("same_host", [False, True])
async def test_changed_files_that_hold_a_secret_are_listed_as_withheld(
    log, http, workspace, same_host
):
    key = "sk-made-up-4f9a7c2e1b8d6053"
    held = dict.fromkeys(("edited", "deleted", "same", "cleaned"), f"{key}\n")
    repository(workspace, held | {".env": f"PAY_KEY={key}\n", "plain": "1\n"})
    work = "echo 2 >> edited; rm deleted; cat same >> plain; cp same new; echo 1 > cleaned"
    async with finished_conversation(log, http, workspace, work) as files:
        if same_host:
            write(workspace, {"notes": "mine"})
        wanted = dict.fromkeys(("edited", "plain", "cleaned"), "modified")
        wanted |= {"new": "added", "deleted": "deleted"}
        for asker in (files, await files.observing(log)):
            found = (await asker.get("changes"))[1]
            assert {each["path"]: each["status"] for each in found["withheld"]} == wanted
            assert {each["reason"] for each in found["withheld"]} == {"holds the secret PAY_KEY"}
            assert key not in str(found)
        found = (await files.get("changes", since="HEAD"))[1]
        named = {each["path"] for each in found["withheld"] + found["changes"]} - {"notes"}
        assert named | (found["left_out"].keys() & {"deleted", "cleaned"}) == wanted.keys()
