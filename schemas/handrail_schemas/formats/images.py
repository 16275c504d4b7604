"""Detects the image formats that models accept, from a file's first bytes."""

import re
from typing import Literal

MediaType = Literal["image/png", "image/jpeg", "image/gif", "image/webp"]

_SIGNATURES: dict[MediaType, bytes] = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def media_type(data: bytes) -> MediaType | None:
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, data)), None)
