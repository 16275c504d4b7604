"""Tests of reading a deleted conversation whose data is still on the bus."""

import asyncio
from contextlib import aclosing

import aiohttp
import pytest

from handrail import AsyncArchive, Observer
from handrail_core.conversations import ConversationStore
from handrail_core.retention import pruner
from handrail_schemas.events.payloads import ConversationDeletedPayload
from handrail_schemas.events.snapshots import IncrementalGitPackManifest
from tests.support.bus import append_event, read_events, wait_until_idle
from tests.support.gateway import request_api
from tests.support.processes import running
from tests.support.services import FINISH, delegate, run_services, scripted_conversation, sh
from tests.support.waiting import eventually

DELETION = ConversationDeletedPayload(by="ann")


async def create_conversation(log, id, text="Private.", **settings):
    await append_event(log, id, "user.created", workspace="/w", **settings)
    await append_event(log, id, "user.message", text=text)


async def delete(log, id):
    await append_event(log, id, "user.delete", by="ann")


def ids_and_kinds(events):
    return [(event.conversation_id, event.kind) for event in events]


async def test_streams_and_observers_give_only_the_deletion_record(gateway, http, log):
    await create_conversation(log, "c"), await create_conversation(log, "other", "Public.")
    await append_event(log, "other", "user.delete", by=["unreadable, and so void"])
    await delete(log, "c")
    await append_event(log, "c", "user.message", text="Private, and late.")
    await append_event(log, "other", "user.pause")
    wanted = [("other", kind) for kind in ("created", "message", "delete")]
    wanted += [("c", "delete"), ("other", "pause")]

    async with http.ws_connect("stream") as socket:
        frames = [await socket.receive_json() for _ in wanted]
    assert [(each["conversation_id"], each["kind"]) for each in frames] == wanted
    for how in ({}, {"url": gateway, "api_key": "key"}):
        async with aclosing(aiter(Observer("mine", void=True, **how))) as events:
            assert ids_and_kinds([await anext(events) for _ in wanted]) == wanted
    assert ids_and_kinds(await read_events(log, "c")) == [("c", "delete")]


async def test_a_lagging_observer_gets_no_more_of_a_deleted_conversation(log):
    await create_conversation(log, "c"), await create_conversation(log, "other")
    async with aclosing(ConversationStore(log).observe(0)) as events:
        assert ids_and_kinds([await anext(events)]) == [("c", "created")]
        async with aclosing(ConversationStore(log).observe(4)) as ahead:
            await delete(log, "c")
            await anext(ahead)
        assert ids_and_kinds([await anext(events)]) == [("other", "created")]


async def test_an_open_socket_gets_the_deletion_record_and_is_closed(http, log):
    await create_conversation(log, "c")
    async with http.ws_connect("conversations/c/stream") as socket:
        assert [(await socket.receive_json())["kind"] for _ in range(2)] == ["created", "message"]
        await delete(log, "c")
        await append_event(log, "c", "user.message", text="Private, and late.")
        assert (await socket.receive_json())["kind"] == "delete"
        closing = await socket.receive()
    assert (closing.type, closing.data) == (aiohttp.WSMsgType.CLOSE, 1008)


async def test_deleted_blobs_are_refused_unless_another_conversation_needs_them(http, log):
    async def statuses(*blobs):
        return [(await request_api(http, "GET", f"blobs/{blob}"))[0] for blob in blobs]

    piece, shared, unnamed = [await log.blobs.put(data) for data in (b"piece", b"shared", b"new")]
    manifest = (
        IncrementalGitPackManifest(tree="0" * 40, pack=[piece, shared]).model_dump_json().encode()
    )
    snapshot = await log.blobs.put(manifest)
    await log.blobs.put(b"piece")  # Storing the blob again protects it from pruning for a day.
    await create_conversation(log, "c", upload=snapshot), await create_conversation(log, "other")
    await append_event(log, "other", "user.upload", path="a", blob=shared)
    assert await statuses(snapshot, piece) == [200, 200]

    await delete(log, "c")
    assert await statuses(snapshot, piece, shared, unnamed) == [404, 404, 200, 200]
    assert (await request_api(http, "PUT", f"blobs/{snapshot}"))[0] == 404
    assert (await pruner.prune(log)).spared == 1
    assert await log.blobs.get(piece)
    assert await statuses(snapshot, piece, shared) == [404, 404, 200]
    await append_event(log, "other", "user.upload", path="b", blob=piece)
    assert await statuses(piece) == [200]


async def test_no_route_returns_data_of_a_deleted_conversation(http, log):
    await create_conversation(log, "c", "giraffe")
    async with run_services(log, "persister"):
        assert (await request_api(http, "GET", "search?words=giraffe"))[1]["hits"]
        await delete(log, "c")
        assert (await request_api(http, "GET", "search?words=giraffe"))[1]["hits"] == []
        assert (await ConversationStore(log).fetch_signed_heads("c")).heads == []
        for path in ("", "/events", "/files", "/file?path=a", "/archive", "/diff", "/export"):
            assert (await request_api(http, "GET", f"conversations/c{path}"))[0] == 404, path
        assert (await request_api(http, "POST", "conversations/c/verifications", json={}))[0] == 404
        body = {"model": "handrail", "input": "More.", "previous_response_id": "resp_c_2"}
        assert (await request_api(http, "POST", "../../v1/responses", json=body))[0] == 404


@pytest.mark.parametrize("deleted_by", ["the runtime", "the command"])
async def test_deletion_removes_sandboxes_and_copies_including_those_of_sub_agents(
    log, home, workspace, tmp_path, monkeypatch, deleted_by
):
    def step(request):
        is_child = request["messages"][-1]["content"] == "child"
        job = sh("sleep 4321 > /dev/null 2>&1 &")
        return job if is_child else [job, delegate("child", workspace="copy")]

    def leftovers():
        folders = [home / "runtime" / name for name in ("copies", "journal")]
        entries = [entry for folder in folders for entry in folder.glob("*")]
        return entries + running(tmp_path, "sleep", "4321")

    if deleted_by == "the command":
        monkeypatch.setattr(
            "handrail_runtime.worker.service.keep_cleaning_up", lambda *_: asyncio.Event().wait()
        )
    async with run_services(log), scripted_conversation(log, workspace, [step, FINISH]) as (id, _):
        assert len((await wait_until_idle(log, id)).children) == 1
        assert len(running(tmp_path, "sleep", "4321")) == 2
        assert list(home.glob("runtime/copies/*"))
        if deleted_by == "the command":
            async with AsyncArchive() as archive:
                await archive.delete(id)
        else:
            await ConversationStore(log).delete(id, DELETION)
        await eventually(lambda: not leftovers())
    assert not leftovers(), "the runtime wrote its caches into a deleted copy as it stopped"


async def test_a_sub_agent_missing_from_its_parents_log_is_pruned_with_the_parent(log):
    await create_conversation(log, "c")
    await append_event(log, "c", "user.interrupt")
    lineage = {"ancestors": ["c"], "action_id": "d", "agent": {"name": "general"}}
    await append_event(log, "child", "parent.created", workspace="/w", lineage=lineage)
    assert await ConversationStore(log).delete("c", DELETION) == ["c"]
    assert (await pruner.prune(log)).conversations == ["c", "child"]
