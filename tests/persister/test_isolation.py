"""A failure in one conversation's fold or database rows affects no other conversation."""

import io
import json

import pytest

from handrail import AsyncArchive
from handrail._launch import services
from handrail._launch.storage import keys
from handrail._settings import load
from handrail_bus.admin import backup
from handrail_core.conversations import ConversationStore
from handrail_persister import rows
from handrail_persister.service import rebuild
from handrail_schemas.events import payloads
from handrail_schemas.events.costs import Cost
from handrail_schemas.fold.rules.registry import RULE_BY_PAYLOAD
from handrail_schemas.rpc.queries import ConversationListQuery, CostQuery, EventTextSearchQuery
from tests.support.bus import append_event, append_raw
from tests.support.gateway import request_api, run_gateway
from tests.support.services import run_services


def break_a_rule(monkeypatch):
    rule = RULE_BY_PAYLOAD[payloads.UserMessagePayload]

    def broken(state, message, event):
        if state.id == "bad":
            raise KeyError("planted")
        return rule(state, message, event)

    monkeypatch.setitem(RULE_BY_PAYLOAD, payloads.UserMessagePayload, broken)


def break_for_one(monkeypatch, name, is_bad):
    original = getattr(rows, name)

    def broken(subject):
        if is_bad(subject):
            raise KeyError("planted")
        return original(subject)

    monkeypatch.setattr(rows, name, broken)


def break_the_summary(monkeypatch):
    break_for_one(monkeypatch, "summarize", lambda state: state.id == "bad")


def break_the_search_terms(monkeypatch):
    break_for_one(monkeypatch, "terms_of", lambda event: event.conversation_id == "bad")


async def create_conversation(log, id):
    await append_event(log, id, "user.created", workspace="/w")
    await append_event(log, id, "user.message", text=f"giraffe {id}")


async def errors(log):
    return {
        s.id: s.error
        for s in (await ConversationStore(log).list(ConversationListQuery())).conversations
    }


@pytest.mark.parametrize("fault", [break_a_rule, break_the_summary, break_the_search_terms])
async def test_a_broken_conversation_can_be_listed_exported_and_deleted_and_others_continue(
    log, monkeypatch, tmp_path, fault
):
    fault(monkeypatch)
    for id in ("before", "bad", "after"):
        await create_conversation(log, id)
    async with AsyncArchive() as archive, run_gateway() as gateway:
        found = await errors(log)
        assert "planted" in found.pop("bad")
        assert found == {"before": None, "after": None}
        await append_event(log, "bad", "user.pause")
        assert "planted" in (await errors(log))["bad"], "a later event hid the cause"
        assert {hit.conversation for hit in (await archive.search("giraffe")).hits} >= set(found)

        http = gateway.client("key")
        async with http.ws_connect("stream") as socket:
            assert [(await socket.receive_json())["seq"] for _ in range(7)] == [*range(1, 8)]
        async with http.ws_connect("conversations/bad/stream?summaries=true") as socket:
            assert [(await socket.receive_json())["seq"] for _ in range(3)] == [3, 4, 7]
        assert await backup.back_up(log.connection, io.BytesIO()) == 7
        assert await rebuild(log, services.database(load()), keys.chain_key(load())) == 7

        await archive.export("bad", file := tmp_path / "bad.zip")
        assert (await archive.verify(file)).fault is None
        for id in ("bad", "after"):
            await append_event(log, id, "user.interrupt")
        assert (await request_api(http, "DELETE", "conversations/bad?by=ann"))[0] == 200
        await archive.delete("after")  # Deleting through the archive also prunes.
        assert await errors(log) == {"before": None}
    assert await log.conversations() == ["before"]


@pytest.mark.usefixtures("database")
async def test_a_value_that_the_database_refuses_affects_only_its_conversation(log, monkeypatch):
    dump = Cost.model_dump

    def too_large(cost, **how):
        return dump(cost, **how) | ({"input_tokens": 2**70} if cost.input_tokens == 13 else {})

    monkeypatch.setattr(Cost, "model_dump", too_large)
    for id, tokens in (("bad", 13), ("good", 5)):
        await create_conversation(log, id)
        body = {"schema_version": 1, "idempotency_key": "k", "cost": {"input_tokens": tokens}}
        await append_raw(log, f"handrail.default.{id}.agent.nudge", json.dumps(body).encode())
    async with run_services(log, "persister"):
        found, source = await errors(log), ConversationStore(log)
        assert "missing from search and costs" in found["bad"]
        assert found["good"] is None
        assert (await source.cost(CostQuery())).total.input_tokens == 5
        assert (await source.verify("bad")).fault is None
        assert (await source.search(EventTextSearchQuery(words="good"))).hits
