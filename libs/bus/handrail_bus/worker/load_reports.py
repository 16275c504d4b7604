"""Replicas publish how busy they are, so listeners can list them. No decision depends on this."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from cachetools import FIFOCache
from nats.aio.msg import Msg
from pydantic import ValidationError

from handrail_bus.nats.connection import NatsConnection
from handrail_common import telemetry
from handrail_schemas import __version__, subjects
from handrail_schemas.events.envelope import Event
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.rpc.queries import ReplicaLoadReport

REPORT_SECONDS = 2
SILENCE_SECONDS = 3 * REPORT_SECONDS
MAX_REPLICAS = 10_000


class LoadReporter:
    """Publishes one replica's load and queue lag at regular intervals."""

    def __init__(self, connection: NatsConnection, service: str, id: str, pool: str) -> None:
        self._connection, self._lag = connection, 0.0
        machine = well_formed(socket.gethostname())[:255]
        self._load = ReplicaLoadReport(
            service=service, id=id, pool=pool, machine=machine, version=__version__
        )

    def record_lag(self, event: Event) -> None:
        lag = max(0, time.time() - event.timestamp.timestamp())
        telemetry.queue_lag.record(lag, {"handrail.service": self._load.service})
        self._lag = max(self._lag, lag)

    async def report(self, measure: Callable[[], dict[str, Any]] = dict) -> None:
        subject = subjects.load(self._connection.tenant, self._load.service)
        while True:
            load, self._lag = self._load.model_copy(update=measure() | {"lag": self._lag}), 0.0
            await self._connection.publish(subject, load.model_dump_json().encode())
            await asyncio.sleep(REPORT_SECONDS)


@asynccontextmanager
async def watch_replicas(
    connection: NatsConnection,
) -> AsyncIterator[Callable[[], list[ReplicaLoadReport]]]:
    """Yield a function that lists the replicas which have reported recently."""
    heard = FIFOCache[str, tuple[ReplicaLoadReport, float]](MAX_REPLICAS)

    def receive(message: Msg) -> None:
        with suppress(ValidationError):
            load = ReplicaLoadReport.model_validate_json(message.data)
            heard[load.id] = load, time.monotonic()

    def replicas() -> list[ReplicaLoadReport]:
        recent = (load for load, at in heard.values() if at > time.monotonic() - SILENCE_SECONDS)
        return sorted(recent, key=lambda load: (load.service, load.id))

    async with connection.subscribe(subjects.load(connection.tenant), receive):
        yield replicas
