"""A fake agent handler, for the tests of the generic worker."""

import asyncio

from handrail_bus.worker.worker import Worker, WorkerPoolAndCapacityConfig
from handrail_schemas.events.payloads import AgentMessagePayload
from tests.support.bus import append_event


class FakeAgent:
    """Records each attempt, waits for `gate`, and then replies or raises `error`."""

    def __init__(self, name="one", held=False, error=None):
        self.name, self.error = name, error
        self.attempts, self.cancelled = [], 0
        self.gate = asyncio.Event()
        if not held:
            self.gate.set()

    def serve(self, log, pool="default", **options):
        """Return a context manager that runs a worker with this handler."""
        return Worker(
            log,
            "agent",
            WorkerPoolAndCapacityConfig(pool, **options),
            lambda session: _Handler(self, session),
        ).running()


class _Handler:
    def __init__(self, fake_agent, session):
        self.fake_agent, self.session = fake_agent, session

    def on_event(self, event):
        pass

    async def handle(self, work):
        fake_agent, state = self.fake_agent, self.session.state
        fake_agent.attempts.append(state.id)
        try:
            await fake_agent.gate.wait()
        except asyncio.CancelledError:
            fake_agent.cancelled += 1
            raise
        if fake_agent.error:
            raise fake_agent.error
        reply = AgentMessagePayload(turn=work.turn, heard=state.inbox.count, text=fake_agent.name)
        await self.session.append(reply, work.id)


async def create_with_task(log, conversation="c", **settings):
    """Create a conversation and post its task."""
    await append_event(log, conversation, "user.created", workspace="/w", **settings)
    await append_event(log, conversation, "user.message", text="task")
