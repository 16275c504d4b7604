"""Answers an orchestrator's probes, for any served process.

/alive says only that the event loop is running. A restart would not fix a lost bus, and would cut
a drain short, so those two conditions show only in /ready.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from handrail._launch.services import listen
from handrail_bus.nats.connection import NatsConnection
from handrail_schemas.errors import HandrailError


@dataclass
class ProcessReadinessState:
    """The state of a process, from which its readiness probe is answered."""

    connection: NatsConnection | None = None
    """Set once every service has started."""
    draining: bool = False

    @property
    def not_ready_reason(self) -> str | None:
        """Why the process should be given no work."""
        if self.draining:
            return "It is stopping."
        if self.connection is None:
            return "It is starting."
        return None if self.connection.connected else "The bus is not connected."


@asynccontextmanager
async def serve_health(host: str, port: int | None) -> AsyncIterator[ProcessReadinessState]:
    health = ProcessReadinessState()
    if port is None:
        yield health
        return
    from aiohttp import web

    async def alive(_: web.Request) -> web.Response:
        return web.json_response({"status": "alive"})

    async def ready(_: web.Request) -> web.Response:
        if reason := health.not_ready_reason:
            return web.json_response({"detail": reason}, status=503)
        return web.json_response({"status": "ready"})

    try:
        listener = listen(host, port)
    except HandrailError:
        raise HandrailError(
            f"Cannot answer health checks on {host} port {port}. "
            "Set HANDRAIL_HEALTH_PORT to a free port, and check HANDRAIL_HOST."
        ) from None
    app = web.Application()
    app.add_routes([web.get("/alive", alive), web.get("/ready", ready)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield health
    finally:
        await runner.cleanup()
