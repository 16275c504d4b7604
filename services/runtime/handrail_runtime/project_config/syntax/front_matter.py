"""Leniently parses the fields at the top of a Markdown file. This module does no I/O.

Much front matter is not valid YAML: `description: Use when: lost`, `paths: *.py`. So each field is
read separately, and only when it is asked for. Plain words are taken as they stand, and quotes and
blocks go to the YAML parser. No value is ever a number, a date or an alias.
"""

import difflib
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from handrail_runtime.project_config.syntax.keys import normalize_key, unsupported
from handrail_schemas.errors import one_line

_FIELD = re.compile(r"""["']?([^\W\d][\w.-]*)["']? *:(.*)""")
_OPENING, _CLOSING = re.compile(r"\s*-{3,}\s*(#.*)?"), re.compile(r"(-{3,}|\.{3})\s*(#.*)?")
_COMMENT = re.compile(r"(?m)(^|(?<=\s))#.*")
_ITEM = re.compile(
    r""" *(?:"([^"]*)"|'([^']*)'|[“‘]([^“‘”’]*)[”’]|#.*"""  # noqa: RUF001
    r"""|((?:\{[^{}\n]*\}|\([^()\n]*\)|(?!\s#)[^,\n])+))"""
)
_FLAGS = {"true": True, "yes": True, "on": True, "1": True}
_FLAGS |= {"false": False, "no": False, "off": False, "0": False, "": False}
_NOTHING = ("", "~", "null", "Null", "NULL")


class ConfigFileError(Exception):
    """An instruction, configuration or plugin file cannot be used. `line` is 0 if unknown."""

    def __init__(self, why: str, line: int = 0) -> None:
        super().__init__(why)
        self.line = line


def describe_fault(file: str, fault: ConfigFileError | OSError) -> str:
    """Say where a file is at fault and why, as in "hooks.json, line 3: it is not JSON"."""
    line = f", line {fault.line}" if isinstance(fault, ConfigFileError) and fault.line else ""
    why = one_line(str(getattr(fault, "strerror", fault)))
    return ": ".join(filter(None, [file + line, why]))


@dataclass
class _FrontMatterField:
    """One field of the front matter, as its unparsed lines."""

    key: str
    line: int
    rows: list[str]
    again: int = 0
    """The line on which the field is repeated, or 0."""


@dataclass
class MarkdownFileWithFrontMatter:
    """A Markdown file's body and its front matter, whose fields are parsed on demand."""

    body: str
    notes: list[tuple[int, str]] = field(default_factory=list)
    """The numbers of the lines that were ignored, each with the reason."""
    _fields: dict[str, _FrontMatterField] = field(default_factory=dict)

    def text(self, key: str) -> str:
        value = self._value(key)
        if value.startswith(("'", '"', "|", ">")):
            try:
                return str(self._yaml(key, value)).strip()
            except ConfigFileError:
                if value[0] in "'\"" and value.count(value[0]) < 2:
                    raise
        # In a sentence, # is more often that of a colour or an issue than that of a comment.
        value = re.sub(r"(?m)(^|(?<=\s))#(\s.*|$)", "", value)
        value = " ".join(value.split())
        return "" if value in _NOTHING else value

    def items(self, key: str) -> list[str] | None:
        """Reads a field as a list or as comma-separated words. None if it has no value."""
        value = re.sub(r"(?m)^ *#.*", "", self._value(key)).strip()
        if value.startswith(("|", ">")):
            value = self.text(key)
        if re.match(r"\{?\s*\w+:(\s|$)", value):
            raise ConfigFileError(
                f"{key} must be a list, or words with commas between", self.line(key)
            )
        if re.match(r"-|[*•]\s", value):
            return [item for row in value.split("\n") for item in _listed(row)]
        if inside := re.fullmatch(r"(?s)\[(.*)\]\s*(#.*)?", value):
            return _split(inside[1])
        if value.startswith("[") and "]" not in value:
            raise ConfigFileError(f"the list of {key} is not closed with ]", self.line(key))
        if value.startswith(("'", '"')) and value.count(value[0]) < 2:
            raise ConfigFileError(f"the quotes of {key} are not closed", self.line(key))
        found = _split(value)
        if len(found) == 1 and value.startswith(("'", '"')):
            found = _split(found[0])
        return None if _COMMENT.sub("", value).strip() in _NOTHING else found or None

    def flag(self, key: str) -> bool:
        flag = _FLAGS.get(self.text(key).partition("#")[0].strip().lower())
        if flag is None:
            raise ConfigFileError(f"{key} must be true or false", self.line(key))
        return flag

    def line(self, key: str) -> int:
        return found.line if (found := self._fields.get(normalize_key(key))) else 0

    def note(self, key: str, why: str) -> None:
        self.notes.append((self.line(key), why))

    def expect(self, keys: Sequence[str]) -> None:
        """Notes each field that is not among `keys`, and so has no effect."""
        ours = {normalize_key(key): key for key in keys}
        others = []
        for name, found in self._fields.items():
            if name not in ours and (
                close_matches := difflib.get_close_matches(name, ours, 1, 0.8)
            ):
                self.note(name, f"{found.key} is passed over. Write {ours[close_matches[0]]}")
            elif unsupported([name], ours):
                others.append(found.key)
        if others:
            self.note(others[0], unsupported(others, ours))

    def _value(self, key: str) -> str:
        if (found := self._fields.get(normalize_key(key))) is None:
            return ""
        if found.again:
            raise ConfigFileError(f"{key} is given twice", found.again)
        value = "\n".join(found.rows).strip()
        if re.match(r"(&\w+|\*\w+$|!!\w+)(\s|$)", value) and self._is_yaml(value):
            raise ConfigFileError(
                f"{key} has a YAML anchor, alias or tag. Write the value out", found.line
            )
        return value

    def _is_yaml(self, value: str) -> bool:
        """`*name` is a pattern, unless something is anchored under that name."""
        rows = (row for each in self._fields.values() for row in each.rows)
        return value[0] != "*" or any(f"&{value[1:]}" in row for row in rows)

    def _yaml(self, key: str, value: str) -> Any:
        """Parses a value that starts as a quoted or block string, so it can only be a string."""
        import yaml

        try:
            found = yaml.load(f"key: {value}", yaml.BaseLoader)
        except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
            why = getattr(error, "problem", None) or "it has a character that YAML forbids"
            raise ConfigFileError(f"{key} cannot be read: {why}", self.line(key)) from None
        return found["key"]


def read_page(text: str) -> MarkdownFileWithFrontMatter:
    rows = text.lstrip("\ufeff").split("\n")
    first = next((at for at, row in enumerate(rows) if row.strip()), 0)
    if not _OPENING.fullmatch(rows[first]):
        return MarkdownFileWithFrontMatter(text.strip())
    indent = rows[first][: rows[first].index("-")]
    ends = (at for at in range(first + 1, len(rows)) if _CLOSING.fullmatch(rows[at][len(indent) :]))
    if (last := next(ends, None)) is None:
        raise ConfigFileError("the front matter is not closed with ---", first + 1)
    head = "\n".join(rows[first + 1 : last]).replace("\xa0", " ").replace("\t", "    ")
    return MarkdownFileWithFrontMatter(
        "\n".join(rows[last + 1 :]).strip(), _fields=_fields(head, first + 2)
    )


def _fields(head: str, start: int) -> dict[str, _FrontMatterField]:
    fields: dict[str, _FrontMatterField] = {}
    rows: list[str] | None = None
    for line, row in enumerate(textwrap.dedent(re.sub(r"(?m)^#.*", "", head)).split("\n"), start):
        if named := _FIELD.fullmatch(row):
            rows = [named[2]]
            found = fields.setdefault(
                normalize_key(named[1]), _FrontMatterField(named[1], line, rows)
            )
            found.again = line if found.line != line else 0
        elif rows is not None and (row[:1] in " -]*•" or re.match("<[^<]", row)):
            rows.append(row)
        elif row.strip() and not row.lstrip().startswith("#"):
            raise ConfigFileError(
                "write `name: value` here, or indent it to go on with the last", line
            )
    return fields


def _listed(row: str) -> list[str]:
    """Reads one row of a list. Commas in an unquoted row do not separate items."""
    item = re.sub(r"^(-|\* |•) *", "", row.strip())
    if item.startswith(("'", '"', "“", "‘")):  # noqa: RUF001
        return _split(item)
    return list(filter(None, [_COMMENT.sub("", item).strip()]))


def _split(value: str) -> list[str]:
    found = ("".join(groups).strip() for groups in _ITEM.findall(value))
    return list(filter(None, found))
