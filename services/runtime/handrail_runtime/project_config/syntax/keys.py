"""Normalizes the keys in users' configuration files, and reports the unsupported ones."""

import re
from collections.abc import Collection, Iterable

DESCRIPTIVE_KEYS = frozenset(
    {"name", "displayname", "title", "description", "comment", "remarks", "notes", "version"}
    | {"author", "license", "homepage", "repository", "keywords", "tags", "metadata"}
    | {"compatibility", "argumenthint", "color", "icon", "statusmessage"}
)
"""Keys that describe a thing to people, and ask for no behaviour. Any other gets a warning."""


def normalize_key(key: str) -> str:
    """Normalizes a key: lower case, with no hyphens, underscores or spaces."""
    return re.sub(r"[-_\s]", "", key.lower())


def unsupported(keys: Iterable[str], known: Collection[str]) -> str:
    """A phrase that names the keys that have no effect, or "". `known` holds plain names."""
    ignored = [
        key[:64]
        for key in keys
        if key[:1] not in ("$", "/")
        and normalize_key(key) not in known
        and normalize_key(key) not in DESCRIPTIVE_KEYS
    ]
    return f"not supported, and ignored: {', '.join(ignored)}" if ignored else ""
