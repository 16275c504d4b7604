"""Builds the bytes of a verdict that are signed, and the explanation that a person reads."""

from handrail_schemas.errors import one_line
from handrail_schemas.events.payloads import ModelReplyToolCallRecord, SecurityVerdictPayload
from handrail_schemas.formats.json_values import canonical

HOST_NOT_ALLOWED = "it is not an allowed host."
"""The reason for denying a host that is not in `allow_hosts` while the network is off.

No other field of a stored verdict tells this denial from one that an allowed host could also get.
"""
_QUOTED_CHARS = 120


def signed_bytes(tenant: str, conversation: str, verdict: SecurityVerdictPayload) -> bytes:
    """Binds a decision to one action of one conversation, so that it is useless anywhere else."""
    where = ["handrail-verdict-1", tenant, conversation, verdict.action_id, verdict.digest]
    return canonical([*where, verdict.decision, verdict.risk, verdict.rule, verdict.reason])


def explanation(verdict: SecurityVerdictPayload, call: ModelReplyToolCallRecord) -> list[str]:
    """Lines that say why an action needs approval, and name each of its risks."""
    source = _source_lines(call)
    lines = []
    if not any(each.reason in verdict.reason for each in verdict.risks):
        lines.append(f"{verdict.risk}: {verdict.reason}")
    for each in verdict.risks:
        text = f"{each.risk}: {each.reason}"
        # The line is quoted, because in a long command it may have scrolled off the screen.
        if each.line and len(source) > 1 and 0 < each.line <= len(source):
            text += f" (line {each.line}: {one_line(source[each.line - 1], _QUOTED_CHARS)})"
        lines.append(text)
    return lines


def _source_lines(call: ModelReplyToolCallRecord) -> list[str]:
    given = call.arguments if isinstance(call.arguments, dict) else {}
    source = given.get("command") or given.get("code") or given.get("commands") or ""
    text = "\n".join(map(str, source)) if isinstance(source, list) else str(source)
    return text.split("\n")
