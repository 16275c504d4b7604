"""Tests of editing, deleting and triggering an automation while it has runs."""

import asyncio

import pytest

from handrail._cli.commands import automations as commands
from handrail_automation.store import AutomationStore
from handrail_core import automation_client
from handrail_schemas.api.automations import AutomationServiceRpcRequest
from handrail_schemas.errors import HandrailError
from tests.automation.fake_vendors import put_vendor_webhook
from tests.automation.test_shared_conversations import SlackWithoutReadAccess, wait_for_statuses
from tests.support.bus import append_event, read_events, wait_for_state, wait_until_idle
from tests.support.gateway import request_api
from tests.support.services import BLOCKING_COMMAND, FINISH, payloads, sh
from tests.support.waiting import eventually

NEVER = {"cron": "0 0 29 2 *"}


@pytest.fixture
def folders(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    (tmp_path / "new" / "go").touch()
    return tmp_path / "old", tmp_path / "new"


async def run_now(automation_stack, **how):
    status, run = await request_api(
        automation_stack.http, "POST", "automations/it/runs", json={}, **how
    )
    assert status == 201, run
    return run


async def one_running_and_one_queued(automation_stack, folder, **settings):
    await automation_stack.open([sh(BLOCKING_COMMAND), FINISH], replicas=1)
    conversation = {"workspace": str(folder)} | settings
    await automation_stack.put(task="Old task.", schedule=NEVER, conversation=conversation)
    for _ in range(2):
        await run_now(automation_stack)
    await wait_for_statuses(automation_stack, "running", "queued")
    await eventually((folder / "begun").exists)
    return (await automation_stack.runs())[0]["conversation"]


async def version_of(automation_stack, run):
    events = await read_events(automation_stack.log, run["conversation"])
    [created], [message] = payloads(events, "created"), payloads(events, "message")
    return message["text"].split("\n")[0], created["workspace"], created["max_steps"]


@pytest.mark.parametrize("queued_by_the_release", [False, True])
async def test_a_queued_run_uses_the_definition_from_when_it_was_triggered(
    automation_stack, folders, queued_by_the_release
):
    old, new = folders
    await one_running_and_one_queued(automation_stack, old, max_steps=7)
    if queued_by_the_release:
        runs = AutomationStore(automation_stack.log.connection, b"").runs
        [run] = [each for each in (await runs.refresh()).values() if each.status == "queued"]
        assert await runs.swap(run.id, run, run.model_copy(update={"settings": None}))
    settings = {"workspace": str(new), "max_steps": 9}
    await automation_stack.put(task="New task.", schedule=NEVER, conversation=settings)
    await run_now(automation_stack)
    (old / "go").touch()
    versions = [
        await version_of(automation_stack, run) for run in await automation_stack.settled(3)
    ]
    assert versions == [("Old task.", str(old), 7)] * 2 + [("New task.", str(new), 9)]


async def test_a_thread_gets_a_new_conversation_only_when_the_settings_change(
    automation_stack, folders
):
    async def deliver(count):
        await automation_stack.send(*slack.delivery("please"))
        return (await automation_stack.settled(count))[-1]

    await automation_stack.open([FINISH, FINISH], replicas=1)
    old, new = ({"workspace": str(folder)} for folder in folders)
    await put_vendor_webhook(
        automation_stack, slack := SlackWithoutReadAccess(), "slack", conversation=old
    )
    webhook = (await request_api(automation_stack.http, "GET", "automations"))[1][0]["webhook"]
    first = await deliver(1)
    await automation_stack.put(task="Other words.", webhook=webhook, conversation=old)
    assert (await deliver(2))["conversation"] == first["conversation"]
    await automation_stack.put(task="New task.", webhook=webhook, conversation=new)
    assert (await version_of(automation_stack, await deliver(3)))[:2] == (
        "New task.",
        new["workspace"],
    )


async def test_a_thread_whose_conversation_refuses_messages_blocks_no_run(
    automation_stack, workspace
):
    await automation_stack.open([FINISH], replicas=1)
    await put_vendor_webhook(
        automation_stack,
        slack := SlackWithoutReadAccess(),
        "slack",
        conversation={"workspace": str(workspace)},
    )
    await automation_stack.send(*slack.delivery("please"))
    [first] = await automation_stack.settled(1)
    await append_event(
        automation_stack.log, first["conversation"], "persister.lost", first=1, last=1, count=1
    )
    await automation_stack.send(*slack.delivery("please, again"))
    second = (await automation_stack.settled(2))[-1]
    assert second["status"] == "failed"
    assert "The agent stopped. The log has lost" in second["result"]


@pytest.mark.parametrize("edit", ["no longer a webhook", "a new token"])
async def test_a_run_replies_to_its_original_thread_after_an_edit(
    automation_stack, workspace, edit
):
    await automation_stack.open([sh(BLOCKING_COMMAND), FINISH], replicas=1)
    settings = {"workspace": str(workspace)}
    await put_vendor_webhook(
        automation_stack, slack := SlackWithoutReadAccess(), "slack", conversation=settings
    )
    await automation_stack.send(*slack.delivery("please"))
    await wait_for_statuses(automation_stack, "running")
    if edit == "a new token":
        slack.token = "xoxb-made-up-newer"
        webhook = (await request_api(automation_stack.http, "GET", "automations"))[1][0]["webhook"]
        await automation_stack.put(
            task="Go.", webhook=webhook, conversation=settings, token=slack.token
        )
    else:
        await automation_stack.put(task="Go.", schedule=NEVER, conversation=settings)
    await run_now(automation_stack)
    (workspace / "go").touch()
    await automation_stack.settled(2)
    assert [text for _, text in slack.replies] == ["Done."]
    stored = await AutomationStore(automation_stack.log.connection, b"").runs.refresh()
    assert [run.settings for run in stored.values()] == [None, None]


async def test_deleting_is_refused_while_a_run_is_active_and_can_stop_it(
    automation_stack, workspace
):
    id = await one_running_and_one_queued(automation_stack, workspace)
    status, refusal = await request_api(automation_stack.http, "DELETE", "automations/it")
    assert (status, f"2 active runs (conversation {id})" in refusal["detail"]) == (409, True)
    assert (await request_api(automation_stack.http, "DELETE", "automations/it?active_runs=maybe"))[
        0
    ] == 422
    await wait_for_statuses(automation_stack, "running", "queued")

    assert (await request_api(automation_stack.http, "DELETE", "automations/it?active_runs=stop"))[
        0
    ] == 204
    assert payloads(await read_events(automation_stack.log, id), "interrupt") == [{}]
    assert (await wait_until_idle(automation_stack.log, id)).status == "paused"
    await wait_until_all_runs_are_skipped(automation_stack)
    assert await automation_stack.log.conversations() == [id]


async def wait_until_all_runs_are_skipped(automation_stack):
    async def over():
        return {run.status for run in (await runs.refresh()).values()} == {"skipped"}

    runs = AutomationStore(automation_stack.log.connection, b"").runs
    await eventually(over)


@pytest.mark.parametrize("through_a_gateway", [False, True])
async def test_the_delete_command_names_an_active_run_and_can_leave_it_running(
    automation_stack, workspace, through_a_gateway, monkeypatch
):
    id = await one_running_and_one_queued(automation_stack, workspace)
    if through_a_gateway:
        monkeypatch.setenv("HANDRAIL_URL", automation_stack.gateway.url)
        monkeypatch.setenv("HANDRAIL_API_KEY", "key")
    monkeypatch.setattr(commands.logs, "to_file", lambda _: None)
    with pytest.raises(HandrailError, match=f"{id}.*--stop.*--keep-running"):
        await commands.delete("it", stop=None)
    await commands.delete("it", stop=False)
    await wait_until_all_runs_are_skipped(automation_stack)
    (workspace / "go").touch()
    assert (await wait_until_idle(automation_stack.log, id)).status == "finished"
    assert await automation_stack.log.conversations() == [id]


async def test_a_run_is_stopped_if_its_automation_no_longer_exists(automation_stack, workspace):
    id = await one_running_and_one_queued(automation_stack, workspace)
    table = AutomationStore(automation_stack.log.connection, b"").automations
    assert await table.swap("it", (await table.refresh())["it"], None)
    await wait_for_state(automation_stack.log, id, lambda state: state.status == "paused")
    await wait_until_all_runs_are_skipped(automation_stack)


async def test_run_now_with_one_idempotency_key_makes_one_run(automation_stack):
    await automation_stack.open([FINISH])
    await automation_stack.put(task="Go.", schedule=NEVER)
    clicks = [run_now(automation_stack, headers={"Idempotency-Key": key}) for key in "aab"]
    first, second, other = [run["id"] for run in await asyncio.gather(*clicks)]
    assert first == second != other
    # If a gateway dies before it stores the answer, another gateway repeats the request.
    request = AutomationServiceRpcRequest(do="trigger", name="it", request_id="repeated")
    again = [
        (await automation_client.send_request(automation_stack.log.connection, request))["id"]
        for _ in range(2)
    ]
    assert {run["id"] for run in await automation_stack.settled(3)} == {first, other, *again}
    assert len(await automation_stack.log.conversations()) == 3


async def test_a_result_is_deleted_with_its_conversation(automation_stack):
    await automation_stack.open(["Private words."], replicas=1)
    await automation_stack.put(task="Go.", schedule=NEVER)
    for _ in range(2):
        await run_now(automation_stack)
    first, _ = await automation_stack.settled(2)
    assert (
        await request_api(automation_stack.http, "DELETE", f"conversations/{first['conversation']}")
    )[0] == 200
    results = [run["result"] for run in await automation_stack.runs()]
    assert results == ["Its conversation was deleted.", "Private words."]
    stored = await AutomationStore(automation_stack.log.connection, b"").runs.refresh()
    assert "Private" not in stored[first["id"]].model_dump_json()
