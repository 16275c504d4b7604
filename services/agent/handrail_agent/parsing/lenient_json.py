"""Parses the malformed JSON that models write. It never completes a truncated value.

It does no I/O.
"""

import json
import re
from typing import Any

from pydantic_core import from_json

from handrail_schemas.formats.json_values import well_formed

_TOKEN = re.compile(
    r"""\s*+(?:(?P<text>"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')"""
    r"""|(?P<cut>["'].*+)|(?P<word>[\w.+-]++)(?P<key>(?=\s*+:))?|(?P<mark>[][{}:,]))""",
    re.DOTALL,
)
_NUMBER = re.compile(r"-?\d[\d.eE+-]*")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_WORDS = {"True": "true", "False": "false", "None": "null"}
_CONTROLS = {code: f"\\u{code:04x}" for code in range(32)}


class JsonParseError(ValueError):
    """The text at this position is not a complete value."""

    def __init__(self, reached: int) -> None:
        self.reached = reached
        """Where parsing stopped. A search that continues from here reads nothing twice."""


def read_literal(text: str, at: int = 0) -> tuple[Any, int]:
    """Returns the value that starts at `at`, and the position where it ends."""
    strict: list[str] = []
    depth = 0
    while (token := _TOKEN.match(text, at)) and (strict_text := _as_strict_json(token)):
        at = token.end()
        if strict_text in ("[", "{"):
            depth += 1
        elif strict_text in ("]", "}"):
            depth -= 1
        if strict_text in ("]", "}") and strict[-1:] == [","]:
            strict.pop()
        strict.append(strict_text)
        if depth <= 0:
            try:
                return from_json(well_formed(" ".join(strict)), allow_inf_nan=False), at
            except ValueError:
                raise JsonParseError(at) from None
    raise JsonParseError(token.end() if token else at)


def _as_strict_json(token: re.Match[str]) -> str | None:
    if token["text"]:
        return _string(token["text"])
    if not (word := token["word"]):
        return token["mark"]
    if token["key"] is not None:
        return json.dumps(word)
    return word if word in _WORDS.values() or _NUMBER.fullmatch(word) else _WORDS.get(word)


def _string(quoted: str) -> str:
    inner = quoted[1:-1]
    if quoted[0] == "'":
        inner = re.sub(r'\\.|"', lambda m: {"\\'": "'", '"': '\\"'}.get(m[0], m[0]), inner)
    elif set(_ESCAPE.findall(inner)).isdisjoint("\\/bfnrtu'\n"):
        # Keep the backslash of `\d+` or `\;`. That is ambiguous if JSON's own escapes occur too.
        inner = _ESCAPE.sub(lambda m: m[0] if m[1] == '"' else "\\" + m[0], inner)
    return f'"{inner.translate(_CONTROLS)}"'
