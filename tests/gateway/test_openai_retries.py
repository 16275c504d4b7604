"""Retrying a request under /v1 does not start its task again."""

import asyncio

import pytest

from handrail.testing import ScriptedModel
from tests.support.bus import read_events, wait_for_state
from tests.support.gateway import request_api, run_gateway
from tests.support.services import FINISH, WORKERS, run_services, sh
from tests.support.waiting import eventually

BODY = {"model": "handrail", "messages": [{"role": "user", "content": "Go."}]}
KEY = {"Idempotency-Key": "first"}
RETRY = {"X-Stainless-Retry-Count": "1"}


@pytest.mark.parametrize(("first_headers", "retry_headers"), [(KEY, KEY), ({}, RETRY)])
async def test_a_retry_after_a_time_out_resumes_the_turn(log, first_headers, retry_headers):
    with ScriptedModel([sh("sleep 600"), FINISH]) as model:
        async with (
            run_services(log, *WORKERS),
            run_gateway(model=model.name, base_url=model.url) as served,
        ):
            http = served.client("key")

            def complete(headers):
                return request_api(http, "POST", "/v1/chat/completions", json=BODY, headers=headers)

            attempt = asyncio.create_task(complete(first_headers))
            await eventually(lambda: model.requests)
            [id] = await log.conversations()
            await wait_for_state(log, id, lambda state: state.claimed)
            attempt.cancel()
            await wait_for_state(log, id, lambda state: state.status == "paused")
            status, answer = await complete(retry_headers)
            assert (status, answer["choices"][0]["message"]["content"]) == (200, "Done.")
            if retry_headers is KEY:
                assert await complete(KEY) == (200, answer)
    assert list(await log.conversations()) == [id]
    assert [e.kind for e in await read_events(log, id) if e.actor == "user"] == [
        "created",
        "message",
        "interrupt",
        "resume",
    ]
