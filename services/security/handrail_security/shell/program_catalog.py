"""The catalog of known programs, loaded from programs/*.toml.

docs/reference/risk.md describes the format.

Parsing and checking everything would delay the service's start. The files are therefore only split
at their headers, and an entry is parsed and tested against its examples when it is first used.
"""

import re
import threading
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from importlib.resources import files

from handrail_schemas.events.payloads import Risk
from handrail_security.risk import RiskFinding
from handrail_security.shell import patterns
from handrail_security.shell.arguments import CommandOptionGrammar
from handrail_security.shell.patterns import ShellRiskRuleArgumentPattern
from handrail_security.shell.scope import Place

EFFECTS: dict[str, tuple[Risk, str]] = {
    "reads": ("LOW", "only reads"),
    "changes": ("MEDIUM", "makes ordinary changes, or runs the project's code"),
    "installs": ("MEDIUM", "installs packages"),
    "updates": ("MEDIUM", "changes what it is pointed at"),
    "unknown": ("UNKNOWN", "does what its text does not show"),
    "wipes": ("HIGH", "destroys stored data"),
    "destroys": ("HIGH", "can destroy work for good"),
    "secrets": ("HIGH", "reaches credentials"),
    "publishes": ("HIGH", "publishes"),
    "outside": ("HIGH", "changes an outside system"),
    "system": ("HIGH", "changes the machine"),
}
_HEADER = re.compile(r'^\["?([^\n"]+?)"?\]\n(?:also = (?:"""([^"]*)"""|"([^"]*)"))?', re.MULTILINE)


class ProgramCatalogError(Exception):
    """An entry is malformed, or disagrees with its own examples."""


@dataclass(frozen=True)
class ProgramCatalogEntry:
    """What one program or subcommand does, and how it reads its arguments."""

    name: str
    examples: list[str]
    rules: list[tuple[str, ShellRiskRuleArgumentPattern]] = field(default_factory=list)
    also: str = ""
    otherwise: str = "unknown"
    dry_run: str = ""
    values: str = ""
    leading: str = ""
    clusters: bool = True
    ordered: bool = False
    operands: str = "read"
    outputs: str = ""
    texts: str = ""
    chdir: str = ""
    hosts: str = ""
    executes: str = ""
    wraps: str = ""
    joins: bool = False
    place: Place = "here"
    root: bool = False
    tasks: bool = False
    prints: str = ""
    reader: str = ""

    @cached_property
    def grammar(self) -> CommandOptionGrammar:
        sensitive = f"{self.outputs} {self.executes}"
        values = f"{self.values} {self.texts} {self.hosts} {sensitive}"
        return CommandOptionGrammar(
            frozenset(values.split()),
            frozenset(f"{self.leading} {self.chdir}".split()),
            frozenset(sensitive.split()),
            self.clusters,
            self.ordered,
        )

    @cached_property
    def dry_runs(self) -> list[ShellRiskRuleArgumentPattern]:
        return patterns.parse(self.dry_run, raises=False)

    @cached_property
    def wrappers(self) -> list[ShellRiskRuleArgumentPattern]:
        return patterns.parse(self.wraps.replace("@", "*"), raises=True)


@cache
def index() -> dict[str, str]:
    """The text of the entry for each name."""
    texts: dict[str, str] = {}
    for file in (files(__package__) / "programs").iterdir():
        text = file.read_text("utf-8")
        headers = list(_HEADER.finditer(text))
        for header, end in zip(headers, [*(h.start() for h in headers[1:]), None], strict=True):
            entry = text[header.start() : end]
            for word in [header[1], *(header[2] or header[3] or "").split()]:
                name = word.replace("/", " ")
                if texts.setdefault(name, entry) is not entry:
                    raise ProgramCatalogError(f"{file.name}: `{name}` has two entries")
    return texts


_loaded: dict[str, ProgramCatalogEntry] = {}
_loading = threading.RLock()


def entry(name: str, grade: Callable[[str], RiskFinding]) -> ProgramCatalogEntry | None:
    if (text := index().get(name)) is None:
        return None
    with _loading:
        if text not in _loaded:
            _loaded[text] = _parse(text)  # grading the examples looks this entry up
            try:
                _check(_loaded[text], grade)
            except BaseException:
                del _loaded[text]
                raise
        return _loaded[text]


def _parse(text: str) -> ProgramCatalogEntry:
    ((name, table),) = tomllib.loads(text).items()
    if (
        unknown := table.keys()
        - EFFECTS.keys()
        - {each.name for each in fields(ProgramCatalogEntry)}
    ):
        raise ProgramCatalogError(f"[{name}] has no such key as {min(unknown)}")
    if not table.get("examples") or table.get("otherwise", "unknown") not in EFFECTS:
        raise ProgramCatalogError(f"[{name}] needs examples, and `otherwise` must name an effect")
    rules = [
        (effect, pattern)
        for effect in EFFECTS
        for pattern in patterns.parse(table.pop(effect, ""), raises=effect != "reads")
    ]
    return ProgramCatalogEntry(name=name, rules=rules, **table)


def _check(loaded: ProgramCatalogEntry, grade: Callable[[str], RiskFinding]) -> None:
    for example in loaded.examples:
        expected, _, command = example.partition(" ")
        if (finding := grade(command)).risk != expected:
            raise ProgramCatalogError(
                f"[{loaded.name}] {example}: {finding.risk}, as {finding.reason}"
            )
