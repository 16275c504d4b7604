"""Tests of validating and storing automation definitions."""

import json
from base64 import b64decode

from handrail_bus.nats import records
from tests.support.gateway import ask
from tests.support.stack import FINISH

DAILY = {"task": "Tidy up.", "schedule": {"cron": "0 9 * * *"}}
SLACK = {
    "task": "Go.",
    "webhook": {"source": "slack", "senders": ["U1"]},
    "signing_secret": "made-up-value",
}


async def test_an_invalid_automation_is_refused_with_the_reason(office):
    await office.open([], replicas=1)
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
        status, answer = await ask(office.http, "PUT", "automations/it", json=body)
        assert (status, why in answer["detail"]) == (422, True), answer
    assert await ask(office.http, "GET", "automations") == (200, [])


async def test_secrets_are_sealed_and_stay_with_their_service(office):
    await office.open([FINISH], replicas=1)
    made = await office.put(**SLACK, token="made-up-token")
    stored = await records.RecordStore(
        office.log.connection, records.PERMANENT_BUCKET, "automation"
    ).get("it")
    assert "made-up" not in str(made) + stored.data.decode()
    sealed = json.loads(stored.data)["sealed"].values()
    assert [b"made-up" in b64decode(value) for value in sealed] == [False, False]
    again = await office.put(task="Other.", webhook=SLACK["webhook"])
    assert (again["path"], again["has_token"]) == (made["path"], True)
    elsewhere = SLACK["webhook"] | {"api_url": "http://127.0.0.1:8000"}
    assert not (await office.put(**SLACK | {"webhook": elsewhere}))["has_token"]

    operator = office.site.client((await office.site.key(role="operate")).key)
    assert (await ask(operator, "GET", "automations"))[1][0]["path"] is None
    assert (await ask(operator, "POST", "automations/it/runs", json={}))[0] == 201
    [run] = await office.settled(1)
    assert (run["status"], run["result"]) == ("finished", "Done.")
    assert (await ask(office.http, "DELETE", "automations/it"))[0] == 204
    assert (await office.send(b"{}", {}))[0] == 404
