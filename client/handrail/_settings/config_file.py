"""Reads config.toml, accepting keys in any letter case and with either `-` or `_`."""

import difflib
import tomllib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from handrail_schemas import limits
from handrail_schemas.config.external_agents import ExternalAgentConfig
from handrail_schemas.config.profiles import ModelProfileConfig
from handrail_schemas.errors import InvalidInputError, one_line
from handrail_schemas.formats.text import decode

FILE_NAME = "config.toml"
_CHOICES = ("driver", "tool_calls", "prompt", "reasoning_effort")
TABLES = {"profiles": ModelProfileConfig.model_fields, "agents": ExternalAgentConfig.model_fields}
_LISTS: dict[str, Callable[[str], object]] = {
    "fallbacks": lambda text: text.replace(",", " ").split(),
    "command": str.split,
}
_PASTED = set("\u00a0\u2018\u2019\u201c\u201d")


def read(path: Path, known: Collection[str]) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(limits.SETTINGS_FILE_BYTES + 1)
        if len(data) > limits.SETTINGS_FILE_BYTES:
            raise ValueError(f"it is over {limits.SETTINGS_FILE_BYTES // limits.MIB} MiB")
        table = tomllib.loads(decode(data))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, RecursionError) as error:
        pasted = isinstance(error, tomllib.TOMLDecodeError) and _PASTED & set(decode(data))
        advice = "Retype its curly quotes and no-break spaces." if pasted else "Mend or remove it."
        raise InvalidInputError(f"Cannot read {path}: {one_line(str(error))}. {advice}") from None
    return normalize_keys(table, known, str(path), top=True)


def tables(setting: str, table: object, where: str) -> dict[str, dict[str, Any]]:
    """Normalize a table of tables, such as the profiles, and key it by names in lower case."""
    one = setting.removesuffix("s")
    if not isinstance(table, dict) or not all(isinstance(each, dict) for each in table.values()):
        raise InvalidInputError(
            f"{where} must give each {one} as a table, such as [{setting}.local]."
        )
    found: dict[str, dict[str, Any]] = {}
    for name, fields in table.items():
        if (key := name.strip().casefold()) in found:
            raise InvalidInputError(f"{where} has the {one} {name[:60]} twice. Remove one.")
        found[key] = normalize_keys(fields, TABLES[setting], f"The {one} {name[:60]} in {where}")
        for field, value in found[key].items():
            if isinstance(value, str):
                value = value.strip().lower() if field in _CHOICES else value.strip()
                found[key][field] = _LISTS.get(field, str)(value)
    return found


def normalize_keys(
    table: dict[str, Any], known: Collection[str], where: str, top: bool = False
) -> dict[str, Any]:
    values = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_").removeprefix("handrail_")
        if name not in known:
            close_matches = difflib.get_close_matches(name, known, 1)
            advice = (
                f"Did you mean {close_matches[0]}?"
                if close_matches
                else f"The settings are {', '.join(known)}."
            )
            if not top:
                advice = f"Any other setting goes above the first [table]. {advice}"
            raise InvalidInputError(f"{where} has no setting called {key[:60]!r}. {advice}")
        if name in values:
            raise InvalidInputError(f"{where} sets {name} twice. Remove one.")
        values[name] = value
    return values
