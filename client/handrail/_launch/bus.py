"""Connects to the bus that the settings name, or else to the embedded one."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from handrail._launch.nats_server import EmbeddedNatsServer
from handrail._settings import Settings
from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.connection import NatsConnection
from handrail_common.disk_space import check_space, data_folder, keep_reserve
from handrail_schemas.errors import HandrailError, ServiceUnavailableError

CHECK_SECONDS = 0.5
OUTAGE_SECONDS = 20


@dataclass(frozen=True)
class OpenBusConnection:
    """An open connection to the bus: its log, and the embedded server if that is in use."""

    log: EventLog
    home: Path
    server: EmbeddedNatsServer | None

    async def watchdog(self) -> None:
        """Raise once the embedded server fails or its disk is full. On an external bus, idle."""
        healthy_at = time.monotonic()
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            if self.server:
                check_space(self.home)
                try:
                    await self.log.last_seq("health")
                    healthy_at = time.monotonic()
                except ServiceUnavailableError:
                    if time.monotonic() - healthy_at > OUTAGE_SECONDS:
                        raise HandrailError(
                            f"nats-server is failing: {self.server.last_error()}"
                        ) from None


@asynccontextmanager
async def open_bus(settings: Settings, bare: bool = False) -> AsyncIterator[OpenBusConnection]:
    home = settings.home
    server = None if settings.nats_url else EmbeddedNatsServer(home)

    async def locate() -> str:
        if settings.nats_url:
            return settings.nats_url.get_secret_value()
        assert server
        if sys.platform != "linux":
            raise HandrailError(
                "The services need Linux. Set HANDRAIL_NATS_URL to use a host that runs them."
            )
        with data_folder(home):
            keep_reserve(home)
            return await asyncio.to_thread(server.url)

    try:
        replicas = 1 if server else settings.nats_replicas
        async with NatsConnection(
            locate, settings.tenant, replicas, bare, settings.lease_seconds
        ) as connection:
            yield OpenBusConnection(EventLog(connection), home, server)
    finally:
        if server:
            await asyncio.to_thread(server.leave)
