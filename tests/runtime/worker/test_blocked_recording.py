"""While checkpoints and restores would be void, a runtime neither retries nor loses files."""

import os
import shutil

import pytest

from handrail._backends import uploads
from handrail._settings import load
from handrail_runtime.worker.rewinds.rewinder import ConversationRewinder
from handrail_runtime.worker.storage.host_storage import HostWorkspaceStorage
from handrail_schemas.errors import HandrailError
from tests.support.bus import append_event, read_events, wait_for_state, wait_until_idle
from tests.support.services import (
    FINISH,
    delegate,
    payloads,
    run_services,
    scripted_conversation,
    sh,
)
from tests.support.waiting import eventually


def void_restores(events):
    return [event for event in events if event.kind == "restored" and event.void]


async def has_verdict(log, id):
    return bool(payloads(await read_events(log, id), "verdict"))


async def opened_portals(log, id):
    return payloads(await read_events(log, id), "opened")


async def test_a_late_claim_by_a_lost_host_ends_as_an_unknown_outcome(
    log, workspace, host, monkeypatch
):
    script = [sh("touch first"), "Waiting.", sh("touch second"), sh("ls"), FINISH]
    async with (
        run_services(log, "agent", "security"),
        scripted_conversation(log, workspace, script) as (id, _),
    ):
        async with host("a"):
            await wait_until_idle(log, id)
        shutil.rmtree(workspace)
        await append_event(log, id, "user.message", text="go")
        state = await wait_for_state(log, id, lambda s: s.next_action and s.next_action.allowed)
        claim = payloads(await read_events(log, id), "started")[0]
        claim |= {"action_id": state.next_action.id}
        restore = HostWorkspaceStorage.restore

        async def claim_and_restore(*arguments):
            await append_event(log, id, "runtime.started", key="late", **claim)
            return await restore(*arguments)

        monkeypatch.setattr(HostWorkspaceStorage, "restore", claim_and_restore)
        async with host("b"):
            assert (await wait_until_idle(log, id)).status == "finished"
    events = await read_events(log, id)
    _, claimed, listing, _ = payloads(events, "observation")
    assert (claimed["outcome"], listing["output"].split()) == ("unknown", ["first"])
    assert len(void_restores(events)) == 1


async def test_a_portal_that_needs_a_restore_during_a_delegation_is_refused(log, workspace, host):
    script = {
        "task": [sh("touch first"), delegate("ann"), FINISH],
        "ann": [sh("git push --force")],  # This waits for an approval.
    }
    async with (
        run_services(log, "agent", "security"),
        scripted_conversation(log, workspace, script) as (id, _),
    ):
        async with host("a"):
            (child,) = (await wait_for_state(log, id, lambda state: state.children)).children
            await eventually(lambda: has_verdict(log, child))
        shutil.rmtree(workspace)
        async with host("b"):
            await append_event(log, id, "user.portal", to="port", port=80, by="ann")
            (opened,) = await eventually(lambda: opened_portals(log, id))
    assert "because an action is running" in opened["problem"]
    assert void_restores(await read_events(log, id)) == []


async def lose_events(log, id):
    await append_event(log, id, "persister.lost", first=1, last=1, count=1)


@pytest.mark.parametrize("lost", [False, True])
async def test_an_idle_copy_is_deleted_only_if_its_late_changes_are_recorded(
    log, workspace, host, tmp_path, monkeypatch, lost
):
    storages, restore = [], HostWorkspaceStorage.restore

    def note_storage(storage, *arguments):
        storages.append(storage)
        return restore(storage, *arguments)

    monkeypatch.setattr(HostWorkspaceStorage, "restore", note_storage)
    upload = (await uploads.upload(load(), log.blobs, str(workspace), {})).digest
    script = [sh("touch first"), FINISH]
    async with (
        run_services(log, "agent", "security"),
        host("a"),
        scripted_conversation(log, workspace, script, upload=upload) as (id, _),
    ):
        await wait_until_idle(log, id)
        if lost:
            await lose_events(log, id)
        (copy,) = tmp_path.glob("a/*/copies/*")
        (copy / "files/late").touch()
        os.utime(copy / "store", (0, 0))
        await storages[0]._sweep_copies()
    events = await read_events(log, id)
    recorded = payloads(events, "checkpoint")[-1]["files"] == ["late"]
    assert ((copy / "files/late").exists(), recorded) == (lost, not lost)
    assert [event for event in events if event.kind == "checkpoint" and event.void] == []


@pytest.mark.parametrize("folder_is_gone", [False, True])
async def test_a_rewind_stops_when_the_log_loses_events(
    log, workspace, host, monkeypatch, folder_is_gone
):
    undo, errors = ConversationRewinder._undo, []

    async def lose_events_and_undo(rewinder, *arguments):
        await lose_events(log, id)
        await rewinder.session.until(lambda: rewinder.session.state.loss)
        if folder_is_gone:
            shutil.rmtree(workspace)
        try:
            await undo(rewinder, *arguments)
        except HandrailError as error:
            errors.append(str(error))

    monkeypatch.setattr(ConversationRewinder, "_undo", lose_events_and_undo)
    async with (
        run_services(log, "agent", "security"),
        host("a"),
        scripted_conversation(log, workspace, [sh("touch first"), FINISH]) as (id, _),
    ):
        await wait_until_idle(log, id)
        task = next(event for event in await read_events(log, id) if event.kind == "message")
        await append_event(log, id, "user.rewind", to=task.event_id)
        await eventually(lambda: errors)
    assert "because the log has lost events" in errors[0]
    assert folder_is_gone or (workspace / "first").exists()
    assert void_restores(await read_events(log, id)) == []
