"""The context that the launcher starts each service with."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from handrail._settings import Settings
from handrail_bus.log.event_log import EventLog
from handrail_bus.worker.worker import WorkerPoolAndCapacityConfig
from handrail_schemas.subjects import SHARED_POOL


@dataclass(frozen=True)
class ServiceContext:
    """What a service is started with: a tenant's log, the settings, and its pool."""

    log: EventLog
    settings: Settings
    pool: str = SHARED_POOL
    roots: Sequence[Path] | None = ()
    """The folders that conversations may use. None allows any."""
    together: bool = False
    """All services are in this process. Sandboxes end with it, and the gateway sees their disk."""
    listener: socket.socket | None = None
    drain_seconds: float = 0
    tenants: Sequence["ServiceContext"] = ()
    """Each tenant's context, for the gateway that serves them all. Empty means only this one."""

    @property
    def worker_config(self) -> WorkerPoolAndCapacityConfig:
        return WorkerPoolAndCapacityConfig(
            self.pool, self.settings.max_conversations, self.drain_seconds
        )
