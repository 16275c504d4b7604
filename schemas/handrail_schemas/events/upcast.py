"""Reads payloads of older schema versions as the current one.

Stored events are never rewritten. To change a payload in a way that old events do not fit, raise
SCHEMA_VERSION and register a function that takes that kind one version up. A kind without an
entry for a version did not change in it.
"""

from collections.abc import Callable
from typing import Any

SCHEMA_VERSION = 1

Upcaster = Callable[[dict[str, Any]], dict[str, Any]]

UPCASTERS: dict[tuple[str, str, int], Upcaster] = {}
"""The key is the actor, the kind and the version that the function reads."""


def upcast(actor: str, kind: str, version: int, payload: dict[str, Any]) -> dict[str, Any]:
    for step in range(version, SCHEMA_VERSION):
        if upcaster := UPCASTERS.get((actor, kind, step)):
            payload = upcaster(payload)
    return payload
