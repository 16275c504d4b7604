"""Tests of webhook deliveries that arrive while no automation service is running."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from handrail_automation import outgoing_signatures
from handrail_automation.store import AutomationStore
from handrail_core import automation_client, webhook_inbox
from handrail_gateway import webhooks
from handrail_schemas.api.automations import AutomationServiceRpcRequest
from tests.automation.fake_vendors import SECRET, FakeLinear, FakeSlack, hmac_sha256
from tests.support.services import FINISH
from tests.support.waiting import eventually

INBOX_SIZE = 3
STANDARD_SECRET = outgoing_signatures.new_secret()


def github(text):
    body = json.dumps({"comment": {"body": text}, "sender": {"login": "ann"}}).encode()
    return body, {
        "X-GitHub-Event": "issue_comment",
        "X-Hub-Signature-256": f"sha256={hmac_sha256(body)}",
    }


def standard(text):
    now = datetime.now(UTC)
    signature = Webhook(STANDARD_SECRET).sign(text, now, "{}")
    headers = {"webhook-id": text, "webhook-timestamp": str(int(now.timestamp()))}
    return b"{}", headers | {"webhook-signature": signature}


DELIVERIES = {
    "github": github,
    "slack": FakeSlack().delivery,
    "linear": FakeLinear().delivery,
    "standard": standard,
}


def definition(source):
    senders = [] if source == "standard" else ["ann"]
    secret = STANDARD_SECRET if source == "standard" else SECRET
    webhook = {"source": source, "senders": senders}
    return {"task": "Go.", "webhook": webhook, "signing_secret": secret}


@pytest.fixture(autouse=True)
def _small_inbox(monkeypatch):
    monkeypatch.setattr(webhook_inbox, "KEPT_WEBHOOKS", INBOX_SIZE)
    monkeypatch.setattr(webhooks, "SHARE_SECONDS", 0.05)


async def statuses(automation_stack, deliveries):
    return sorted(
        s for s, _ in await asyncio.gather(*(automation_stack.send(*each) for each in deliveries))
    )


async def test_unsigned_forged_and_replayed_deliveries_do_not_fill_the_inbox(
    automation_stack, monkeypatch
):
    monkeypatch.setattr(webhook_inbox, "KEPT_WEBHOOKS", 2 * len(DELIVERIES))
    await automation_stack.open([FINISH] * 2, replicas=0)
    async with automation_stack.replica():
        paths = {
            name: (await automation_stack.put(name, **definition(name)))["path"]
            for name in DELIVERIES
        }
    for source, signed in DELIVERIES.items():
        automation_stack.path, (body, headers) = paths[source], signed("first")
        assert (
            await statuses(automation_stack, [(body, {}), (body + b" ", headers)] * 5) == [401] * 10
        )
        assert await statuses(automation_stack, [(body, headers)] * 10) == [200] * 10
        assert "kept" in (await automation_stack.send(*signed("second")))[1]
    async with automation_stack.replica():
        for source in DELIVERIES:
            assert [run["status"] for run in await automation_stack.settled(2, source)] == [
                "finished"
            ] * 2


async def test_the_inbox_is_bounded_and_accepts_deliveries_again_once_emptied(automation_stack):
    async def emptied():
        return not await inbox.refresh()

    inbox = AutomationStore(automation_stack.log.connection, b"").inbox
    deliveries = [FakeSlack().delivery(str(number), sender="Bob") for number in range(5)]
    await automation_stack.open([], replicas=0)
    async with automation_stack.replica():
        await automation_stack.put(**definition("slack"))
    assert await statuses(automation_stack, deliveries) == [200, 200, 200, 503, 503]
    assert len(await inbox.refresh()) == INBOX_SIZE
    async with automation_stack.replica():
        await eventually(emptied)
    assert await statuses(automation_stack, deliveries) == [200, 200, 200, 503, 503]


async def test_a_gateway_gets_the_secret_of_a_webhook_that_was_saved_on_the_bus(automation_stack):
    async def save(**more):
        request = AutomationServiceRpcRequest(do="put", name="it", body=definition("slack") | more)
        automation_stack.path = (
            await automation_client.send_request(automation_stack.log.connection, request)
        )["path"]

    async def shared():
        return (await table.refresh())["it"].gateway_copy

    table = AutomationStore(automation_stack.log.connection, b"").automations
    await automation_stack.open([], replicas=0)
    async with automation_stack.replica():
        await save()
        await eventually(shared)
    assert await statuses(automation_stack, [(b"{}", {}), FakeSlack().delivery("signed")]) == [
        200,
        401,
    ]
    async with automation_stack.replica():
        await save(signing_secret="made-up-newer-secret")
    assert await statuses(
        automation_stack, [FakeSlack().delivery("signed with the old secret")]
    ) == [401]


async def test_deliveries_that_a_gateway_cannot_verify_yet_are_kept_separately(automation_stack):
    await automation_stack.open([FINISH], replicas=0)
    async with automation_stack.replica():
        checked = (await automation_stack.put("checked", **definition("slack")))["path"]
        await automation_stack.put(**definition("slack"))
    table = AutomationStore(automation_stack.log.connection, b"").automations
    kept = (await table.refresh())["it"]
    assert await table.swap("it", kept, kept.model_copy(update={"gateway_copy": None}))

    assert await statuses(automation_stack, [FakeSlack().delivery("signed")]) == [200]
    assert await statuses(automation_stack, [(b"{}", {})] * 4) == [200, 200, 503, 503]
    automation_stack.path = checked
    assert await statuses(automation_stack, [FakeSlack().delivery("signed")]) == [200]
    async with automation_stack.replica():
        for name in ("it", "checked"):
            assert len(await automation_stack.settled(1, name)) == 1
