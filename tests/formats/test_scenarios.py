"""The data that release 0.1.0 stored can be read in full, verified, replayed and continued."""

import asyncio

import aiohttp
import pytest

from handrail import AsyncArchive, AsyncConversation
from handrail.testing import ScriptedModel
from handrail_automation import store
from tests.formats import scenarios
from tests.formats.pins import FOLDER, assert_holds, pinned
from tests.formats.stored_release import (
    SOURCES,
    get,
    handrail,
    install,
    open_conversation,
    run_workers_for,
)
from tests.support.gateway import request_api, run_gateway
from tests.support.services import payloads
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

RELEASE = pinned("scenarios.json")
CONVERSATIONS = RELEASE["conversations"]
IDS = {name: each["summary"]["id"] for name, each in CONVERSATIONS.items()}
NOTES = {
    "idle": "first\n",
    "team": "first\nsecond\n",
    "fork": "first\nsecond\nthird\n",
    "fork-of-fork": "first\nsecond\nthird\n",
    "rewound": "first\nsecond\n",
    "hooks": "first\nsecond\n",
    "waiting": "first\nsecond\n",
    "failed": "first\nsecond\n",
}
"""The conversations that are continued, each with the expected content of its file `notes`."""


async def check_requests(conversation, steps):
    matches = [(await conversation.request(step)).matches for step in range(1, steps + 1)]
    assert matches == [True] * steps


async def follow_up(conversation):
    """Send a new message, approve every action, and return the output of the agent's command."""
    await conversation.send_message(scenarios.FOLLOW_UP)
    while (summary := await conversation.run()).pending:
        await conversation.approve(summary.pending[0].action_id)
    assert (summary.status, summary.result) == ("finished", "Done.")
    outputs = [each["output"] for each in payloads(await conversation.events(), "observation")]
    return [output for output in outputs if output.endswith("  -\n")][-1]


@pytest.mark.parametrize("source", SOURCES)
async def test_everything_reads_verifies_and_replays_as_in_the_release(source, home):
    await install("scenarios", source, home)
    stopped = RELEASE["stopped_by_restore"] if source == "backup" else {}
    listed = {each["id"]: each for each in RELEASE["list"]}
    for name, each in stopped.items():
        listed[IDS[name]] = {"id": IDS[name], "status": each["summary"]["status"]}
    async with run_gateway("persister") as gateway:
        http = gateway.client("key")
        for name, id in IDS.items():
            events = (await get(http, f"conversations/{id}/events?limit=1000"))["events"]
            found = {
                "summary": await get(http, f"conversations/{id}"),
                "counted": [event["seq"] for event in events if not event["void"]],
                "void": [event["seq"] for event in events if event["void"]],
            }
            async with open_conversation(gateway, id) as conversation:
                await check_requests(conversation, found["summary"]["steps"])
                found["diff"] = await conversation.diff()
            assert_holds(found, (CONVERSATIONS | stopped)[name], name)
            trusted = {"keys": RELEASE["signers"]}
            _, verified = await request_api(
                http, "POST", f"conversations/{id}/verifications", json=trusted
            )
            assert (verified["fault"], verified["events"]) == (None, len(events)), name
        listing = await get(http, "conversations?limit=100")
        assert_holds(listing["conversations"], list(listed.values()))
        assert_holds(await get(http, "cost"), RELEASE["cost"])
        hits = (await get(http, "search?words=third"))["hits"]
        assert {hit["conversation"] for hit in hits} == {IDS["fork"]}
        assert (await request_api(http, "GET", f"conversations/{RELEASE['deleted']}"))[0] == 404
        assert [each["name"] for each in await get(http, "secrets")] == ["SAVED"]


async def test_the_replay_and_verify_commands_accept_a_stored_data_folder(home):
    await install("scenarios", "data folder", home)
    assert "5 requests rebuilt" in await handrail("replay", IDS["fork-of-fork"], "--check")
    await handrail("verify", IDS["team"], "--key", *RELEASE["signers"])


async def test_api_keys_keep_their_roles(home):
    await install("scenarios", "data folder", home)
    async with run_gateway() as gateway:
        statuses = {
            name: [
                (await request_api(gateway.client(key), "GET", path))[0]
                for path in ("site", "secrets")
            ]
            for name, key in RELEASE["keys"].items()
        }
    assert statuses == {"observer": [200, 403], "operator": [200, 200], "revoked": [401, 401]}


@pytest.mark.parametrize("source", ["data folder", "backup"])
async def test_conversations_continue_with_their_files_secrets_and_hooks(source, home):
    async def continue_(name):
        async with open_conversation(gateway, IDS[name]) as conversation:
            if name == "fork":
                await conversation.take_over("ada")
                await conversation.release()
            elif name == "failed":
                await conversation.configure(max_steps=10)
            elif name == "waiting" and source != "backup":  # A restore cancels pending actions.
                await conversation.approve((await conversation.summary()).pending[0].action_id)
            output = await follow_up(conversation)
            await check_requests(conversation, (await conversation.summary()).steps)
            return output, await conversation.events()

    await install("scenarios", source, home)
    async with (
        run_gateway("persister") as gateway,
        run_workers_for(gateway.logs["default"], [IDS[name] for name in NOTES]) as model,
    ):
        results = dict(zip(NOTES, await asyncio.gather(*map(continue_, NOTES)), strict=True))
        body = {"model": model.name, "base_url": model.url, "saved_secrets": ["SAVED"]}
        _, new = await request_api(gateway.client("key"), "POST", "conversations", json=body)
        async with open_conversation(gateway, new["id"]) as conversation:
            assert "<secret:SAVED>" in await follow_up(conversation)

    notes = NOTES | ({"waiting": "first\n"} if source == "backup" else {})
    for name, (output, _) in results.items():
        assert output.splitlines()[:-2] == notes[name].splitlines(), name
    masked = f"<secret:OWN> <secret:SAVED>\n{scenarios.SECRETS_DIGEST}  -\n"
    assert results["team"][0] == NOTES["team"] + masked
    assert "made-up" not in str([results, model.requests])
    hook_events = [e for e in results["hooks"][1] if e.seq > CONVERSATIONS["hooks"]["counted"][-1]]
    assert "PreToolUse" in str(payloads(hook_events, "routine"))


@pytest.mark.parametrize("source", ["data folder", "backup"])
async def test_automations_keep_their_runs_and_still_fire(source, home, monkeypatch):
    async def statuses(name):
        return [run["status"] for run in await get(http, f"automations/{name}/runs")]

    async def all_ended():
        ended = await statuses("hook"), await statuses("held")
        # A restore interrupts the active run, and starts no queued run or delivery.
        if source == "backup":
            return ended == (["finished"] * 2, ["skipped", "failed"])
        return ended == (["finished"] * 3, ["finished"] * 2)

    # Keep the fixture's runs visible however old they get.
    monkeypatch.setattr(store, "RECENT_SECONDS", 100 * 365 * 86_400)
    await install("scenarios", source, home)
    held = IDS["run-of-held"]
    async with (
        run_gateway() as gateway,
        run_workers_for(gateway.logs["default"], [held], "automation"),
    ):
        http = gateway.client("key")
        automations = [dict(each) for each in RELEASE["automations"]]
        for each in automations:
            del each["next_run"]
            each["enabled"] &= source != "backup"  # A restore disables every automation.
        assert_holds(await get(http, "automations"), automations)
        for name, runs in RELEASE["runs"].items():
            # After a restore, the runs of `held` are already changing.
            if (name, source) != ("held", "backup"):
                assert_holds((await get(http, f"automations/{name}/runs"))[-len(runs) :], runs)

        [hook] = [each for each in automations if each["name"] == "hook"]
        path = hook["path"]
        if source == "backup":
            definition = {name: hook[name] for name in ("task", "webhook")}
            assert (await request_api(http, "PUT", "automations/hook", json=definition))[0] == 200
        headers, body = scenarios.signed_delivery("new", type="ping", number=3)
        async with aiohttp.request("POST", gateway.url + path, data=body, headers=headers) as sent:
            assert "run" in await sent.json()
        async with open_conversation(gateway, held) as conversation:
            for action in (await conversation.summary()).pending:
                await conversation.approve(action.action_id)
        await eventually(all_ended)  # This includes the queued run and the stored delivery.


@pytest.mark.parametrize("name", ["team", "fork", "rewound", "hooks"])
async def test_an_export_verifies_imports_replays_and_continues(name, monkeypatch):
    file, summary = FOLDER / f"scenarios-{name}.zip", CONVERSATIONS[name]["summary"]
    with ScriptedModel([scenarios.follow_up] * 20) as model:
        monkeypatch.setenv("HANDRAIL_MODEL", model.name)
        monkeypatch.setenv("HANDRAIL_BASE_URL", model.url)
        async with AsyncArchive() as archive:
            assert (await archive.verify(file, keys=RELEASE["signers"])).fault is None
            async with AsyncConversation(id=await archive.import_(file)) as conversation:
                assert (await conversation.summary()).title == summary["title"]
                await check_requests(conversation, summary["steps"])
                assert (await follow_up(conversation)).startswith(NOTES[name])
