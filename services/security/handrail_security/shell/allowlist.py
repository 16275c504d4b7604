"""The options and operands with which a program is known only to read, from harmless/*.toml.

An entry in programs/ says what a command does. This list has the last word on LOW: a program, an
option or a subcommand that is not listed here makes a command UNKNOWN that would have been LOW.
An entry may cover many programs, but what an option means is listed for each program by itself.
"""

import re
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple

from handrail_security.risk import HOLE, shown
from handrail_security.shell import patterns
from handrail_security.shell.arguments import Arguments, Grammar, Option
from handrail_security.shell.patterns import Choice, Pattern

_ITEM = re.compile(
    r"(?:-\[(?P<letters>[^\]]+)\]|(?P<name>-[^=?]+))(?:(?P<mark>[=?])(?P<values>.*))?"
)
_COMPUTED, _ANY_WORD = "$", "*"


class ListedOption(NamedTuple):
    takes: Literal["no value", "a value", "an attached value"]
    values: Choice | None
    """None allows every value."""

    def allows(self, value: str | None) -> bool:
        if value is None:
            return True
        if self.takes == "no value":
            return False
        return self.values is None or (HOLE not in value and self.values.holds(value))


@dataclass(frozen=True, eq=False)
class Allowed:
    """What is listed for one program, or for one of its subcommands."""

    options: dict[str, ListedOption]
    computed: bool
    """No option of the program changes anything, so an argument may be computed."""
    any_word: bool
    """The program has no options. A word that starts with a dash is text."""

    def has(self, option: Option) -> bool:
        listed = self.options.get(option.name)
        return self.any_word or (listed is not None and listed.allows(option.value))

    def names(self, takes: str) -> frozenset[str]:
        return frozenset(name for name, each in self.options.items() if each.takes == takes)


@cache
def tables() -> dict[str, dict[str, str]]:
    """Each table's text for each name. The texts of several keys with one name are joined."""
    merged: dict[str, dict[str, str]] = defaultdict(dict)
    for file in (files(__package__) / "harmless").iterdir():
        for title, table in tomllib.loads(file.read_text("utf-8")).items():
            for names, text in table.items():
                for name in names.split():
                    merged[title][name] = f"{merged[title].get(name, '')} {text}".strip()
    return dict(merged)


def key_of(name: str, program: str = "") -> str:
    """The name under which a program is listed, or a subcommand of `program`."""
    key = f"{program}/{name}" if program else name
    return tables()["same"].get(key, key)


def subcommand_key(key: str, parsed: Arguments) -> str | None:
    """Names the list of the first operand, if that is a subcommand with a list of its own."""
    inner = key_of(parsed.operands[0], key) if parsed.operands else None
    return inner if inner in tables()["options"] else None


def allowed(*keys: str) -> Allowed:
    """All that is listed under those keys. Where two list an option, the later one counts."""
    return _parse(" ".join(tables()["options"].get(key, "") for key in keys))


@cache
def _parse(text: str) -> Allowed:
    items, options = text.split(), {}
    for item in items:
        if item in (_COMPUTED, _ANY_WORD):
            continue
        if not (match := _ITEM.fullmatch(item)):
            raise ValueError(f"{item!r} in harmless/ is not an option")
        values = Choice(match["values"]) if match["values"] else None
        if match["mark"] == "=":
            listed = ListedOption("a value", values)
        else:
            listed = ListedOption("an attached value" if match["mark"] else "no value", values)
        for name in _letters(match["letters"]) if match["letters"] else [match["name"]]:
            options[name] = listed
    return Allowed(options, _COMPUTED in items or _ANY_WORD in items, _ANY_WORD in items)


def _letters(text: str) -> list[str]:
    text = text.replace("0-9", "01-9").replace("1-9", "123456789")
    return [f"-{letter}" for letter in text]


@cache
def grammar(of_entry: Grammar, listed: Allowed) -> Grammar:
    """The entry's grammar, corrected by what is listed for this very program."""
    takers = listed.names("a value")
    others = listed.options.keys() - takers
    return of_entry._replace(
        values=(of_entry.values | (takers - of_entry.leading)) - others,
        attached=listed.names("an attached value"),
        whole=frozenset(listed.options),
    )


def explains_itself(key: str, subcommand: str) -> bool:
    """Whether the subcommand is built in, so that `--help` after it runs nothing."""
    return subcommand in tables()["help"].get(key, "").split()


def objection(key: str, parsed: Arguments, whole_command: bool) -> str | None:
    """Why the command is not known only to read, as the end of a sentence about the program.

    `whole_command` is false if the operands are a subcommand or a command that is graded apart.
    """
    if key not in tables()["options"]:
        return "is not listed as a program that only reads"
    inner = subcommand_key(key, parsed)
    before, after = allowed(key), allowed(key, inner or key)
    for option in parsed.options:
        if not (before if option.leading else after).has(option):
            given = f"{option.name} {option.value}" if option.name in after.options else option.name
            return f"gets {shown(given)}, which is not known to be harmless"
    forms = _forms(tables()["operands"].get(key, "")) if whole_command else []
    operands = parsed.words if parsed.words[:1] == ["--"] else parsed.operands
    if forms and not any(form.match_operands(operands) for form in forms):
        return f"is not known only to read with `{shown(' '.join(operands))}`"
    return None


@cache
def _forms(text: str) -> list[Pattern]:
    return patterns.parse(text, raises=False)
