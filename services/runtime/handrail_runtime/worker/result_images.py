"""Moves the images of a result to the object store, before the event that names them."""

from base64 import b64decode

from handrail_bus.log.blobs import BlobStore
from handrail_common.retry import retry_while_unavailable
from handrail_runtime.protocol import ObservationWithInlineImages
from handrail_schemas.events.payloads import ObservationPayload


async def store_images(report: ObservationWithInlineImages, blobs: BlobStore) -> ObservationPayload:
    for picture in report.pictures:
        await retry_while_unavailable(blobs.put, b64decode(picture))
    return report.observation()
