"""Tests of who a checkpoint says changed each file, with real services."""

import asyncio
import os
import shutil

import pytest

from handrail.testing import call
from handrail_schemas import limits
from handrail_schemas.events.payloads import CheckpointPayload
from tests.support.bus import append_event, read_events, wait_for_state, wait_until_idle
from tests.support.folders import repository, write
from tests.support.processes import running
from tests.support.services import (
    BLOCKING_COMMAND,
    FINISH,
    delegate,
    payloads,
    run_services,
    scripted_conversation,
    sh,
    tool_results,
)
from tests.support.waiting import eventually, wait_until


@pytest.fixture(autouse=True)
def treat_commands_as_quick(monkeypatch):
    """Keep a command that is slow on a busy machine from counting as a long action."""
    monkeypatch.setattr(limits, "QUICK_ACTION_SECONDS", 60)


async def authors(log, id):
    """Return each change to an ordinary file, in order, with its author."""
    checkpoints = map(
        CheckpointPayload.model_validate, payloads(await read_events(log, id), "checkpoint")
    )
    return [(path, each.who_changed(path)) for each in checkpoints for path in each.files]


def write_then_reply(workspace, files, reply):
    """Return a model step during which the user saves files."""

    def think(_):
        write(workspace, files)
        return reply

    return think


async def test_changes_between_actions_are_recorded_separately(log, workspace):
    write(workspace, {"make.sh": "echo 1 > made; mkdir d; echo 1 > d/too"})
    edit = call("file_editor", command="create", path="edited", file_text="1")
    script = [
        sh("sh make.sh"),
        sh("true"),
        write_then_reply(workspace, {"made": "mine", "notes": ""}, sh("sh -c 'echo 2 >> made'")),
        write_then_reply(workspace, {"more": ""}, edit),
        write_then_reply(workspace, {"last": ""}, FINISH),
    ]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, _):
        await wait_until_idle(log, id)
    found = await authors(log, id)
    assert found[:2] == [("d/too", "action"), ("made", "action")]
    assert found[2:5] == [("made", "outside"), ("notes", "outside"), ("made", "action")]
    assert sorted(found[5:]) == [("edited", "action"), ("last", "outside"), ("more", "outside")]


async def test_a_change_while_an_approval_waits_is_not_attributed_to_the_action(log, workspace):
    write(workspace, {"old": ""})
    script = [sh("true"), sh("git push --force; rm old"), FINISH]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, _):
        state = await wait_for_state(
            log, id, lambda state: state.next_action and state.next_action.waiting
        )
        write(workspace, {"notes": ""})
        await append_event(log, id, "user.approval", action_id=state.next_action.id, approved=True)
        await wait_for_state(log, id, lambda state: state.status == "finished")
    assert await authors(log, id) == [("notes", "outside"), ("old", "action")]


async def test_a_change_during_a_waiting_command_is_never_attributed_to_the_action(log, workspace):
    write(workspace, {"both": "", "test_a.py": ""})
    command = f"cat test_a.py; {BLOCKING_COMMAND}; echo 1 > named; echo 1 >> both"
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [sh(command), FINISH]) as (id, _),
    ):
        await eventually((workspace / "begun").exists)
        write(workspace, {"both": "mine", "notes": "", "test_a.py": "mine", "go": ""})
        await wait_until_idle(log, id)
    found = await authors(log, id)
    assert {path for path, who in found if who == "action"} == {"begun", "named"}
    assert {path for path, _ in found} == {"begun", "named", "both", "notes", "test_a.py", "go"}


async def test_a_change_while_the_sandbox_sleeps_is_attributed_to_someone_else(log, workspace):
    """Nothing in the command's text says that it waits, or what it writes."""
    write(workspace, {"run.sh": "mkfifo pipe; touch begun; cat pipe; touch made"})
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [sh("sh run.sh"), FINISH]) as (id, _),
    ):
        await eventually((workspace / "begun").exists)
        for number in range(10):
            await asyncio.sleep(0.05)
            write(workspace, {f"notes{number}": ""})
        await asyncio.to_thread((workspace / "pipe").write_text, "")
        await wait_until_idle(log, id)
    found = dict(await authors(log, id))
    assert "outside" in [found[f"notes{number}"] for number in range(10)]
    assert set(found.values()) == {"outside", "unknown"}


async def test_a_file_saved_during_a_quick_read_is_not_attributed_to_the_action(log, workspace):
    """The pipe keeps the command running, but ends before the sandbox can be seen to sleep."""
    os.mkfifo(workspace / "pipe")

    def save_while_it_reads():
        with open(workspace / "pipe", "w"):
            write(workspace, {"notes": "mine"})

    script = [sh("cat pipe > copy"), FINISH]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, _):
        await asyncio.to_thread(save_while_it_reads)
        await wait_until_idle(log, id)
    found = dict(await authors(log, id))
    assert (found["copy"], found["notes"] == "action") == ("action", False)


async def test_a_write_through_a_link_is_attributed_to_the_command(log, workspace):
    write(workspace, {"target": ""})
    (workspace / "link").symlink_to("target")
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [sh("echo 1 >> link"), FINISH]) as (id, _),
    ):
        await wait_until_idle(log, id)
    assert await authors(log, id) == [("target", "action")]


async def test_with_two_conversations_in_a_folder_only_named_outputs_are_attributed(log, workspace):
    script = [sh("echo 1 > named; cp named $(echo unnamed)"), FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [sh(BLOCKING_COMMAND), FINISH]) as (other, _),
    ):
        await eventually((workspace / "begun").exists)
        async with scripted_conversation(log, workspace, script) as (id, _):
            await wait_until_idle(log, id)
        write(workspace, {"go": ""})
        await wait_until_idle(log, other)
    assert await authors(log, id) == [("named", "action"), ("unnamed", "unknown")]
    assert [path for path, who in await authors(log, other) if who == "action"] == ["begun"]


JOB = "(until [ -e go ]; do sleep .05; done; touch guessed; echo 1 >> appended; sleep 99) &"


@pytest.mark.parametrize("sandbox", ["bwrap", "local"])
async def test_what_a_job_writes_after_the_turn_is_recorded(log, workspace, sandbox):
    script = [sh(f"echo 1 > first; {JOB}"), FINISH]
    async with (
        run_services(log, sandbox=sandbox),
        scripted_conversation(log, workspace, script, sandbox=sandbox) as (id, _),
    ):
        await wait_until_idle(log, id)
        write(workspace, {"first": "mine", "go": ""})
        await wait_for_state(log, id, lambda state: "appended" in state.files.checkpoint.files)
    assert sorted(await authors(log, id)) == [
        ("appended", "action"),
        ("first", "action"),
        ("first", "unknown"),
        ("go", "unknown"),
        ("guessed", "unknown"),
    ]


async def test_a_job_that_began_under_an_earlier_runtime_is_watched_too(log, workspace, host):
    script = [sh(JOB), FINISH]
    async with (
        run_services(log, "agent", "security"),
        scripted_conversation(log, workspace, script) as (id, _),
    ):
        async with host("a"):
            await wait_until_idle(log, id)
        write(workspace, {"go": ""})
        async with host("a"):
            await wait_for_state(log, id, lambda state: "appended" in state.files.checkpoint.files)
    assert ("appended", "action") in await authors(log, id)


async def test_a_sub_agents_job_counts_as_the_parents(log, workspace):
    script = [delegate("start it"), sh(JOB), FINISH, FINISH]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, _):
        await wait_until_idle(log, id)
        write(workspace, {"go": ""})
        await wait_for_state(log, id, lambda state: "appended" in state.files.checkpoint.files)
    assert ("appended", "action") in await authors(log, id)


async def test_a_sleeping_job_does_not_make_the_users_changes_ambiguous(log, workspace):
    settle = sh("until grep -q ') S' /proc/$!/stat && grep -q sleep /proc/$!/comm; do :; done")
    script = [sh("sleep 99 &"), settle, write_then_reply(workspace, {"notes": ""}, FINISH)]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, _):
        await wait_until_idle(log, id)
    assert await authors(log, id) == [("notes", "outside")]


@pytest.mark.parametrize("checkpoints", [True, False])
async def test_a_workspace_that_is_swapped_for_a_copy_stops_the_run(log, workspace, checkpoints):
    backup = workspace.with_name("backup")

    def swap(_):
        wait_until(lambda: running(workspace.parent, "sleep", "606"))
        workspace.rename(backup)
        shutil.copytree(backup, workspace)
        return sh("echo agent > a.txt")

    write(workspace, {"a.txt": "mine"})
    script = [sh("sleep 606 &"), swap, FINISH]
    async with (
        run_services(log),
        scripted_conversation(log, workspace, script, checkpoints=checkpoints) as (id, _),
    ):
        assert "was replaced by another folder" in (await wait_until_idle(log, id)).failure.message
        assert (workspace / "a.txt").read_text() == "mine"
        # The job's folder has become the backup.
        assert not running(workspace.parent, "sleep", "606")
        await append_event(log, id, "user.resume")
        assert (await wait_until_idle(log, id)).status == "finished"
    assert [(each / "a.txt").read_text() for each in (backup, workspace)] == ["mine", "agent\n"]


@pytest.mark.parametrize("reply", [sh("touch b"), FINISH, "Done."], ids=["act", "finish", "say"])
async def test_a_workspace_that_is_deleted_in_mid_run_is_an_error(log, workspace, reply):
    def delete(_):
        shutil.rmtree(workspace)
        return reply

    write(workspace, {"a": "1"})
    async with (
        run_services(log),
        scripted_conversation(log, workspace, [sh("true"), delete, FINISH]) as (id, _),
    ):
        state = await wait_until_idle(log, id)
    assert (state.status, "does not exist" in state.failure.message) == ("error", True)
    assert state.files.snapshot == state.files.first


@pytest.mark.parametrize("when", ["command", "approval", "sub-agent"])
@pytest.mark.parametrize("method", ["copy", "link"])
async def test_a_swapped_workspace_is_noticed_whatever_the_run_waits_for(
    log, workspace, when, method
):
    backup, other = workspace.with_name("backup"), workspace.with_name("other")
    overwrite = sh("echo agent > a.txt")
    script = {
        "command": {"task": [sh(BLOCKING_COMMAND), overwrite, FINISH]},
        "approval": {"task": [sh("touch begun"), sh("git push -f; echo agent > a.txt"), FINISH]},
        "sub-agent": {
            "task": [delegate("ann"), overwrite, FINISH],
            "ann": [sh(BLOCKING_COMMAND), overwrite, FINISH],
        },
    }[when]
    write(workspace, {"a.txt": "mine"})
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, _):
        await eventually((workspace / "begun").exists)
        state = await wait_until_idle(log, id) if when == "approval" else None
        workspace.rename(backup)
        shutil.copytree(backup, workspace if method == "copy" else other)
        if method == "link":
            workspace.symlink_to(other)
        write(backup, {"go": ""})
        if state:
            await append_event(
                log, id, "user.approval", action_id=state.next_action.id, approved=True
            )
        state = await wait_for_state(log, id, lambda state: state.status in ("error", "finished"))
    assert "while the agent was at work" in state.failure.message
    assert [(each / "a.txt").read_text() for each in (backup, workspace)] == ["mine", "mine"]


async def test_a_commit_that_holds_a_credential_survives_its_host(log, workspace, host):
    repository(workspace, {"a": "1"})
    write(workspace, {".env": "PAY_KEY=sk-made-up-4f9a7c2e1b8d6053"})
    commit = "git add .env; git -c user.name=a -c user.email=a@example.com commit -qm key"
    script = [sh(commit), "Done.", sh("git fsck --strict && git log -p -1"), FINISH]
    async with (
        run_services(log, "agent", "security"),
        scripted_conversation(log, workspace, script, confirm="never") as (id, model),
    ):
        async with host("a"):
            await wait_until_idle(log, id)
        shutil.rmtree(workspace)
        await append_event(log, id, "user.message", text="go")
        async with host("b"):
            assert (await wait_until_idle(log, id)).status == "finished"
    result = tool_results(model)[1]
    assert all(words in result for words in ("exit code 0", "+Handrail left this file out"))
    assert all(words in result for words in (".env (holds the secret PAY_KEY)", "have new ids"))
