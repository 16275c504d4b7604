"""Splits a command's words into options and operands."""

from dataclasses import dataclass, field
from typing import NamedTuple

from handrail_security.risk import HOLE


class ParsedOption(NamedTuple):
    """One option of a command, with its value."""

    name: str
    value: str | None
    end: int
    """The index of the word after the option."""
    leading: bool
    """Whether the option comes before the first operand."""


class CommandOptionGrammar(NamedTuple):
    """How a program reads its options."""

    values: frozenset[str] = frozenset()
    """The options that take a value."""
    leading: frozenset[str] = frozenset()
    """The options that take a value only before the first operand."""
    abbreviated: frozenset[str] = frozenset()
    """The options in `values` that must be recognised when they are abbreviated."""
    clusters: bool = True
    """Whether `-ab` means `-a -b`."""
    ordered: bool = False
    """Whether options end at the first operand."""
    attached: frozenset[str] = frozenset()
    """The options that may have a value, but only in the same word."""
    whole: frozenset[str] = frozenset()
    """Options that are never read as a cluster, such as `-version`."""


@dataclass
class ParsedShellCommandArguments:
    """A command's words, split into options and operands."""

    words: list[str]
    options: list[ParsedOption] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    """The index of each operand in `words`."""
    doubtful: bool = False
    """Whether a computed word may turn out to be an option."""

    def has(self, *names: str) -> bool:
        """Whether any of the options is given. As in GNU tools and git, an abbreviation counts."""
        return any(abbreviates(o.name, name) for o in self.options for name in names)

    def values(self, *names: str) -> list[str]:
        return [o.value for o in self.options if o.name in names and o.value is not None]


def abbreviates(given: str, name: str) -> bool:
    return given == name or (len(given) > 2 and given.startswith("--") and name.startswith(given))


def parse(words: list[str], grammar: CommandOptionGrammar) -> ParsedShellCommandArguments:
    parsed, at, ended = ParsedShellCommandArguments(words), 0, False
    while at < len(words):
        word, leading = words[at], not parsed.operands
        at += 1
        if word == "--" and not ended:
            ended = True
        elif ended or len(word) < 2 or word[0] != "-":
            parsed.doubtful |= not ended and word.startswith(HOLE)
            parsed.operands.append(word)
            parsed.positions.append(at - 1)
            ended |= grammar.ordered
        else:
            value_options = grammar.values | grammar.leading if leading else grammar.values
            for name, value in _split(word, value_options, grammar):
                if value is None and name in value_options and at < len(words):
                    value, at = words[at], at + 1
                parsed.doubtful |= HOLE in name
                parsed.options.append(ParsedOption(name, value, at, leading))
    return parsed


def _split(
    word: str, value_options: frozenset[str], grammar: CommandOptionGrammar
) -> list[tuple[str, str | None]]:
    name, equals, value = word.partition("=")
    whole = len(name) > 2 and (name in value_options or name in grammar.whole)
    if word.startswith("--") or not grammar.clusters or whole:
        if name not in value_options and name not in grammar.whole:
            name = next((n for n in sorted(grammar.abbreviated) if abbreviates(name, n)), name)
        return [(name, value if equals else None)]
    options: dict[str, str | None] = {}
    for at, letter in enumerate(word[1:], 2):
        if f"-{letter}" in value_options or f"-{letter}" in grammar.attached:
            options[f"-{letter}"] = word[at:].removeprefix("=") or None
            break
        options[f"-{letter}"] = None
    return list(options.items())
