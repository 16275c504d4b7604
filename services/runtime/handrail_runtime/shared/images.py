"""Keeps images from the model if its provider would refuse them, now and at every later step."""

import io

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_schemas import limits
from handrail_schemas.events.payloads import MessageImageBlobReference
from handrail_schemas.formats.images import media_type
from handrail_schemas.formats.json_values import digest
from handrail_workspace.masking.masker import SecretMasker


def checked_image(data: bytes, name: str, masker: SecretMasker) -> MessageImageBlobReference:
    if (kind := media_type(data)) is None:
        raise ToolExecutionError(f"{name} is not a PNG, JPEG, GIF or WebP image.")
    if len(data) > limits.IMAGE_BYTES:
        raise ToolExecutionError(
            f"{name} is over {limits.IMAGE_BYTES // limits.KIB:,} KiB, which is too large for a "
            "model. Make a smaller copy."
        )
    if max(size := pixels(data) or (0, 0)) > limits.IMAGE_PIXELS:
        raise ToolExecutionError(
            f"{name} is {size[0]:,} by {size[1]:,} pixels, and a model takes at most "
            f"{limits.IMAGE_PIXELS:,} a side. Make a smaller copy."
        )
    if secret := masker.secret_name_in([data]):
        raise ToolExecutionError(f"{name} holds the secret {secret}, so it is not shown.")
    return MessageImageBlobReference(blob=digest(data), media_type=kind)


def pixels(data: bytes) -> tuple[int, int] | None:
    """Return the width and height, if the header shows them."""
    import imagesize

    width, height = imagesize.get(io.BytesIO(data))
    return (width, height) if min(width, height) > 0 else None


def showable_images(
    pictures: list[bytes], masker: SecretMasker
) -> tuple[list[tuple[MessageImageBlobReference, bytes]], list[str]]:
    """Return the images of a result that can be shown, and notes about the others."""
    kept: list[tuple[MessageImageBlobReference, bytes]] = []
    notes, room = [], limits.RESULT_IMAGE_BYTES
    for number, data in enumerate(pictures, 1):
        if number > limits.IMAGES or (len(data) > room and kept):
            notes.append(f"From image {number} on they are left out, as a result holds no more.")
            break
        try:
            kept.append((checked_image(data, f"Image {number}", masker), data))
            room -= len(data)
        except ToolExecutionError as error:
            notes.append(str(error))
    return kept, notes
