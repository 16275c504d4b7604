"""Risk levels, and the findings that explain them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from handrail_schemas.events.payloads import Risk, RiskWarning
from handrail_schemas.formats.text import truncate

# LOW only reads. MEDIUM changes things in the ordinary way. UNKNOWN could not be determined.
# HIGH destroys work, reaches credentials, publishes, or changes outside systems.
ORDER: tuple[Risk, ...] = ("LOW", "MEDIUM", "UNKNOWN", "HIGH")

HOLE = "\0"
"""A placeholder for a part of a word that only the running shell can know. No call holds a NUL."""


@dataclass(frozen=True)
class RiskFinding:
    """A risk level, the rule that assigned it, and the reason."""

    risk: Risk
    rule: str
    reason: str
    risks: tuple[RiskWarning, ...] = field(default=(), compare=False)
    """All the risks of the call, if this finding is the one that decides it."""


@dataclass(frozen=True)
class PathAccess:
    """A path that a call names: absolute and normalised, or under a leading `~/`."""

    path: str
    writes: bool


def worst(findings: Iterable[RiskFinding]) -> RiskFinding:
    nothing = RiskFinding("LOW", "no-command", "it runs no command")
    return max(findings, key=lambda finding: ORDER.index(finding.risk), default=nothing)


def printable_excerpt(text: str) -> str:
    """Make text from a call short and printable, for use in a reason."""
    short = truncate(text, 80)
    return "".join(c if c.isprintable() else "…" if c == HOLE else " " for c in short)
