"""Moves the longest strings of a large payload to blobs, and back.

The event keeps the start of each string. That start is longer than any name may be, so a
payload that is valid as sent has spilled only free text, and every reader folds it the same way
whether or not it can fetch the blobs.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from pydantic_core import to_json

from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.envelope import (
    Event,
    PayloadStringBlobReference,
    PublishedEventBody,
    content,
    with_payload,
)
from handrail_schemas.formats.json_values import digest
from handrail_schemas.limits import EVENT_BYTES, INLINE_BYTES, MIB

PREVIEW_CHARS = 1000

Path = tuple[str | int, ...]


def encode(body: PublishedEventBody) -> tuple[bytes, list[bytes]]:
    """Return the message to publish, and the blobs to store first."""
    data = body.model_dump_json(exclude_defaults=True).encode()
    if len(data) <= INLINE_BYTES:
        return data, []
    if len(data) > EVENT_BYTES:
        raise InvalidInputError(
            f"The event is over the limit of {EVENT_BYTES // MIB} MiB. Use a file."
        )
    payload, size = deepcopy(body.payload), len(data)
    spills, blobs = [], []
    for path, text in sorted(_long_strings(payload), key=lambda found: -len(found[1]))[:256]:
        _put(payload, path, text[:PREVIEW_CHARS])
        blobs.append(text.encode())
        spills.append(PayloadStringBlobReference(path=list(path), blob=digest(blobs[-1])))
        size -= len(to_json(text[PREVIEW_CHARS:]))
        if size <= INLINE_BYTES // 2:
            break
    refs = body.artifact_refs + [spill.blob for spill in spills]
    slim = body.model_copy(update={"payload": payload, "spilled": spills, "artifact_refs": refs})
    data = slim.model_dump_json(exclude_defaults=True).encode()
    if len(data) > INLINE_BYTES:
        raise InvalidInputError("The event has too many parts to be stored. Send it as several.")
    return data, blobs


def restore(event: Event, texts: dict[Path, str]) -> Event:
    """Replace the previews of spilled strings with their fetched full texts."""
    if isinstance(content(event), str):
        return event
    payload = deepcopy(event.payload)
    for path, start in list(_long_strings(payload)):
        if (text := texts.get(path)) is not None:
            _put(payload, path, text or start)
    return with_payload(event, payload)


def _long_strings(value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str) and len(value) >= PREVIEW_CHARS:
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _long_strings(item, (*path, key))


def _put(value: Any, path: Path, text: str) -> None:
    for key in path[:-1]:
        value = value[key]
    value[path[-1]] = text
