"""Moves the images of a result to the object store, before the event that names them."""

from base64 import b64decode

from handrail_bus.blobs import Blobs
from handrail_runtime.outages import patiently
from handrail_runtime.supervisor.protocol import Report
from handrail_schemas.payloads import Observation


async def stored(report: Report, blobs: Blobs) -> Observation:
    for picture in report.pictures:
        await patiently(blobs.put, b64decode(picture))
    return report.observation()
