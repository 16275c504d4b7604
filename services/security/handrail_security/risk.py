"""How risky something is, and why."""

from collections.abc import Iterable
from dataclasses import dataclass

from handrail_schemas.payloads import Risk

# LOW only reads. MEDIUM changes things in the ordinary way. UNKNOWN could not be told.
# HIGH destroys work, reaches credentials, publishes, or changes outside systems.
ORDER: tuple[Risk, ...] = ("LOW", "MEDIUM", "UNKNOWN", "HIGH")


@dataclass(frozen=True)
class Finding:
    risk: Risk
    rule: str
    reason: str


@dataclass(frozen=True)
class Access:
    """A path that a call names: absolute and normalised, or under a leading `~/`."""

    path: str
    writes: bool


def worst(findings: Iterable[Finding]) -> Finding:
    nothing = Finding("LOW", "no-command", "it runs no command")
    return max(findings, key=lambda finding: ORDER.index(finding.risk), default=nothing)
