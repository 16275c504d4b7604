"""Counts the workers that died during one piece of work, so that it cannot crash them for ever.

The count is raised before an attempt and lowered after it, however the attempt ends, so only a
crash leaves it raised. That costs three round trips, so it is done only for a redelivered wake-up.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from nats.js.errors import KeyNotFoundError

from handrail_bus.nats.connection import NatsConnection
from handrail_bus.nats.streams import crash_count_bucket, key_value
from handrail_schemas.errors import HandrailError, ServiceUnavailableError
from handrail_schemas.limits import CRASHES


class WorkItemKeepsCrashingWorkersError(HandrailError):
    """Too many workers died during the same piece of work."""

    code = "crash_loop"


@asynccontextmanager
async def counting_crashes(connection: NatsConnection, key: str, work: str) -> AsyncIterator[None]:
    """Count a crash in the block.

    At the limit, reset the count and raise WorkItemKeepsCrashingWorkersError.
    """
    bucket, crashes = crash_count_bucket(connection.tenant), 0

    async def record(count: int) -> None:
        with suppress(ServiceUnavailableError):
            async with connection.jetstream() as jetstream:
                await key_value(jetstream, bucket).put(key, f"{work} {count}".encode())

    with suppress(ServiceUnavailableError):
        async with connection.jetstream() as jetstream:
            with suppress(KeyNotFoundError, ValueError):
                value = (await key_value(jetstream, bucket).get(key)).value or b""
                crashes = int(value.decode().removeprefix(f"{work} "))
    if crashes >= CRASHES:
        await record(0)
        raise WorkItemKeepsCrashingWorkersError(
            f"One worker after another died on {work}. See their logs, then resume to try again."
        )
    await record(crashes + 1)
    try:
        yield
    finally:
        await record(crashes)
