"""An automation is edited, deleted or run twice while it has runs."""

import asyncio

import pytest

from handrail._cli.commands import automations as commands
from handrail_automation.store import AutomationStore
from handrail_core import automation_client
from handrail_schemas.api.automations import AutomationRequest
from handrail_schemas.errors import HandrailError
from tests.automation.test_runner import Unread, have
from tests.automation.vendors import hook
from tests.support.bus import add, at_rest, history, reach
from tests.support.gateway import ask
from tests.support.stack import FINISH, HOLD, payloads, sh
from tests.support.waiting import eventually

NEVER = {"cron": "0 0 29 2 *"}


@pytest.fixture
def folders(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    (tmp_path / "new" / "go").touch()
    return tmp_path / "old", tmp_path / "new"


async def run_now(office, **how):
    status, run = await ask(office.http, "POST", "automations/it/runs", json={}, **how)
    assert status == 201, run
    return run


async def one_running_and_one_queued(office, folder, **settings):
    await office.open([sh(HOLD), FINISH], replicas=1)
    conversation = {"workspace": str(folder)} | settings
    await office.put(task="Old task.", schedule=NEVER, conversation=conversation)
    for _ in range(2):
        await run_now(office)
    await have(office, "running", "queued")
    await eventually((folder / "begun").exists)
    return (await office.runs())[0]["conversation"]


async def version_of(office, run):
    events = await history(office.log, run["conversation"])
    [created], [message] = payloads(events, "created"), payloads(events, "message")
    return message["text"].split("\n")[0], created["workspace"], created["max_steps"]


@pytest.mark.parametrize("queued_by_the_release", [False, True])
async def test_a_queued_run_keeps_the_whole_version_that_triggered_it(
    office, folders, queued_by_the_release
):
    old, new = folders
    await one_running_and_one_queued(office, old, max_steps=7)
    if queued_by_the_release:
        runs = AutomationStore(office.log.connection, b"").runs
        [run] = [each for each in (await runs.refresh()).values() if each.status == "queued"]
        assert await runs.swap(run.id, run, run.model_copy(update={"settings": None}))
    settings = {"workspace": str(new), "max_steps": 9}
    await office.put(task="New task.", schedule=NEVER, conversation=settings)
    await run_now(office)
    (old / "go").touch()
    versions = [await version_of(office, run) for run in await office.settled(3)]
    assert versions == [("Old task.", str(old), 7)] * 2 + [("New task.", str(new), 9)]


async def test_a_thread_gets_a_new_conversation_only_when_the_settings_change(office, folders):
    async def say(count):
        await office.send(*slack.delivery("please"))
        return (await office.settled(count))[-1]

    await office.open([FINISH, FINISH], replicas=1)
    old, new = ({"workspace": str(folder)} for folder in folders)
    await hook(office, slack := Unread(), "slack", conversation=old)
    webhook = (await ask(office.http, "GET", "automations"))[1][0]["webhook"]
    first = await say(1)
    await office.put(task="Other words.", webhook=webhook, conversation=old)
    assert (await say(2))["conversation"] == first["conversation"]
    await office.put(task="New task.", webhook=webhook, conversation=new)
    assert (await version_of(office, await say(3)))[:2] == ("New task.", new["workspace"])


async def test_a_thread_whose_conversation_refuses_messages_blocks_no_run(office, workspace):
    await office.open([FINISH], replicas=1)
    await hook(office, slack := Unread(), "slack", conversation={"workspace": str(workspace)})
    await office.send(*slack.delivery("please"))
    [first] = await office.settled(1)
    await add(office.log, first["conversation"], "persister.lost", first=1, last=1, count=1)
    await office.send(*slack.delivery("please, again"))
    second = (await office.settled(2))[-1]
    assert second["status"] == "failed"
    assert "The agent stopped. The log has lost" in second["result"]


@pytest.mark.parametrize("edit", ["no longer a webhook", "a new token"])
async def test_a_run_replies_where_it_came_from_after_an_edit(office, workspace, edit):
    await office.open([sh(HOLD), FINISH], replicas=1)
    settings = {"workspace": str(workspace)}
    await hook(office, slack := Unread(), "slack", conversation=settings)
    await office.send(*slack.delivery("please"))
    await have(office, "running")
    if edit == "a new token":
        slack.token = "xoxb-made-up-newer"
        webhook = (await ask(office.http, "GET", "automations"))[1][0]["webhook"]
        await office.put(task="Go.", webhook=webhook, conversation=settings, token=slack.token)
    else:
        await office.put(task="Go.", schedule=NEVER, conversation=settings)
    await run_now(office)
    (workspace / "go").touch()
    await office.settled(2)
    assert [text for _, text in slack.replies] == ["Done."]
    stored = await AutomationStore(office.log.connection, b"").runs.refresh()
    assert [run.settings for run in stored.values()] == [None, None]


async def test_deleting_is_refused_while_a_run_is_active_and_can_stop_it(office, workspace):
    id = await one_running_and_one_queued(office, workspace)
    status, refusal = await ask(office.http, "DELETE", "automations/it")
    assert (status, f"2 active runs (conversation {id})" in refusal["detail"]) == (409, True)
    assert (await ask(office.http, "DELETE", "automations/it?active_runs=maybe"))[0] == 422
    await have(office, "running", "queued")

    assert (await ask(office.http, "DELETE", "automations/it?active_runs=stop"))[0] == 204
    assert payloads(await history(office.log, id), "interrupt") == [{}]
    assert (await at_rest(office.log, id)).status == "paused"
    await all_runs_are_over(office)
    assert await office.log.conversations() == [id]


async def all_runs_are_over(office):
    async def over():
        return {run.status for run in (await runs.refresh()).values()} == {"skipped"}

    runs = AutomationStore(office.log.connection, b"").runs
    await eventually(over)


@pytest.mark.parametrize("through_a_gateway", [False, True])
async def test_the_command_names_the_run_and_can_leave_it_running(
    office, workspace, through_a_gateway, monkeypatch
):
    id = await one_running_and_one_queued(office, workspace)
    if through_a_gateway:
        monkeypatch.setenv("HANDRAIL_URL", office.site.url)
        monkeypatch.setenv("HANDRAIL_API_KEY", "key")
    monkeypatch.setattr(commands.logs, "to_file", lambda _: None)
    with pytest.raises(HandrailError, match=f"{id}.*--stop.*--keep-running"):
        await commands.delete("it", stop=None)
    await commands.delete("it", stop=False)
    await all_runs_are_over(office)
    (workspace / "go").touch()
    assert (await at_rest(office.log, id)).status == "finished"
    assert await office.log.conversations() == [id]


async def test_a_run_that_a_deletion_overlooked_is_stopped(office, workspace):
    id = await one_running_and_one_queued(office, workspace)
    table = AutomationStore(office.log.connection, b"").automations
    assert await table.swap("it", (await table.refresh())["it"], None)
    await reach(office.log, id, lambda state: state.status == "paused")
    await all_runs_are_over(office)


async def test_run_now_with_one_idempotency_key_makes_one_run(office):
    await office.open([FINISH])
    await office.put(task="Go.", schedule=NEVER)
    clicks = [run_now(office, headers={"Idempotency-Key": key}) for key in "aab"]
    first, second, other = [run["id"] for run in await asyncio.gather(*clicks)]
    assert first == second != other
    # A gateway that finds no stored answer, as another has died, asks the service again.
    order = AutomationRequest(do="trigger", name="it", request_id="repeated")
    again = [(await automation_client.order(office.log.connection, order))["id"] for _ in range(2)]
    assert {run["id"] for run in await office.settled(3)} == {first, other, *again}
    assert len(await office.log.conversations()) == 3


async def test_a_result_is_deleted_with_its_conversation(office):
    await office.open(["Private words."], replicas=1)
    await office.put(task="Go.", schedule=NEVER)
    for _ in range(2):
        await run_now(office)
    first, _ = await office.settled(2)
    assert (await ask(office.http, "DELETE", f"conversations/{first['conversation']}"))[0] == 200
    results = [run["result"] for run in await office.runs()]
    assert results == ["Its conversation was deleted.", "Private words."]
    stored = await AutomationStore(office.log.connection, b"").runs.refresh()
    assert "Private" not in stored[first["id"]].model_dump_json()
