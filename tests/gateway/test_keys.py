"""Tests of creating, checking and revoking API keys."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest
from nats.js.api import StorageType

from handrail._backends.gateway_client import GatewayClient
from handrail_bus.admin import api_keys
from handrail_bus.admin.api_keys import KEY_STREAM, ApiKeyStore
from handrail_bus.nats import connection
from handrail_schemas.api.keys import CreateApiKeyRequest
from handrail_schemas.errors import HandrailError, InvalidInputError, ServiceUnavailableError
from handrail_schemas.fold.state import ConversationState
from tests.support.bus import through_proxy
from tests.support.gateway import bearer, request_api, run_gateway
from tests.support.waiting import eventually

NEW_KEY = CreateApiKeyRequest(name="test", role="observe")


@pytest.fixture
async def running_gateway():
    async with run_gateway() as running_gateway:
        yield running_gateway


@pytest.fixture
async def conversation(running_gateway):
    return (await request_api(running_gateway.client("key"), "POST", "conversations", json={}))[1][
        "id"
    ]


async def test_a_key_is_shown_once_and_stored_as_a_digest(running_gateway, log):
    admin = running_gateway.client("key")
    _, issued = await request_api(admin, "POST", "keys", json={"name": "CI", "role": "operate"})
    key = issued.pop("key")
    assert (issued["tenant"], issued["created_by"]) == ("default", "HANDRAIL_API_KEY")
    assert await request_api(admin, "GET", "keys") == (200, {"keys": [issued]})
    async with log.connection.jetstream() as jetstream:
        config = (await jetstream.stream_info(KEY_STREAM)).config
        stored = (await jetstream.get_msg(KEY_STREAM, 1)).data.decode()
    assert (config.storage, config.allow_direct) == (StorageType.FILE, False)
    assert (issued["id"] in stored, key[-64:] in stored) == (True, False)


async def test_another_replica_accepts_a_new_key_at_once_and_a_revocation_within_seconds(
    running_gateway, conversation
):
    path, admin = f"conversations/{conversation}", running_gateway.client("key")
    async with run_gateway() as other:
        new_key = (await running_gateway.key()).key
        assert (await request_api(other.client(new_key), "GET", path))[0] == 200
        _, issued = await request_api(admin, "POST", "keys", json=NEW_KEY.model_dump())
        http = other.client(issued["key"])
        async with http.ws_connect(f"{path}/stream") as socket:
            await socket.receive_json()
            await request_api(admin, "DELETE", f"keys/{issued['id']}")
            closing = await socket.receive(timeout=5)
        assert (closing.type, closing.data) == (aiohttp.WSMsgType.CLOSE, 1008)
        assert (await request_api(http, "GET", path))[0] == 401


async def test_a_request_that_is_held_open_does_not_outlive_its_key(running_gateway):
    issued, admin = await running_gateway.key(), running_gateway.client("key")

    async def late_body():  # The body is sent only after the gateway has checked the key.
        await request_api(admin, "DELETE", f"keys/{issued.id}")
        yield NEW_KEY.model_dump_json().encode()

    how = {"data": late_body(), "expect100": True, "headers": {"Content-Type": "application/json"}}
    assert (await request_api(running_gateway.client(issued.key), "POST", "keys", **how))[0] == 401
    assert await request_api(admin, "GET", "keys") == (200, {"keys": []})


async def test_a_client_that_watches_is_told_when_its_key_expires(running_gateway, conversation):
    issued = await running_gateway.key(expires_at=datetime.now(UTC) + timedelta(seconds=3))
    client = GatewayClient(running_gateway.url, issued.key)
    running_gateway.exits.push_async_callback(client.aclose)
    items = client.watch(ConversationState(conversation))
    assert (await anext(items)).kind == "created"
    with pytest.raises(HandrailError, match="refused the key"):
        await anext(items)
    status, problem = await request_api(running_gateway.client(issued.key), "GET", "keys")
    assert (status, "has expired" in problem["detail"]) == (401, True)


async def test_the_configured_key_works_only_for_its_tenant():
    async with (
        run_gateway(tenant="b", tenants="a,b") as both,
        run_gateway(tenant="b", tenants="a") as without,
    ):
        _, issued = await request_api(both.client("key"), "POST", "keys", json=NEW_KEY.model_dump())
        status, problem = await request_api(without.client("key"), "GET", "keys")
    assert (issued["tenant"], status) == ("b", 403)
    assert "tenant b, which this gateway does not serve" in problem["detail"]


async def test_requests_with_bad_keys_share_reads_of_the_key_bucket(running_gateway, log):
    await running_gateway.key()
    http, reads, began = running_gateway.client(None), [], time.monotonic()
    async with log.connection.subscribe(f"$JS.API.STREAM.INFO.{KEY_STREAM}", reads.append):
        await log.last_seq()  # This round trip ensures that the subscription is in place.
        keys = [f"hr_{n:016x}_{'0' * 64}" for n in range(1000)]
        answers = await asyncio.gather(
            *(request_api(http, "GET", "keys", headers=bearer(k)) for k in keys)
        )
    assert {status for status, _ in answers} == {401}
    assert 0 < len(reads) <= min(250, 1 + (time.monotonic() - began) / api_keys.SPACING_SECONDS)


async def test_no_key_is_accepted_while_the_bucket_cannot_be_read(bus, monkeypatch):
    monkeypatch.setattr(connection, "REQUEST_SECONDS", 1)
    async with through_proxy(bus) as (log, proxy):
        key_store = ApiKeyStore(log.connection)
        issued = await key_store.create("default", NEW_KEY)
        assert await key_store.identify(issued.key)
        proxy.refusing = True
        proxy.cut()

        async def refused():
            return not await key_store.identify(issued.key)

        with pytest.raises(ServiceUnavailableError):
            await eventually(refused)
        proxy.refusing = False
        await eventually(lambda: log.connection.connected)
        assert await key_store.identify(issued.key)


@pytest.mark.parametrize("wipe", ["purge_stream", "delete_stream"])
async def test_wiping_the_bucket_invalidates_its_keys(log, wipe):
    reader = ApiKeyStore(log.connection)
    await reader.create("default", NEW_KEY)
    assert len(await reader.list("default")) == 1
    async with log.connection.jetstream() as jetstream:
        await getattr(jetstream, wipe)(KEY_STREAM)
    new = await ApiKeyStore(log.connection).create("default", NEW_KEY)
    assert [key.id for key in await reader.list("default")] == [new.id]


async def test_the_number_of_keys_per_tenant_is_limited(log, monkeypatch):
    monkeypatch.setattr(api_keys, "KEYS_PER_TENANT", 1)
    key_store = ApiKeyStore(log.connection)
    first = await key_store.create("a", NEW_KEY)
    await key_store.create("b", NEW_KEY)
    with pytest.raises(InvalidInputError, match="Revoke some"):
        await key_store.create("a", NEW_KEY)
    await key_store.revoke("a", first.id)
    await key_store.create("a", NEW_KEY)
