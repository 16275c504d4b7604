"""Parses, walks and digests untrusted JSON, and generates ids."""

import hashlib
import json
import math
import secrets
from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import from_json

from handrail_schemas.limits import JSON_DEPTH


def new_id() -> str:
    return secrets.token_hex(8)


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def canonical(value: Any) -> bytes:
    """Serialize JSON in one fixed form, so that equal values have equal digests."""
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def read_object(data: bytes | str, depth: int = JSON_DEPTH) -> dict[str, Any]:
    """Parse a JSON object that can be written again as it was read, or raise ValueError."""
    value = from_json(data, allow_inf_nan=False)
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    level: list[Any] = [value]
    for _ in range(depth):
        inner: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                inner += item.values()
            elif isinstance(item, list):
                inner += item
            elif isinstance(item, float) and math.isinf(item):
                raise ValueError("a number is out of range")
        if not inner:
            return value
        level = inner
    raise ValueError(f"nested more than {depth} deep")


def leaves(value: object) -> Iterator[object]:
    """Yield everything in a JSON value that is neither an object nor an array, except keys."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    else:
        yield value


def map_leaves(value: Any, change: Callable[[Any], Any], *, keys: bool = False) -> Any:
    """Copy a JSON value, applying `change` to each leaf and, if `keys` is set, to each key."""
    if isinstance(value, dict):
        return {
            change(key) if keys else key: map_leaves(each, change, keys=keys)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [map_leaves(each, change, keys=keys) for each in value]
    return change(value)


def map_strings(value: Any, change: Callable[[str], str], *, keys: bool = False) -> Any:
    """Like `map_leaves`, but leave numbers, booleans and null as they are."""
    return map_leaves(
        value, lambda leaf: change(leaf) if isinstance(leaf, str) else leaf, keys=keys
    )


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone halves, which no UTF-8 can carry."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
