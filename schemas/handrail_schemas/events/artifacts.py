"""Finds the blobs that an event refers to, for code that copies or prunes blobs."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from handrail_schemas.events.envelope import Event, with_payload
from handrail_schemas.events.payloads.kinds import EVENT_KINDS, BlobKind as BlobKind

FIELDS = {name: blob_kind for kind in EVENT_KINDS for name, blob_kind in kind.blobs.items()}
"""The fields that refer to blobs. They are found by name, so also in void and unknown events."""
_FREE = ("arguments", "parameters")  # a model or a third party chose the keys inside these
_DIGEST = re.compile("sha256:[0-9a-f]{64}")


def blobs_of_event(event: Event) -> dict[str, BlobKind]:
    listed: dict[str, BlobKind] = dict.fromkeys(event.artifact_refs, "plain")
    return listed | blobs_of_payload(event.payload)


def blobs_of_payload(payload: dict[str, Any]) -> dict[str, BlobKind]:
    return dict(_within(payload))


def with_blobs_replaced(event: Event, names: Mapping[str, str]) -> Event:
    """Return the event with its blob references replaced according to `names`."""

    def replaced(value: Any, key: str = "") -> Any:
        if isinstance(value, dict) and key not in _FREE:
            return {name: replaced(item, name) for name, item in value.items()}
        return names.get(value, value) if isinstance(value, str) and key in FIELDS else value

    if not names.keys() & blobs_of_event(event).keys():
        return event
    refs = [names.get(name, name) for name in event.artifact_refs]
    return with_payload(event.model_copy(update={"artifact_refs": refs}), replaced(event.payload))


def _within(value: Any, key: str = "") -> Iterator[tuple[str, BlobKind]]:
    if isinstance(value, dict) and key not in _FREE:
        for name, item in value.items():
            yield from _within(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _within(item, key)
    elif isinstance(value, str) and key in FIELDS and _DIGEST.fullmatch(value):
        yield value, FIELDS[key]
