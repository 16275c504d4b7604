"""Moves the images of a result to the object store, before the event that names them."""

import asyncio
from base64 import b64decode
from contextlib import suppress

from handrail_bus.blobs import Blobs
from handrail_runtime.supervisor.protocol import Report
from handrail_schemas.errors import Unavailable
from handrail_schemas.payloads import Observation


async def stored(report: Report, blobs: Blobs) -> Observation:
    """Waits out an outage, as appending the observation would."""
    while True:
        with suppress(Unavailable):
            for picture in report.pictures:
                await blobs.put(b64decode(picture))
            return report.observation()
        await asyncio.sleep(0.2)
