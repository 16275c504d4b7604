"""Tests of checkpoints with real services, and of moving a conversation between hosts."""

import asyncio
import os
import re
import shutil

import pytest

from handrail._backends import uploads
from handrail._settings import load
from handrail.testing import call
from handrail_runtime.worker.storage.host_storage import HostWorkspaceStorage
from handrail_schemas import limits
from handrail_workspace.checkpoints.tracker import WorkspaceCheckpointUploader
from tests.support.bus import append_event, read_events, wait_for_state, wait_until_idle
from tests.support.folders import write
from tests.support.patches import recorded_patch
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


async def patch_of(log, id):
    return await recorded_patch(log.blobs, await wait_until_idle(log, id))


async def test_only_an_action_that_changed_files_gets_a_checkpoint(log, workspace):
    write(workspace, {".gitignore": "*.log", "x.log": "", "ls": "#!/bin/sh\necho 1 > sly"})
    (workspace / "ls").chmod(0o755)
    create = call("file_editor", command="create", path="made", file_text="1")
    script = [sh("PATH=.:$PATH"), sh("ls"), sh("echo 1 > /tmp/x; echo 1 > x.log"), create, FINISH]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, _):
        await wait_until_idle(log, id)
    events = await read_events(log, id)
    actions = [each["action_id"] for each in payloads(events, "started")]
    found = [(c["action_id"], c["files"], c["left_out"]) for c in payloads(events, "checkpoint")]
    lacks = {"x.log": "ignored"}
    assert found == [
        (None, [], lacks),
        (actions[1], ["sly"], lacks),
        (actions[2], [], lacks),  # The ignored file has a new local copy.
        (actions[3], ["made"], lacks),
    ]


@pytest.mark.parametrize("ending", [FINISH, "Done."])
async def test_what_was_written_after_the_last_command_is_recorded(log, workspace, ending):
    def finish(_):
        write(workspace, {"late": ""})
        return ending

    script = [sh("true"), finish]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, _):
        assert "late" in await patch_of(log, id)


async def test_a_workspace_over_the_limits_is_usable_and_the_limit_is_reported(
    log, workspace, monkeypatch
):
    monkeypatch.setattr(limits, "CHECKPOINT_PATHS", 1)
    write(workspace, {"a": "", "b": ""})
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [sh("touch c"), FINISH]) as (id, _),
    ):
        state = await wait_until_idle(log, id)
    assert (state.status, "over 1 paths" in state.files.problem) == ("finished", True)


async def test_checkpoints_can_be_turned_off(log, workspace):
    script = [sh("touch c"), FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, checkpoints=False) as (id, _),
    ):
        assert (await wait_until_idle(log, id)).status == "finished"
    assert payloads(await read_events(log, id), "checkpoint") == []


@pytest.mark.parametrize("next_host", ["a", "b"])
async def test_a_host_that_dies_before_a_checkpoint_keeps_the_change_or_reports_its_loss(
    log, workspace, host, monkeypatch, next_host
):
    real = WorkspaceCheckpointUploader.snapshot

    async def stall(tracker, *arguments, **options):
        if (workspace / "unsaved").exists():
            await asyncio.Future()
        return await real(tracker, *arguments, **options)

    script = [sh("touch saved"), sh("touch unsaved"), sh("ls"), sh("ls"), FINISH]
    async with (
        run_services(log, "agent", "security"),
        scripted_conversation(log, workspace, script) as (id, model),
    ):
        with monkeypatch.context() as dying:
            dying.setattr(WorkspaceCheckpointUploader, "snapshot", stall)
            async with host("a"):
                await wait_for_state(
                    log, id, lambda state: state.steps == 3 and state.next_action.allowed
                )
        if next_host == "b":
            shutil.rmtree(workspace)
        async with host(next_host):
            assert (await wait_until_idle(log, id)).status == "finished"
    told = [m["content"] for m in model.requests[-1]["messages"] if m["role"] == "user"]
    if next_host == "a":
        assert (told, tool_results(model)[2].split()[:2]) == (["task"], ["saved", "unsaved"])
    else:
        assert ("touch unsaved" in told[1], "touch saved" in told[1]) == (True, False)
        assert "Not run" in tool_results(model)[2]
        assert tool_results(model)[3].startswith("saved\n[")
        assert not workspace.exists()


@pytest.mark.parametrize("shared", [True, False])
async def test_another_host_uses_the_same_folder_and_never_a_lookalike(
    log, workspace, host, shared
):
    write(workspace, {".gitignore": "cache", "cache": ""})
    script = [sh("touch first"), "Waiting.", sh("touch second; ls"), FINISH]
    async with (
        run_services(log, "agent", "security"),
        scripted_conversation(log, workspace, script) as (id, model),
    ):
        async with host("a"):
            await wait_until_idle(log, id)
        if not shared:
            workspace.rename(workspace.with_name("away")), workspace.mkdir()
            write(workspace, {"theirs": ""})
        await append_event(log, id, "user.message", text="go")
        async with host("b"):
            assert (await wait_until_idle(log, id)).status == "finished"
    assert "first" in tool_results(model)[1]
    assert ("lacks cache (ignored)" in tool_results(model)[1]) != shared
    assert (workspace / "second").exists() == shared
    assert shared or os.listdir(workspace) == ["theirs"]


async def test_a_conversation_returns_to_the_host_that_has_its_sandbox(
    log, workspace, host, monkeypatch
):
    monkeypatch.setattr("handrail_bus.worker.worker.TICK_SECONDS", 0.02)
    monkeypatch.setattr("handrail_bus.worker.conversation_runner.LINGER_IDLE_SECONDS", 0.3)
    monkeypatch.setattr("handrail_bus.worker.placement.HOST_SECONDS", 30)
    script = [sh("echo $((++n))"), "Waiting."] * 8
    async with (
        run_services(log, "agent", "security"),
        host("a"),
        host("b"),
        scripted_conversation(log, workspace, script) as (id, model),
    ):
        for _ in range(7):
            await wait_until_idle(log, id)
            await eventually(
                lambda: not any("_run_conversation" in repr(t) for t in asyncio.all_tasks())
            )
            await append_event(
                log, id, "user.settings", max_steps=99
            )  # This wakes a runtime, which has nothing to do.
            await eventually(
                lambda: any("_run_conversation" in repr(t) for t in asyncio.all_tasks())
            )
            await append_event(log, id, "user.message", text="again")
        await wait_until_idle(log, id)
    assert tool_results(model) == [f"{n}\n[exit code 0]" for n in range(1, 9)]


async def test_a_draining_runtime_saves_a_checkpoint_before_it_exits(
    log, workspace, host, tmp_path
):
    async def serve_until_told():
        async with host("a", drain_seconds=60):
            await eventually((workspace / "begun").exists)
            asyncio.get_running_loop().call_later(0.1, (workspace / "go").touch)

    script = [sh(f"{BLOCKING_COMMAND}; touch kept"), sh("ls"), FINISH]
    async with (
        run_services(log, "agent", "security"),
        scripted_conversation(log, workspace, script) as (id, model),
    ):
        await serve_until_told()
        shutil.rmtree(workspace)
        async with host("b"):
            await wait_until_idle(log, id)
    assert "kept" in tool_results(model)[1]


async def test_an_idle_copy_is_deleted_and_comes_back_on_the_next_message(
    log, workspace, host, tmp_path, monkeypatch
):
    write(workspace, {"mine": "1\n"})
    upload = (await uploads.upload(load(), log.blobs, str(workspace), {})).digest
    script = [sh("echo 2 >> mine"), "Waiting.", sh("cat mine"), FINISH]
    async with (
        run_services(log, "agent", "security"),
        scripted_conversation(log, workspace, script, upload=upload) as (id, model),
    ):
        async with host("a"):
            await wait_until_idle(log, id)
        disk, [copy] = (
            HostWorkspaceStorage(tmp_path / "a", "default", log.blobs, str, 0),
            tmp_path.glob("a/*/copies/*"),
        )
        await disk.sweep()
        assert copy.exists()
        os.utime(copy / "store", (0, 0))
        await disk.sweep()
        assert list(copy.parent.iterdir()) == []
        await append_event(log, id, "user.message", text="go")
        async with host("a"):
            await wait_until_idle(log, id)
    assert tool_results(model)[1].startswith("1\n2\n")
    assert (workspace / "mine").read_text() == "1\n"


async def test_on_an_embedded_stack_a_missing_folder_is_an_error(log, workspace):
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [sh("true"), "Hm.", sh("true")]) as (id, _),
    ):
        await wait_until_idle(log, id)
        workspace.rmdir()
        await append_event(log, id, "user.message", text="go")
        assert "does not exist" in (await wait_until_idle(log, id)).failure.message


async def test_a_file_that_a_restored_copy_lacks_is_not_reported_as_deleted(log, workspace, host):
    write(workspace, {"local.ini": "mine", "data/x": "mine", "dead": "1"})
    upload = (await uploads.upload(load(), log.blobs, str(workspace), {})).digest
    script = [sh("printf 'local.ini\\ndata' > .gitignore"), "Waiting.", sh("rm dead"), FINISH]
    async with (
        run_services(log, "agent", "security"),
        scripted_conversation(log, workspace, script, upload=upload) as (id, model),
    ):
        async with host("a"):
            await wait_until_idle(log, id)
        await append_event(log, id, "user.message", text="go")
        async with host("b"):
            patch = await patch_of(log, id)
    assert re.findall(r"diff --git a/(\S+)", patch) == [".gitignore", "dead"]
    assert "lacks data (ignored), local.ini (ignored)" in tool_results(model)[-1]
    assert "If a background job was running" in tool_results(model)[-1]
