"""Keeps a model's name in the published JSON schemas apart from the name of its class.

Generated clients use the schemas' names, so those never change. Classes are renamed freely.
"""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)

_PUBLISHED_NAMES: dict[str, str] = {}

# A name is a whole string, or the end of a `$ref`. FastAPI may add a suffix to it.
_NAME = re.compile(r'(?<=["/])\w+(?=(?:-Input|-Output)?")')


def published_as(name: str) -> Callable[[_Class], _Class]:
    """Declare the name that a model has in the OpenAPI document and the events' schemas."""

    def register(model: _Class) -> _Class:
        _PUBLISHED_NAMES[model.__name__] = name
        return model

    return register


def with_published_names(document: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a document in which definitions, titles and references have those names."""
    text = _NAME.sub(lambda found: _PUBLISHED_NAMES.get(found[0], found[0]), json.dumps(document))
    renamed: dict[str, Any] = json.loads(text)
    return renamed
