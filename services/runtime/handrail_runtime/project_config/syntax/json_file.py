"""Parses JSON that may have comments and trailing commas, as editors allow."""

import json
import re
from typing import Any

from handrail_runtime.project_config.syntax.front_matter import ConfigFileError
from handrail_runtime.project_config.syntax.keys import normalize_key

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")


def read_json(text: str) -> Any:
    """Parses the text. Raises ConfigFileError."""
    for pattern in (_COMMENT, _LAST_COMMA):
        text = pattern.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    if not (text := text.lstrip("\ufeff")).strip():
        raise ConfigFileError("it is empty")
    try:
        return json.loads(text, object_pairs_hook=_once_each)
    except json.JSONDecodeError as error:
        raise ConfigFileError(f"this is not JSON: {error.msg}", error.lineno) from None
    except (RecursionError, ValueError):
        raise ConfigFileError("it is nested too deeply, or a number is too long") from None


def fields(table: dict[str, Any]) -> dict[str, Any]:
    """Normalizes the keys, and drops empty fields and comments. Raises ConfigFileError."""
    given = (
        (normalize_key(key), value) for key, value in table.items() if key[:1] not in ("$", "/")
    )
    return _once_each([(key, value) for key, value in given if value not in (None, "")])


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table and table[key] != value and not key.startswith("//"):
            raise ConfigFileError(f"{key[:64]} is given twice")
        table[key] = value
    return table
