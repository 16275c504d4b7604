"""Tests of `Idempotency-Key`, with two gateways on one bus."""

import asyncio
import json
from base64 import b64decode

import pytest

from handrail_bus.nats.records import EXPIRING_BUCKET, KeyValueRecordStore
from handrail_core.conversations import ConversationStore
from handrail_gateway.middleware import idempotency_records
from handrail_gateway.middleware.idempotency_records import RECORD_KIND, IdempotencyRecordClient
from handrail_schemas.errors import ServiceUnavailableError
from tests.support.gateway import request_api, run_gateway

TASK = {"task": "Tidy up."}


def key_header(key="first"):
    return {"Idempotency-Key": key}


@pytest.fixture
async def gateways(log):
    async with run_gateway("persister") as one, run_gateway() as other:
        yield one.client("key"), other.client("key"), one


async def messages(log, id):
    return [e.payload["text"] async for e in log.read(id) if e.kind == "message"]


async def records(log):
    return [
        each.data
        async for each in KeyValueRecordStore(log.connection, EXPIRING_BUCKET, RECORD_KIND).since(0)
    ]


async def test_concurrent_duplicates_on_two_gateways_create_one_conversation(gateways, log):
    one, other, _ = gateways
    repeats = [
        request_api(h, "POST", "conversations", json=TASK, headers=key_header())
        for h in (one, other) * 4
    ]
    first, *rest = await asyncio.gather(*repeats)
    assert first[0] == 201
    assert rest == [first] * 7
    async with run_gateway() as restarted:
        http = restarted.client("key")
        async with http.post("conversations", json=TASK, headers=key_header()) as again:
            assert (again.status, await again.json()) == first
            assert again.headers["Idempotent-Replayed"] == "true"
    assert list(await log.conversations()) == [first[1]["id"]]
    assert await messages(log, first[1]["id"]) == ["Tidy up."]


async def test_each_creating_route_is_idempotent(gateways, log):
    one, other, _ = gateways
    at = "conversations/" + (await request_api(one, "POST", "conversations", json=TASK))[1]["id"]
    export = (await request_api(one, "GET", f"{at}/export"))[1]
    requests = {
        f"{at}/events": {"json": {"kind": "message", "payload": {"text": "More."}}},
        f"{at}/forks": {"json": {}},
        "imports": {"data": export},
        "keys": {"json": {"name": "wall", "role": "observe"}},
    }
    for path, how in requests.items():
        first, second = await asyncio.gather(
            *(
                request_api(http, "POST", path, headers=key_header(path), **how)
                for http in (one, other)
            )
        )
        assert first[0] == 201, first
        assert second == first
    assert await messages(log, at.partition("/")[2]) == ["Tidy up.", "More."]
    assert len(await log.conversations()) == 3
    assert len((await request_api(one, "GET", "keys"))[1]["keys"]) == 1


async def test_an_idempotency_key_is_scoped_to_one_request_and_one_caller(gateways, log):
    one, other, served = gateways
    _, made = await request_api(one, "POST", "conversations", json=TASK, headers=key_header())
    for path, body in [("conversations", {"task": "Another."}), ("blobs", TASK)]:
        status, problem = await request_api(other, "POST", path, json=body, headers=key_header())
        assert status == 422
        assert "already used for a request with another route or body" in problem["detail"]
    colleague = served.client((await served.key()).key)
    status, theirs = await request_api(
        colleague, "POST", "conversations", json=TASK, headers=key_header()
    )
    assert status == 201
    assert set(await log.conversations()) == {made["id"], theirs["id"]}
    assert theirs["id"] != made["id"]


async def test_a_refused_request_can_be_corrected_and_an_invalid_key_is_explained(gateways):
    one, *_ = gateways
    assert (
        await request_api(one, "POST", "conversations", json={"tusk": 1}, headers=key_header())
    )[0] == 422
    assert (await request_api(one, "POST", "conversations", json=TASK, headers=key_header()))[
        0
    ] == 201
    for key in ("", "k" * 257):
        status, problem = await request_api(
            one, "POST", "conversations", json=TASK, headers=key_header(key)
        )
        assert (status, problem["detail"]) == (
            422,
            "Idempotency-Key must have 1 to 256 characters.",
        )


async def test_a_new_api_key_is_not_stored_in_the_clear(gateways, log):
    body = {"name": "wall screen", "role": "observe"}
    for _ in range(2):  # The second request returns only after the response is stored.
        _, made = await request_api(gateways[0], "POST", "keys", json=body, headers=key_header())
    [record] = await records(log)
    stored = record + b64decode(json.loads(record)["response"], "-_")
    assert made["key"].encode() not in stored
    assert b"wall screen" not in stored


async def test_a_retry_completes_a_request_that_failed_halfway(gateways, log, monkeypatch):
    async def fail(*_):
        raise ServiceUnavailableError("The bus did not answer.")

    one, other, _ = gateways
    with monkeypatch.context() as patch:
        patch.setattr(ConversationStore, "post", fail)
        assert (await request_api(one, "POST", "conversations", json=TASK, headers=key_header()))[
            0
        ] == 503
    status, made = await request_api(
        other, "POST", "conversations", json=TASK, headers=key_header()
    )
    assert status == 201
    assert list(await log.conversations()) == [made["id"]]
    assert await messages(log, made["id"]) == ["Tidy up."]


async def test_a_retry_creates_no_duplicate_if_the_gateway_died_before_storing_the_response(
    gateways, log, monkeypatch
):
    write, lost = IdempotencyRecordClient.write, asyncio.Queue()

    async def lose_the_last_write(self, attempt):
        if attempt.state == "running":
            return await write(self, attempt)
        return lost.put_nowait(attempt)

    one, other, _ = gateways
    new_key = {"json": {"name": "wall", "role": "observe"}, "headers": key_header("key")}
    monkeypatch.setattr(idempotency_records, "LEASE_SECONDS", 0.2)
    with monkeypatch.context() as patch:
        patch.setattr(IdempotencyRecordClient, "write", lose_the_last_write)
        _, made = await request_api(one, "POST", "conversations", json=TASK, headers=key_header())
        await request_api(one, "POST", "keys", **new_key)
        await lost.get(), await lost.get()

    status, again = await request_api(
        other, "POST", "conversations", json=TASK, headers=key_header()
    )
    assert (status, again["id"]) == (201, made["id"])
    _, page = await request_api(other, "GET", f"conversations/{made['id']}/events")
    assert [e["kind"] for e in page["events"] if not e["void"]] == ["created", "message"]

    status, problem = await request_api(other, "POST", "keys", **new_key)
    assert status == 409
    assert "may have taken effect, so it is not run again" in problem["detail"]
    assert len((await request_api(one, "GET", "keys"))[1]["keys"]) == 1


async def test_a_duplicate_waits_for_a_slow_request_beyond_the_lease_time(
    gateways, log, monkeypatch
):
    fork = ConversationStore.fork

    async def slow_fork(*arguments, **more):
        await asyncio.sleep(1.5)
        return await fork(*arguments, **more)

    one, other, _ = gateways
    _, source = await request_api(one, "POST", "conversations", json=TASK)
    path = f"conversations/{source['id']}/forks"
    monkeypatch.setattr(idempotency_records, "LEASE_SECONDS", 1)
    monkeypatch.setattr(idempotency_records, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(ConversationStore, "fork", slow_fork)
    first, second = await asyncio.gather(
        *(request_api(http, "POST", path, json={}, headers=key_header()) for http in (one, other))
    )
    assert first[0] == 201
    assert second == first
    assert len(await log.conversations()) == 2
