"""One simple command of a known program, with the methods that report what it does."""

import re
from dataclasses import dataclass

from handrail_security.paths import Use
from handrail_security.risk import HOLE, printable_excerpt
from handrail_security.shell import allowlist, arguments, targets
from handrail_security.shell.arguments import ParsedShellCommandArguments
from handrail_security.shell.program_catalog import EFFECTS, ProgramCatalogEntry
from handrail_security.shell.scope import KnownShellPipeContent, ShellScope


def parse(words: list[str], entry: ProgramCatalogEntry, key: str) -> ParsedShellCommandArguments:
    """Splits the words as the program does. Some options take a value only after a subcommand."""
    parsed = arguments.parse(words, allowlist.grammar(entry.grammar, allowlist.allowed(key)))
    if not (inner := allowlist.subcommand_key(key, parsed)):
        return parsed
    grammar = allowlist.grammar(entry.grammar, allowlist.allowed(key, inner))
    leading = {option.name for option in parsed.options if option.leading and option.value}
    return arguments.parse(words, grammar._replace(leading=grammar.leading | leading))


@dataclass
class ProgramInvocation:
    """A program and its arguments, as the rules and the readers see them."""

    name: str
    """The program, with its subcommand if that has an entry of its own."""
    entry: ProgramCatalogEntry
    arguments: ParsedShellCommandArguments
    scope: ShellScope
    stdin: KnownShellPipeContent | None
    hosts: list[str]
    key: str = ""
    """The program's name in the allowlist."""

    @property
    def quoted_name(self) -> str:
        return f"`{printable_excerpt(self.name)}`"

    def report_effect(self, effect: str, *words: str) -> None:
        """Report one of `EFFECTS`. The risk of an update or a wipe depends on its target."""
        if effect in ("updates", "wipes"):
            target = self.target()
            if target == "outside" and effect == "updates":
                effect = "outside"
            elif target == "computed" and effect == "updates":
                effect = "unknown"
            elif target == "disposable":
                effect = "updates"
        risk, description = EFFECTS[effect]
        self.scope.add(
            risk, effect, f"`{printable_excerpt(' '.join([self.name, *words]))}` {description}"
        )

    def target(self) -> targets.Target:
        if self.entry.place == "remote":
            return "outside"
        if self.entry.place == "container":
            return targets.of_daemon(self.hosts, self.scope.environment)
        parsed, texts = self.arguments, self.entry.texts.split()
        words = [word for word in parsed.operands if " " not in word or "host=" in word]
        words += [f"{o.name}={o.value or ''}" for o in parsed.options if o.name not in texts]
        hint = " ".join(re.findall(r"\$\{?(\w+)", self.scope.source))
        return targets.of_client(self.hosts, words, self.scope.environment, hint)

    def keep_words(self, words: list[str]) -> None:
        """Keep only these words as the program's arguments. The rest were an inner command."""
        self.arguments = parse(words, self.entry, self.key)

    def touch(self, use: Use, *paths: str) -> None:
        for path in paths:
            if path != "-":
                self.scope.touch(use, path, self.quoted_name)

    def run(self, words: list[str], scope: ShellScope | None = None) -> KnownShellPipeContent:
        return self.scope.report.command(words, scope or self.scope.child(), self.stdin)

    def run_file(self, words: list[str]) -> None:
        """Analyze a run of the script that the first word names, which is not looked up on PATH."""
        path, *rest = words
        self.run([path if "/" in path else f"./{path}", *rest])

    def script(self, text: str, scope: ShellScope | None = None) -> KnownShellPipeContent:
        """Analyze shell text that this command would run."""
        scope = scope or self.scope.child()
        if HOLE in text:
            self.runs_computed_text(scope)
        stdin = None if self.stdin and self.stdin.text == text else self.stdin
        return scope.report.script(text.replace(HOLE, "${_}"), scope, stdin)

    def runs_computed_text(self, scope: ShellScope | None = None) -> None:
        scope = scope or self.scope
        if self.stdin and self.stdin.origin in ("download", "encoded"):
            scope.add(
                "HIGH", "hidden-script", f"{self.quoted_name} runs downloaded or encoded text"
            )
        else:
            scope.add(
                "UNKNOWN", "computed-command", f"{self.quoted_name} runs text that is computed"
            )
