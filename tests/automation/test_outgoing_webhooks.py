"""Tests of outgoing webhooks, which the Standard Webhooks project's own library verifies."""

import time

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from tests.support.bus import append_event
from tests.support.gateway import request_api
from tests.support.http import server
from tests.support.waiting import eventually


class Receiver:
    def __init__(self):
        self.attempts, self.accepted, self.answer = [], {}, lambda: web.Response()

    async def handle(self, request):
        body = Webhook(self.secret).verify(await request.read(), dict(request.headers))
        messages = [(e["conversation_id"], e["payload"]["text"]) for e in body["data"]["events"]]
        self.attempts.append((time.monotonic(), id := request.headers["webhook-id"], messages))
        if (response := self.answer()).status == 200:
            assert self.accepted.setdefault(id, messages) == messages
        return response

    @property
    def texts(self):
        return [each for batch in self.accepted.values() for each in batch]


@pytest.fixture
async def receiver(automation_stack):
    await automation_stack.open([], replicas=0)
    for id in "ab":
        await append_event(automation_stack.log, id, "user.created", workspace="/w", pool="nobody")
    await append_event(automation_stack.log, "a", "user.message", text="before")
    receiver = Receiver()
    receiver.url = await automation_stack.exits.enter_async_context(server(receiver.handle))
    async with automation_stack.replica():
        subscription = {"url": receiver.url, "kinds": ["user.mess*"]}
        receiver.secret = (
            await request_api(automation_stack.http, "PUT", "subscriptions/it", json=subscription)
        )[1]["secret"]
    return receiver


async def post_messages(automation_stack, numbers):
    messages = [("ab"[n % 2], str(n)) for n in numbers]
    for id, text in messages:
        await append_event(automation_stack.log, id, "user.message", key=text, text=text)
        await append_event(automation_stack.log, id, "user.message", key=text, text="void")
        await append_event(automation_stack.log, id, "user.settings")
    return messages


@pytest.mark.parametrize("seconds", [2, pytest.param(60, marks=pytest.mark.slow)])
async def test_an_outage_and_a_change_of_replica_lose_and_reorder_nothing(
    automation_stack, receiver, seconds
):
    messages, until = await post_messages(automation_stack, range(5)), time.monotonic() + seconds
    receiver.answer = lambda: web.Response(status=503 if time.monotonic() < until else 200)
    async with automation_stack.replica():
        await eventually(lambda: receiver.attempts)
        again = {"url": receiver.url, "kinds": ["user.mess*"]}
        assert (await request_api(automation_stack.http, "PUT", "subscriptions/it", json=again))[
            0
        ] == 200
    messages += await post_messages(automation_stack, range(5, 150))
    async with automation_stack.replica(), automation_stack.replica():
        await eventually(lambda: time.monotonic() > until - seconds / 2)
        await eventually(lambda: len(receiver.texts) >= len(messages))
        [listed] = (await request_api(automation_stack.http, "GET", "subscriptions"))[1]
    assert (receiver.texts, listed["secret"]) == (messages, None)
    assert receiver.attempts[0][1:] == receiver.attempts[1][1:]
    assert 3 <= len(receiver.accepted) < len(receiver.attempts) < 15


async def test_delivery_honours_retry_delays_follows_no_redirect_and_stops_at_410(
    automation_stack, receiver
):
    moved = web.Response(status=307, headers={"Location": "/elsewhere", "Retry-After": "2"})
    answers = [moved, web.Response(status=410)]
    receiver.answer = lambda: answers.pop(0) if answers else web.Response()
    messages = await post_messages(automation_stack, [1])

    async def is_off():
        return not (await request_api(automation_stack.http, "GET", "subscriptions"))[1][0][
            "enabled"
        ]

    async with automation_stack.replica():
        await eventually(is_off)
        [first, second] = (attempt[0] for attempt in receiver.attempts)
        assert second - first >= 2
        subscription = {"url": receiver.url, "kinds": ["user.message"]}
        assert (
            await request_api(automation_stack.http, "PUT", "subscriptions/it", json=subscription)
        )[1]["secret"] is None
        await eventually(lambda: receiver.texts == messages)
        status, answer = await request_api(
            automation_stack.http, "PUT", "subscriptions/other", json={"url": "https://a.invalid"}
        )
        assert (status, "Nothing may be sent to a.invalid:443" in answer["detail"]) == (422, True)
