"""Reads a file whole, up to a limit."""

from pathlib import Path

from handrail_schemas.errors import InvalidInputError
from handrail_schemas.limits import KIB


def read_whole(path: Path, limit: int) -> bytes:
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise InvalidInputError(f"{path} is over {limit // KIB:,} KiB, which is too large to read.")
    return data
