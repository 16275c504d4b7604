"""What the security service decides."""

from typing import Literal

from pydantic import Field

from handrail_schemas.payloads.base import Name, Payload

Risk = Literal["LOW", "MEDIUM", "HIGH", "UNKNOWN"]
Decision = Literal["allow", "ask", "deny"]


class Verdict(Payload):
    """The security service's decision on one action."""

    action_id: Name
    digest: str
    """Of the tool's name and arguments."""
    decision: Decision
    risk: Risk
    rule: str
    reason: str
    policy: str = ""
    """The digest of the policy that it was judged under."""
    signature: str
    """Ed25519, in base64."""
    reads: list[str] = Field(default_factory=list)
    writes: list[str] = Field(default_factory=list)
    """The paths that the call names, if a hook guards files."""
