"""A workspace cannot be restored while an action runs, so a runtime must not keep trying."""

import shutil

from handrail_runtime.worker.storage.host_storage import HostWorkspaceStorage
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
    assert "while an action is running" in opened["problem"]
    assert void_restores(await read_events(log, id)) == []


async def has_verdict(log, id):
    return bool(payloads(await read_events(log, id), "verdict"))


async def opened_portals(log, id):
    return payloads(await read_events(log, id), "opened")
