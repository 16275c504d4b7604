"""Tests of validating and storing automation definitions."""

import json
from base64 import b64decode

from handrail_bus.nats import records
from tests.support.gateway import request_api
from tests.support.services import FINISH

DAILY = {"task": "Tidy up.", "schedule": {"cron": "0 9 * * *"}}
SLACK = {
    "task": "Go.",
    "webhook": {"source": "slack", "senders": ["U1"]},
    "signing_secret": "made-up-value",
}


async def test_an_invalid_automation_is_refused_with_the_reason(automation_stack):
    await automation_stack.open([], replicas=1)
    for body, why in [
        ({"task": "Go."}, "either a schedule or a webhook"),
        (DAILY | {"schedule": {"cron": "61 * * * *"}}, "schedule.cron: Bad minute"),
        (DAILY | {"schedule": {"cron": "0 0 30 2 *"}}, "schedule.cron"),
        (DAILY | {"schedule": {"cron": "* * * * *", "time_zone": "../etc"}}, "there is no ../etc"),
        (DAILY | {"task": "{{ a b }}"}, "task: that is no JMESPath"),
        (DAILY | {"conversation": {"branch": "main"}}, "name its repository"),
        (SLACK | {"signing_secret": None}, "a webhook needs the one"),
        (SLACK | {"webhook": {"source": "slack"}}, "list its `senders`"),
        (
            SLACK | {"webhook": SLACK["webhook"] | {"api_url": "http://other.invalid"}},
            "HANDRAIL_WEBHOOK_HOSTS",
        ),
    ]:
        status, answer = await request_api(
            automation_stack.http, "PUT", "automations/it", json=body
        )
        assert (status, why in answer["detail"]) == (422, True), answer
    assert await request_api(automation_stack.http, "GET", "automations") == (200, [])


async def test_secrets_are_sealed_and_a_token_is_dropped_when_the_api_url_changes(automation_stack):
    await automation_stack.open([FINISH], replicas=1)
    made = await automation_stack.put(**SLACK, token="made-up-token")
    stored = await records.KeyValueRecordStore(
        automation_stack.log.connection, records.PERMANENT_BUCKET, "automation"
    ).get("it")
    assert "made-up" not in str(made) + stored.data.decode()
    sealed = json.loads(stored.data)["sealed"].values()
    assert [b"made-up" in b64decode(value) for value in sealed] == [False, False]
    again = await automation_stack.put(task="Other.", webhook=SLACK["webhook"])
    assert (again["path"], again["has_token"]) == (made["path"], True)
    elsewhere = SLACK["webhook"] | {"api_url": "http://127.0.0.1:8000"}
    assert not (await automation_stack.put(**SLACK | {"webhook": elsewhere}))["has_token"]

    operator = automation_stack.gateway.client(
        (await automation_stack.gateway.key(role="operate")).key
    )
    assert (await request_api(operator, "GET", "automations"))[1][0]["path"] is None
    assert (await request_api(operator, "POST", "automations/it/runs", json={}))[0] == 201
    [run] = await automation_stack.settled(1)
    assert (run["status"], run["result"]) == ("finished", "Done.")
    assert (await request_api(automation_stack.http, "DELETE", "automations/it"))[0] == 204
    assert (await automation_stack.send(b"{}", {}))[0] == 404
