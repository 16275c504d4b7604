"""A fake agent handler, for the tests of the generic worker."""

import asyncio

from handrail_bus.worker.worker import Worker, WorkerConfig
from handrail_schemas.events.payloads import AgentMessage
from tests.support.bus import add


class Replier:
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
            log, "agent", WorkerConfig(pool, **options), lambda session: _Handler(self, session)
        ).running()


class _Handler:
    def __init__(self, replier, session):
        self.replier, self.session = replier, session

    def see(self, event):
        pass

    async def handle(self, work):
        replier, state = self.replier, self.session.state
        replier.attempts.append(state.id)
        try:
            await replier.gate.wait()
        except asyncio.CancelledError:
            replier.cancelled += 1
            raise
        if replier.error:
            raise replier.error
        reply = AgentMessage(turn=work.turn, heard=state.inbox.count, text=replier.name)
        await self.session.append(reply, work.id)


async def begin(log, conversation="c", **settings):
    """Create a conversation and post its task."""
    await add(log, conversation, "user.created", workspace="/w", **settings)
    await add(log, conversation, "user.message", text="task")
