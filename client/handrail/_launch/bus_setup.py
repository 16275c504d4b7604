"""The image's `prepare-bus` command, which creates what only the operator's NATS user may."""

import asyncio
import sys
import time

from handrail._launch.bus import open_bus
from handrail._settings import Settings, load
from handrail_bus.admin import api_keys, audit
from handrail_bus.log import positions
from handrail_bus.nats import records
from handrail_schemas.errors import HandrailError, ServiceUnavailableError

SETUP_SECONDS = 120  # A new cluster must first find its nodes and elect a leader.


async def prepare_bus(settings: Settings) -> None:
    """Create each tenant's streams, audit consumer and buckets. Existing ones are left alone."""
    for tenant in settings.served_tenants:
        async with open_bus(settings.for_tenant(tenant)) as bus:  # which makes its streams
            await audit.ensure_consumer(bus.log.connection)
            async with bus.log.connection.jetstream() as jetstream:
                for bucket in (
                    api_keys.BUCKET,
                    positions.BUCKET,
                    records.PERMANENT_BUCKET,
                    records.EXPIRING_BUCKET,
                ):
                    await records.ensure_bucket(jetstream, bucket)


async def _main() -> None:
    settings, deadline = load(), time.monotonic() + SETUP_SECONDS
    while True:
        try:
            await prepare_bus(settings)
            break
        except ServiceUnavailableError as error:
            if time.monotonic() > deadline:
                raise
            print(f"{error} Trying again.", file=sys.stderr)
            await asyncio.sleep(1)
    print(f"The bus is ready for: {', '.join(settings.served_tenants)}.")


if __name__ == "__main__":
    try:
        asyncio.run(_main())
    except HandrailError as error:
        sys.exit(str(error))
