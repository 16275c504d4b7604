"""The patterns of the data files, such as `stash drop|clear` or `clean !-n|--dry-run`.

docs/reference/risk.md gives the syntax.
An abbreviated option matches where that raises the risk, and never
where it would lower the risk.
"""

from fnmatch import fnmatchcase
from typing import NamedTuple

from handrail_security.shell.arguments import ParsedOption, ParsedShellCommandArguments, abbreviates


class CommandWordPattern:
    """A set of words and globs, written with `|` between them."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.repeats = text.endswith("...")
        self.words = frozenset(text.removesuffix("...").split("|"))
        self._globs = [word for word in self.words if set(word) & set("*?[")]

    def matches(self, word: str) -> bool:
        return word in self.words or any(fnmatchcase(word[:300], glob) for glob in self._globs)


class _ShellOptionMatcher(NamedTuple):
    """An option that a pattern requires, or requires to be absent."""

    names: CommandWordPattern
    value: CommandWordPattern | None
    leading: bool
    absent: bool

    def matches(self, option: ParsedOption, loosely: bool) -> bool:
        if self.leading and not option.leading:
            return False
        named = self.names.matches(option.name) or (
            loosely and any(abbreviates(option.name, name) for name in self.names.words)
        )
        if self.value:
            return named and self.value.matches(option.value or "")
        return named and (loosely or option.value not in ("false", "none"))


class ArgumentPatternMatch(NamedTuple):
    """The result of matching a pattern against a command's arguments."""

    words: list[str]
    """The words that matched, which name the command in a reason."""
    taken: int
    """How many operands were subcommands."""


class ShellRiskRuleArgumentPattern:
    """A pattern over a command's operands and options. `raises` says that a match adds risk."""

    def __init__(self, text: str, raises: bool) -> None:
        self._raises = raises
        self.operands: list[CommandWordPattern] = []
        self._without: list[CommandWordPattern] = []
        self.flags: list[_ShellOptionMatcher] = []
        for token in text.split():
            bare = token.lstrip("!^")
            if bare.startswith("-"):
                names, equals, value = bare.partition("=")
                choice = CommandWordPattern(value) if equals else None
                self.flags.append(
                    _ShellOptionMatcher(
                        CommandWordPattern(names), choice, "^" in token[:2], token[0] == "!"
                    )
                )
            elif token.startswith("!"):
                self._without.append(CommandWordPattern(bare))
            else:
                self.operands.append(CommandWordPattern(token))

    @property
    def length(self) -> int:
        return len(self.operands)

    def match(self, arguments: ParsedShellCommandArguments) -> ArgumentPatternMatch | None:
        found = self.match_operands(arguments.operands)
        if found is None:
            return None
        for flag in self.flags:
            loosely = self._raises != flag.absent
            option = next((o for o in arguments.options if flag.matches(o, loosely)), None)
            if (option is None) != flag.absent:
                return None
            if option:
                found.words.append(option.name)
        return found

    def match_operands(self, operands: list[str]) -> ArgumentPatternMatch | None:
        at, taken, skipping = 0, 0, False
        for choice in self.operands:
            if choice.text == "**":
                skipping = True
            elif choice.text == "$":
                if at < len(operands):
                    return None
            else:
                while skipping and at < len(operands) and not choice.matches(operands[at]):
                    at += 1
                if at == len(operands) or not choice.matches(operands[at]):
                    return None
                at, skipping = at + 1, False
                while choice.repeats and at < len(operands) and choice.matches(operands[at]):
                    at += 1
                taken = taken if choice.text == "*" else at
        if any(choice.matches(word) for choice in self._without for word in operands[at:]):
            return None
        return ArgumentPatternMatch(operands[: min(taken, 4)], taken)


def parse(text: str, raises: bool) -> list[ShellRiskRuleArgumentPattern]:
    return [ShellRiskRuleArgumentPattern(each, raises) for each in text.split(",") if each.strip()]
