from contextlib import AsyncExitStack

import pytest

from handrail.testing import ScriptedModel
from tests.support.gateway import request_api, run_gateway
from tests.support.services import run_services
from tests.support.waiting import eventually


class AutomationStack:
    """A gateway, the workers and replicas of the automation service, with a scripted model."""

    def __init__(self, log, exits):
        self.log, self.exits = log, exits

    async def open(self, script, replicas=2):
        """Start the services, with a model that follows `script`."""
        self.model = self.exits.enter_context(ScriptedModel(script))
        self.gateway = await self.exits.enter_async_context(run_gateway())
        self.http, self.anonymous = self.gateway.client("key"), self.gateway.client("")
        await self.exits.enter_async_context(run_services(self.log))
        for _ in range(replicas):
            await self.exits.enter_async_context(self.replica())

    def replica(self):
        """Return a context manager that runs one replica of the automation service."""
        model = {"model": self.model.name, "base_url": self.model.url}
        return run_services(
            self.log, "automation", together=False, webhook_hosts="127.0.0.1:*", **model
        )

    async def put(self, name="it", **definition):
        """Create or replace an automation, and remember its webhook path."""
        status, made = await request_api(self.http, "PUT", f"automations/{name}", json=definition)
        assert status == 200, made
        self.path = made["path"]
        return made

    async def send(self, body, headers):
        """Deliver a webhook to the latest automation, without an API key."""
        return await request_api(self.anonymous, "POST", self.path, data=body, headers=headers)

    async def runs(self, name="it"):
        """Return the automation's runs, oldest first."""
        return (await request_api(self.http, "GET", f"automations/{name}/runs"))[1][::-1]

    async def settled(self, count, name="it"):
        """Wait until there are at least `count` runs and all have ended, and return them."""

        async def done():
            runs = await self.runs(name)
            over = [run for run in runs if run["status"] in ("finished", "failed", "skipped")]
            return len(over) == len(runs) >= count and runs

        return await eventually(done)


@pytest.fixture
async def automation_stack(log):
    """A stack for automations, which starts when the test calls its `open`."""
    async with AsyncExitStack() as exits:
        yield AutomationStack(log, exits)
