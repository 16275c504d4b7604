"""The runtime's own check that an action was allowed. It trusts the signature, not the subject."""

from base64 import b64decode

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from handrail_schemas.fold.state import ToolCallState
from handrail_schemas.policy.verdicts import signed_bytes
from handrail_schemas.tools import call_digest


def verify_verdict(
    action: ToolCallState, tenant: str, conversation: str, public_key: bytes
) -> str | None:
    """Return why the action must not run, or None if a valid signed verdict allows it."""
    verdict = action.signed or action.verdict
    if verdict is None or not action.allowed:
        return "no verdict allows it"
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(
            b64decode(verdict.signature), signed_bytes(tenant, conversation, verdict)
        )
    except (InvalidSignature, ValueError):
        return "its verdict was not signed with the security service's key"
    if verdict.digest != call_digest(action.call):
        return "its arguments are not the ones that were judged"
    return None
