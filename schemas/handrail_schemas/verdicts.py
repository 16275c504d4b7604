"""The bytes that the security service signs and the runtime verifies."""

from handrail_schemas.payloads import Verdict
from handrail_schemas.values import canonical


def signed_bytes(tenant: str, conversation: str, verdict: Verdict) -> bytes:
    """Binds a decision to one action of one conversation, so that it is useless anywhere else."""
    where = ["handrail-verdict-1", tenant, conversation, verdict.action_id, verdict.digest]
    return canonical([*where, verdict.decision, verdict.risk, verdict.rule, verdict.reason])
