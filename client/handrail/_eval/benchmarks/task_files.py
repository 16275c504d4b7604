"""Reads a benchmark's inputs: files of tasks, and the texts that are bundled with Handrail."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from handrail_schemas.errors import InvalidInputError
from handrail_schemas.formats.text import decode
from handrail_schemas.limits import EVAL_FILE_BYTES, MIB

_BLANK = re.compile(r"\s*")


def bundled_text(name: str, /, **values: str) -> str:
    text = (files(__package__) / "texts" / name).read_text("utf-8")
    return Template(text).substitute(values).strip() if values else text


def text_of(path: Path) -> str:
    if path.stat().st_size > EVAL_FILE_BYTES:
        raise InvalidInputError(f"{path} is over {EVAL_FILE_BYTES // MIB:,} MiB. Split it.")
    return decode(path.read_bytes())


def confine(path: Path, *folders: Path) -> None:
    """Refuse a link that leaves `folders`. Tasks are untrusted, and could read any file by one."""
    real = Path(os.path.realpath(path))
    if not any(real.is_relative_to(folder.resolve()) for folder in folders):
        raise InvalidInputError(
            f"{path} is a link that leads out of the tasks. Put a copy in its place."
        )


@dataclass(frozen=True)
class BenchmarkTaskFileRecord:
    """One record of a task file. Field names match in any letter case, with a space or a `_`."""

    where: str
    fields: dict[str, Any]

    def text(self, name: str, default: str | None = None) -> str:
        value = self.fields.get(_key(name))
        if value is None or value == "":
            if default is None:
                raise InvalidInputError(f"{self.where} has no {name}.")
            return default
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise InvalidInputError(f"The {name} of {self.where} must be text.")
        return str(value)


def rows(path: Path) -> Iterator[BenchmarkTaskFileRecord]:
    """Yield the records of a file that holds JSON lines or one JSON list."""
    if path.suffix.lower() == ".parquet" or path.is_dir():
        raise InvalidInputError(
            f"{path} is not a JSON file. Export the tasks as JSON or JSON lines."
        )
    for number, value in enumerate(_values(path), 1):
        if not isinstance(value, dict):
            raise InvalidInputError(f"Task {number} in {path} is not a JSON object.")
        yield BenchmarkTaskFileRecord(
            f"Task {number} in {path}", value | {_key(k): v for k, v in value.items()}
        )


def _values(path: Path) -> Iterator[object]:
    text, decoder, at = text_of(path), json.JSONDecoder(), 0
    while (blank := _BLANK.match(text, at)) and blank.end() < len(text):
        try:
            value, at = decoder.raw_decode(text, blank.end())
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(f"{path} is not JSON or JSON lines: {error}.") from None
        yield from value if isinstance(value, list) else [value]


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())
