"""From a call and a conversation's settings to a decision. Pure."""

from handrail_schemas import tools
from handrail_schemas.errors import Invalid
from handrail_schemas.payloads import Call, Created, Decision
from handrail_security.analyzer import analyze
from handrail_security.risk import Finding


def decide(call: Call, settings: Created) -> tuple[Decision, Finding]:
    try:
        tool = tools.parse(call)
    except Invalid as error:
        return "deny", Finding("UNKNOWN", "invalid-call", str(error))
    try:
        finding = analyze(tool, settings.workspace).finding
    except Exception as error:  # a guard fails closed
        finding = Finding(
            "HIGH", "analyzer-failed", f"it could not be analyzed ({type(error).__name__})"
        )
    if isinstance(tool, tools.Finish) or not _needs_approval(finding, settings):
        return "allow", finding
    if settings.unattended:
        why = "every action needs approval" if settings.confirm == "always" else finding.reason
        reason = f"this needs approval ({why}), and nobody is there to give it."
        return "deny", Finding(finding.risk, finding.rule, reason)
    return "ask", finding


def _needs_approval(finding: Finding, settings: Created) -> bool:
    if settings.confirm != "risky":
        return settings.confirm == "always"
    return finding.risk == "HIGH" or (finding.risk == "UNKNOWN" and settings.sandbox == "local")
