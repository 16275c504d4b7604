"""The images that go with a user's message."""

import os
from collections.abc import Sequence

from handrail_common.blob_protocols import BlobWriterProtocol
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import MessageImageBlobReference
from handrail_schemas.formats.images import media_type
from handrail_schemas.formats.json_values import digest
from handrail_schemas.limits import IMAGE_BYTES, IMAGES, KIB

Picture = str | os.PathLike[str] | bytes


def read(pictures: Sequence[Picture]) -> list[tuple[MessageImageBlobReference, bytes]]:
    if isinstance(pictures, str | bytes | os.PathLike):
        return [_read(pictures)]
    if len(pictures) > IMAGES:
        raise InvalidInputError(f"A message can have at most {IMAGES} images.")
    return [_read(picture) for picture in pictures]


async def store(
    blobs: BlobWriterProtocol, pictures: Sequence[tuple[MessageImageBlobReference, bytes]]
) -> list[MessageImageBlobReference]:
    for _, data in pictures:
        await blobs.put(data)
    return [image for image, _ in pictures]


def _read(picture: Picture) -> tuple[MessageImageBlobReference, bytes]:
    name, data = "An image", picture
    if not isinstance(data, bytes):
        name = os.fspath(data)
        try:
            with open(os.path.expanduser(name), "rb") as file:
                data = file.read(IMAGE_BYTES + 1)
        except OSError as error:
            raise InvalidInputError(f"Cannot read {name}: {error.strerror}.") from None
    if not (kind := media_type(data)):
        raise InvalidInputError(f"{name} is not a PNG, JPEG, GIF or WebP image. Convert it.")
    if len(data) > IMAGE_BYTES:
        raise InvalidInputError(f"{name} is over {IMAGE_BYTES // KIB:,} KiB. Scale it down.")
    return MessageImageBlobReference(blob=digest(data), media_type=kind), data
