"""Tells from LiteLLM's catalogue whether a model is retired, and which model succeeds it."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from handrail_agent.models.drivers.catalogue import Entry, entry

Catalogue = Mapping[str, Entry]

_CATALOGUE_FILE = "model_prices_and_context_window_backup.json"
_SNAPSHOT = re.compile(r"-(\d{8}|\d{4}-\d\d-\d\d|latest)$")


def notice_for(model: str) -> str:
    """A sentence about a retired model, or "" for any other. The first call reads a large file."""
    return _cached_notice(model, datetime.now(UTC).date())


@lru_cache(maxsize=256)
def _cached_notice(model: str, today: date) -> str:
    return retirement_notice(installed_catalogue(), model, today)


def installed_catalogue() -> Catalogue:
    """Reads the file without importing LiteLLM, which the direct driver never does."""
    spec = find_spec("litellm")
    assert spec
    assert spec.origin
    catalogue: Catalogue = json.loads(Path(spec.origin).with_name(_CATALOGUE_FILE).read_bytes())
    return catalogue


def retirement_notice(catalogue: Catalogue, model: str, today: date) -> str:
    listed = entry(catalogue, model)
    if not listed:
        if newest := _newest_of_family(catalogue, model, today):
            return f"{model} is no longer listed, and may be retired. Its successor is {newest}."
        return ""
    if not _is_retired(listed, today):
        return ""
    retired = f"{model} was retired on {listed['deprecation_date']}."
    successor = _successor(catalogue, model, today)
    return f"{retired} Its successor is {successor}." if successor else retired


def _is_retired(listed: Entry, today: date) -> bool:
    ends = listed.get("deprecation_date")
    return isinstance(ends, str) and ends <= today.isoformat()


def _successor(catalogue: Catalogue, model: str, today: date) -> str | None:
    """Follows the chain of successors to one that is still served."""
    passed = {model}
    while _is_retired(listed := entry(catalogue, model), today):
        if not (name := listed.get("successor_model")):
            return _newest_of_family(catalogue, model, today)
        model = _with_prefix(catalogue, name, model)
        if model in passed:
            return None
        passed.add(model)
    return model


def _with_prefix(catalogue: Catalogue, name: str, model: str) -> str:
    """A name from the catalogue, written as the user wrote `model`."""
    prefix = re.match(r"[^/]+/((responses|converse|invoke)/)?", model)
    provider = str(catalogue.get(name, {}).get("litellm_provider"))
    if not prefix or name.startswith((prefix[0].partition("/")[0] + "/", f"{provider}/")):
        return name
    return prefix[0] + name


def _newest_of_family(catalogue: Catalogue, model: str, today: date) -> str | None:
    """The provider's newest model whose name differs only by a higher version number.

    Retired models are eventually dropped from the catalogue, which then names no successor.
    """
    provider, name = model.partition("/")[0], model.rpartition("/")[2]
    words, version = _words_and_version(name)
    if "/" not in model or not version or provider.startswith("ollama"):
        return None
    family = {}
    for key, listed in catalogue.items():
        if listed.get("litellm_provider") == provider and not _is_retired(listed, today):
            other_words, other_version = _words_and_version(key.rpartition("/")[2])
            if other_words == words and not _SNAPSHOT.search(key):
                family[other_version] = key
    if not family or version in family or max(family) < version:
        return None
    return _with_prefix(catalogue, family[max(family)], model)


def _words_and_version(name: str) -> tuple[list[str], tuple[int, ...]]:
    parts = re.split(r"[-.]", _SNAPSHOT.sub("", name))
    words = sorted(part for part in parts if not part.isdecimal())
    return words, tuple(int(part) for part in parts if part.isdecimal())
