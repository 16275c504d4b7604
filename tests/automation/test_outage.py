"""Deliveries that come while no automation service answers."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from handrail_automation import signatures
from handrail_automation.store import AutomationStore
from handrail_core import automation_client, webhook_inbox
from handrail_gateway import webhooks
from handrail_schemas.api.automations import AutomationRequest
from tests.automation.vendors import SECRET, Linear, Slack, mac
from tests.support.stack import FINISH
from tests.support.waiting import eventually

ROOM = 3
STANDARD_SECRET = signatures.new_secret()


def github(text):
    body = json.dumps({"comment": {"body": text}, "sender": {"login": "ann"}}).encode()
    return body, {"X-GitHub-Event": "issue_comment", "X-Hub-Signature-256": f"sha256={mac(body)}"}


def standard(text):
    now = datetime.now(UTC)
    signature = Webhook(STANDARD_SECRET).sign(text, now, "{}")
    headers = {"webhook-id": text, "webhook-timestamp": str(int(now.timestamp()))}
    return b"{}", headers | {"webhook-signature": signature}


DELIVERIES = {
    "github": github,
    "slack": Slack().delivery,
    "linear": Linear().delivery,
    "standard": standard,
}


def definition(source):
    senders = [] if source == "standard" else ["ann"]
    secret = STANDARD_SECRET if source == "standard" else SECRET
    webhook = {"source": source, "senders": senders}
    return {"task": "Go.", "webhook": webhook, "signing_secret": secret}


@pytest.fixture(autouse=True)
def _little_room(monkeypatch):
    monkeypatch.setattr(webhook_inbox, "KEPT_WEBHOOKS", ROOM)
    monkeypatch.setattr(webhooks, "SHARE_SECONDS", 0.05)


async def statuses(office, deliveries):
    return sorted(s for s, _ in await asyncio.gather(*(office.send(*each) for each in deliveries)))


async def test_unsigned_forged_and_replayed_deliveries_take_no_room(office, monkeypatch):
    monkeypatch.setattr(webhook_inbox, "KEPT_WEBHOOKS", 2 * len(DELIVERIES))
    await office.open([FINISH] * 2, replicas=0)
    async with office.replica():
        paths = {name: (await office.put(name, **definition(name)))["path"] for name in DELIVERIES}
    for source, signed in DELIVERIES.items():
        office.path, (body, headers) = paths[source], signed("first")
        assert await statuses(office, [(body, {}), (body + b" ", headers)] * 5) == [401] * 10
        assert await statuses(office, [(body, headers)] * 10) == [200] * 10
        assert "kept" in (await office.send(*signed("second")))[1]
    async with office.replica():
        for source in DELIVERIES:
            assert [run["status"] for run in await office.settled(2, source)] == ["finished"] * 2


async def test_the_inbox_is_bounded_and_accepts_deliveries_again_once_emptied(office):
    async def emptied():
        return not await inbox.refresh()

    inbox = AutomationStore(office.log.connection, b"").inbox
    deliveries = [Slack().delivery(str(number), sender="Bob") for number in range(5)]
    await office.open([], replicas=0)
    async with office.replica():
        await office.put(**definition("slack"))
    assert await statuses(office, deliveries) == [200, 200, 200, 503, 503]
    assert len(await inbox.refresh()) == ROOM
    async with office.replica():
        await eventually(emptied)
    assert await statuses(office, deliveries) == [200, 200, 200, 503, 503]


async def test_a_gateway_gets_the_secret_of_a_webhook_that_was_saved_on_the_bus(office):
    async def save(**more):
        order = AutomationRequest(do="put", name="it", body=definition("slack") | more)
        office.path = (await automation_client.order(office.log.connection, order))["path"]

    async def shared():
        return (await table.refresh())["it"].gateway_copy

    table = AutomationStore(office.log.connection, b"").automations
    await office.open([], replicas=0)
    async with office.replica():
        await save()
        await eventually(shared)
    assert await statuses(office, [(b"{}", {}), Slack().delivery("signed")]) == [200, 401]
    async with office.replica():
        await save(signing_secret="made-up-newer-secret")
    assert await statuses(office, [Slack().delivery("signed with the old secret")]) == [401]


async def test_deliveries_that_a_gateway_cannot_verify_yet_are_kept_separately(office):
    await office.open([FINISH], replicas=0)
    async with office.replica():
        checked = (await office.put("checked", **definition("slack")))["path"]
        await office.put(**definition("slack"))
    table = AutomationStore(office.log.connection, b"").automations
    kept = (await table.refresh())["it"]
    assert await table.swap("it", kept, kept.model_copy(update={"gateway_copy": None}))

    assert await statuses(office, [Slack().delivery("signed")]) == [200]
    assert await statuses(office, [(b"{}", {})] * 4) == [200, 200, 503, 503]
    office.path = checked
    assert await statuses(office, [Slack().delivery("signed")]) == [200]
    async with office.replica():
        for name in ("it", "checked"):
            assert len(await office.settled(1, name)) == 1
