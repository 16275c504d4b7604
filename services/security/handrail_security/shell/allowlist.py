"""The options and operands with which a program is known only to read, from harmless/*.toml.

An entry in programs/ says what a command does. This list makes the final decision on LOW: a command
that would be LOW becomes UNKNOWN if its program, an option or its subcommand is not listed here.
An entry may cover many programs, but the meaning of an option is listed for each program.
"""

import re
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple

from handrail_security.risk import HOLE, printable_excerpt
from handrail_security.shell import patterns
from handrail_security.shell.arguments import (
    CommandOptionGrammar,
    ParsedOption,
    ParsedShellCommandArguments,
)
from handrail_security.shell.patterns import CommandWordPattern, ShellRiskRuleArgumentPattern

_ITEM = re.compile(
    r"(?:-\[(?P<letters>[^\]]+)\]|(?P<name>-[^=?]+))(?:(?P<mark>[=?])(?P<values>.*))?"
)
_COMPUTED, _ANY_WORD = "$", "*"


class AllowedOptionValueRule(NamedTuple):
    """How an allowlisted option takes its value, and which values are harmless."""

    takes: Literal["no value", "a value", "an attached value"]
    values: CommandWordPattern | None
    """None allows every value."""

    def allows(self, value: str | None) -> bool:
        if value is None:
            return True
        if self.takes == "no value":
            return False
        return self.values is None or (HOLE not in value and self.values.matches(value))


@dataclass(frozen=True, eq=False)
class ProgramOptionAllowlist:
    """The allowlisted options of one program, or of one of its subcommands."""

    options: dict[str, AllowedOptionValueRule]
    computed: bool
    """Whether an argument may be computed, because no option of the program changes anything."""
    any_word: bool
    """Whether the program has no options, so that a word that starts with a dash is text."""

    def has(self, option: ParsedOption) -> bool:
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


def subcommand_key(key: str, parsed: ParsedShellCommandArguments) -> str | None:
    """Return the key of the first operand, if that is a subcommand with its own list."""
    inner = key_of(parsed.operands[0], key) if parsed.operands else None
    return inner if inner in tables()["options"] else None


def allowed(*keys: str) -> ProgramOptionAllowlist:
    """Merge the options listed under the keys. If two keys list an option, the later one wins."""
    return _parse(" ".join(tables()["options"].get(key, "") for key in keys))


@cache
def _parse(text: str) -> ProgramOptionAllowlist:
    items, options = text.split(), {}
    for item in items:
        if item in (_COMPUTED, _ANY_WORD):
            continue
        if not (match := _ITEM.fullmatch(item)):
            raise ValueError(f"{item!r} in harmless/ is not an option")
        values = CommandWordPattern(match["values"]) if match["values"] else None
        if match["mark"] == "=":
            listed = AllowedOptionValueRule("a value", values)
        else:
            listed = AllowedOptionValueRule(
                "an attached value" if match["mark"] else "no value", values
            )
        for name in _letters(match["letters"]) if match["letters"] else [match["name"]]:
            options[name] = listed
    return ProgramOptionAllowlist(
        options, _COMPUTED in items or _ANY_WORD in items, _ANY_WORD in items
    )


def _letters(text: str) -> list[str]:
    text = text.replace("0-9", "01-9").replace("1-9", "123456789")
    return [f"-{letter}" for letter in text]


@cache
def grammar(
    entry_grammar: CommandOptionGrammar, listed: ProgramOptionAllowlist
) -> CommandOptionGrammar:
    """Return the entry's grammar, corrected by the allowlist of this particular program."""
    value_options = listed.names("a value")
    others = listed.options.keys() - value_options
    return entry_grammar._replace(
        values=(entry_grammar.values | (value_options - entry_grammar.leading)) - others,
        attached=listed.names("an attached value"),
        whole=frozenset(listed.options),
    )


def explains_itself(key: str, subcommand: str) -> bool:
    """Whether the subcommand is built in, so that `--help` after it runs nothing."""
    return subcommand in tables()["help"].get(key, "").split()


def why_not_read_only(
    key: str, parsed: ParsedShellCommandArguments, whole_command: bool
) -> str | None:
    """Why the command is not known only to read, as the end of a sentence about the program.

    `whole_command` is false if the operands are a subcommand or a separately graded command.
    """
    if key not in tables()["options"]:
        return "is not listed as a program that only reads"
    inner = subcommand_key(key, parsed)
    before, after = allowed(key), allowed(key, inner or key)
    for option in parsed.options:
        if not (before if option.leading else after).has(option):
            given = f"{option.name} {option.value}" if option.name in after.options else option.name
            return f"gets {printable_excerpt(given)}, which is not known to be harmless"
    forms = _forms(tables()["operands"].get(key, "")) if whole_command else []
    operands = parsed.words if parsed.words[:1] == ["--"] else parsed.operands
    if forms and not any(form.match_operands(operands) for form in forms):
        return f"is not known only to read with `{printable_excerpt(' '.join(operands))}`"
    return None


@cache
def _forms(text: str) -> list[ShellRiskRuleArgumentPattern]:
    return patterns.parse(text, raises=False)
