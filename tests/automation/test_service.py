"""Tests of the automation service's error handling."""

from base64 import b64encode

from handrail_automation import templates
from handrail_automation.runner import AutomationRunner
from handrail_automation.store import AutomationStore
from tests.automation.fake_vendors import SECRET, FakeSlack
from tests.support.gateway import request_api
from tests.support.services import FINISH
from tests.support.waiting import eventually


async def test_a_delivery_whose_secret_cannot_be_unsealed_is_kept_and_blocks_nothing(
    automation_stack,
):
    await automation_stack.open([FINISH], replicas=1)
    hook = {"task": "Go.", "webhook": {"source": "slack", "senders": ["ann"]}}
    await automation_stack.put("other", task="Tidy up.", schedule={"cron": "0 0 29 2 *"})
    await automation_stack.put(**hook, signing_secret=SECRET)
    table = AutomationStore(automation_stack.log.connection, b"").automations
    stored = (await table.refresh())["it"]
    unreadable = {"signing_secret": b64encode(b"sealed to another key" * 5).decode()}
    assert await table.swap("it", stored, stored.model_copy(update={"sealed": unreadable}))

    assert "kept" in (await automation_stack.send(*FakeSlack().delivery("please")))[1]
    await request_api(automation_stack.http, "POST", "automations/other/runs", json={})
    await automation_stack.settled(1, "other")
    await automation_stack.put(**hook, signing_secret=SECRET)
    await automation_stack.settled(1)


async def test_an_exception_in_a_background_job_is_logged(automation_stack, monkeypatch, caplog):
    async def complete_run(self, id):
        raise RuntimeError("out of luck")

    monkeypatch.setattr(AutomationRunner, "complete_run", complete_run)
    await automation_stack.open([], replicas=1)
    await automation_stack.put(task="Tidy up.", schedule={"cron": "0 0 29 2 *"})
    await request_api(automation_stack.http, "POST", "automations/it/runs", json={})
    await eventually(lambda: "RuntimeError: out of luck" in caplog.text)


def test_a_template_expression_without_a_value_is_rendered_as_null():
    facts = {"text": "inf", "list": [1]}
    task = templates.task("{{ &text }} {{ list[::0] }} {{ ceil(to_number(text)) }}", facts)
    assert task.startswith("null null null")
