"""Names every risk of a call, for the person who is asked to approve it."""

from collections.abc import Iterable
from dataclasses import replace

from handrail_schemas import limits
from handrail_schemas.events.payloads import RiskWarning
from handrail_security.positions import Positions, line_of
from handrail_security.risk import ORDER, RiskFinding

_REASONS_IN_HEADLINE = 5

Located = tuple[RiskFinding, Positions]


def headline(finding: RiskFinding, others: Iterable[RiskFinding]) -> RiskFinding:
    """Return the worst finding, with the reasons of all the equally bad ones joined to its own."""
    if finding.risk not in ("HIGH", "UNKNOWN"):
        return finding
    equal_risk_reasons = [other.reason for other in others if other.risk == finding.risk]
    reasons = list(dict.fromkeys([finding.reason, *equal_risk_reasons]))
    if (more := len(reasons) - _REASONS_IN_HEADLINE) > 0:
        reasons[_REASONS_IN_HEADLINE:] = [f"and {more:,} more"]
    return replace(finding, reason="; ".join(reasons))


def list_risks(located: Iterable[Located], text: str) -> tuple[RiskWarning, ...]:
    """List risks by line. Past the limit, the worst are kept and the rest are counted."""
    worst_first = sorted(located, key=lambda each: -ORDER.index(each[0].risk))
    kept, rest = worst_first[: limits.NAMED_RISKS], worst_first[limits.NAMED_RISKS :]
    named = dict.fromkeys(
        RiskWarning(risk=finding.risk, reason=finding.reason, line=line_of(positions, text))
        for finding, positions in kept
    )
    risks = sorted(named, key=lambda each: each.line or 0)
    if rest:
        reason = f"and {len(rest):,} more, which are not listed"
        risks.append(RiskWarning(risk=rest[0][0].risk, reason=reason))
    return tuple(risks)
