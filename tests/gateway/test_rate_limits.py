"""Tests of the limits on each key's request rate and sockets."""

import asyncio
from contextlib import aclosing

import aiohttp
import pytest

from handrail._backends import gateway_client as client_module
from handrail._backends.gateway_client import GatewayClient
from handrail_gateway.auth.rate_limiter import RateLimiter
from handrail_gateway.http_errors import HttpRejection
from handrail_schemas import limits
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.events.payloads import ConversationCreatedPayload
from handrail_schemas.events.snapshots import PIECE_BYTES
from handrail_schemas.fold.state import ConversationState
from tests.support.gateway import request_api, run_gateway


def sdk_client(served):
    served.exits.push_async_callback((client := GatewayClient(served.url, "key")).aclose)
    return client


def test_the_rate_limit_refills_evenly_and_idle_keys_are_forgotten():
    now = 0
    throttle = RateLimiter(6, 1, lambda: now)
    for _ in range(6):
        throttle.admit_request("a")
    for now, wait in [(0, "10"), (7.5, "3")]:  # noqa: B007
        with pytest.raises(HttpRejection) as refused:
            throttle.admit_request("a")
        assert refused.value.headers["Retry-After"] == wait
    now = 10
    throttle.admit_request("a")
    now = 71
    throttle.admit_request("b")
    assert list(throttle._buckets) == ["b"]


def test_the_default_rate_allows_the_largest_upload_and_fifty_reconnecting_clients():
    now = 0
    throttle = RateLimiter(limits.REQUESTS_PER_MINUTE, limits.SOCKETS_PER_KEY, lambda: now)
    for _ in range(limits.CHECKPOINT_BYTES // PIECE_BYTES):
        throttle.admit_request("key")
    while (now := now + 0.3) < 600:
        for _ in range(50):
            throttle.admit_request("key")


async def test_a_key_over_its_rate_waits_and_the_others_do_not():
    async with run_gateway(requests_per_minute=20) as served:
        http, other = served.client("key"), served.client((await served.key()).key)
        answers = await asyncio.gather(*(http.get("missing") for _ in range(30)))
        refused = [answer for answer in answers if answer.status == 429]
        assert 0 < len(refused) <= 10
        assert {answer.headers["Retry-After"] for answer in refused} <= {"1", "2", "3"}
        assert (
            (await request_api(other, "GET", "keys"))[0]
            == (await request_api(http, "GET", "/ready"))[0]
            == 200
        )

        client, statuses = sdk_client(served), []

        async def note(request, handler):
            statuses.append((answer := await handler(request)).status)
            return answer

        while 429 not in statuses:
            assert len(statuses) < 20
            await client.call(
                "POST", "/conversations", retry_seconds=0, json={}, middlewares=[note]
            )
        # The first retry was accepted, so the client waited long enough.
        assert (statuses.count(429), statuses[-1]) == (1, 201)
        assert len(await served.logs["default"].conversations()) == statuses.count(201)


async def test_the_number_of_sockets_per_key_is_limited(monkeypatch):
    async with run_gateway(sockets_per_key=1) as served:
        http, client = served.client("key"), sdk_client(served)
        id = await client.create(ConversationCreatedPayload(workspace="/work"))
        path = f"conversations/{id}/stream"
        async with http.ws_connect(path):
            with pytest.raises(aiohttp.WSServerHandshakeError, match="429"):
                await http.ws_connect(path)
            await (await served.client((await served.key()).key).ws_connect(path)).close()
            with monkeypatch.context() as patch:
                patch.setattr(client_module, "MAX_RETRY_SECONDS", 1)
                with pytest.raises(ServiceUnavailableError, match="too many WebSockets"):
                    await anext(client.watch(ConversationState(id)))
        async with aclosing(client.watch(ConversationState(id))) as items:
            assert (await anext(items)).kind == "created"
