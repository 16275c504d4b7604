"""Restoring a backup does not bring back access that was revoked after it was made."""

import io

import pytest

from handrail._launch.bus import open_bus
from handrail._settings import load
from handrail_automation.store import (
    AutomationStore,
    StoredAutomation,
    StoredAutomationRun,
    StoredEventWebhookSubscription,
)
from handrail_bus.admin import restore
from handrail_bus.admin.api_keys import ApiKeyStore
from handrail_bus.admin.backup import back_up
from handrail_core.webhook_inbox import IncomingWebhookOutageBuffer
from handrail_schemas.api.automations import (
    AutomationDefinition,
    IncomingWebhookRequest,
    IncomingWebhookTrigger,
)
from handrail_schemas.api.keys import CreateApiKeyRequest
from handrail_schemas.errors import HandrailError
from tests.support.bus import append_event
from tests.support.gateway import request_api, run_gateway
from tests.support.log_builder import NOON
from tests.support.services import run_services

KEY = bytes(32)


async def back_up_and_switch_home(log, monkeypatch, home):
    await append_event(log, "c", "user.created", workspace="/w")
    await back_up(log.connection, file := io.BytesIO())
    monkeypatch.setenv("HANDRAIL_HOME", str(home))
    return file


async def run_restore(file):
    file.seek(0)
    header = restore.check(file)
    async with open_bus(load(), bare=True) as bus:
        return await restore.restore(bus.log.connection, file, header, 1)


async def test_restored_keys_are_disabled_until_an_admin_enables_them(log, monkeypatch, tmp_path):
    key_store, wanted = ApiKeyStore(log.connection), CreateApiKeyRequest(name="test", role="admin")
    revoked, kept, before = [await key_store.create("default", wanted) for _ in range(3)]
    foreign = await key_store.create("other", wanted)
    await key_store.revoke("default", before.id)
    file = await back_up_and_switch_home(log, monkeypatch, tmp_path / "new")
    await key_store.revoke("default", revoked.id)

    result = await run_restore(file)
    assert {key.id for key in result.suspended.keys} == {revoked.id, kept.id, foreign.id}
    async with run_gateway() as gateway:
        operator = gateway.client("key")
        status, answer = await request_api(
            gateway.client(revoked.key), "PUT", f"keys/{revoked.id}/enabled"
        )
        assert (status, f"keys enable {revoked.id}" in answer["detail"]) == (401, True)
        listed = (await request_api(operator, "GET", "keys"))[1]["keys"]
        assert [key["enabled"] for key in listed] == [False, False]
        for other in (foreign, before):
            assert (await request_api(operator, "PUT", f"keys/{other.id}/enabled"))[0] == 404
        assert (await request_api(operator, "PUT", f"keys/{kept.id}/enabled"))[1]["enabled"] is True
        assert (await request_api(gateway.client(kept.key), "GET", "keys"))[0] == 200
        assert (await request_api(gateway.client(revoked.key), "GET", "keys"))[0] == 401


async def test_restored_webhooks_subscriptions_and_queued_runs_are_disabled(
    log, monkeypatch, tmp_path
):
    store = AutomationStore(log.connection, KEY)
    definition = AutomationDefinition(task="Go.", webhook=IncomingWebhookTrigger(source="standard"))
    hook = StoredAutomation(name="hook", address="a", definition=definition, since=NOON)
    feed = StoredEventWebhookSubscription(
        name="feed", url="http://127.0.0.1:9/", after=0, sealed=""
    )
    run = StoredAutomationRun(
        id="r", automation="hook", address="a", cause="test", at=NOON, task="Go."
    )
    await store.automations.swap("hook", None, hook)
    await store.automations.swap("gone", None, hook)
    await store.automations.swap("gone", hook, None)
    await store.subscriptions.swap("feed", None, feed)
    await store.runs.swap("r", None, run)
    delivery = IncomingWebhookRequest(automation="hook", address="a", headers={}, body="", at=NOON)
    await IncomingWebhookOutageBuffer(log.connection).store_verified(delivery, "one")
    assert await store.inbox.refresh()

    result = await run_restore(await back_up_and_switch_home(log, monkeypatch, tmp_path / "new"))
    assert result.suspended.automations == [("default", "hook")]
    assert result.suspended.subscriptions == [("default", "feed")]
    async with open_bus(load()) as bus:
        store = AutomationStore(bus.log.connection, KEY)
        disabled = hook.model_copy(
            update={"definition": definition.model_copy(update={"enabled": False})}
        )
        assert await store.automations.refresh() == {"hook": disabled}
        assert (await store.subscriptions.refresh())["feed"].enabled is False
        assert (await store.runs.refresh())["r"].status == "skipped"
        assert await store.inbox.refresh() == {}


@pytest.mark.parametrize("service", ["persister", "automation"])
async def test_a_restore_is_refused_while_a_service_is_running(log, monkeypatch, tmp_path, service):
    file = await back_up_and_switch_home(log, monkeypatch, tmp_path / "new")
    async with open_bus(load()) as bus, run_services(bus.log, service):
        with pytest.raises(HandrailError, match=f"The {service} service is connected"):
            await run_restore(file)
