"""What the security service decides."""

from typing import Literal

from pydantic import Field

from handrail_schemas.events.payloads.base import EventPayload, Name
from handrail_schemas.events.payloads.kinds import event_kind

Risk = Literal["LOW", "MEDIUM", "HIGH", "UNKNOWN"]
Decision = Literal["allow", "ask", "deny"]


class RiskWarning(EventPayload):
    """One thing about an action that a person should know before approving it."""

    risk: Risk
    reason: str
    line: int | None = None
    """Counted from 1, in the call's `command` or `code`. Hooks' `commands` count as one text."""


@event_kind("verdict", actors=("security",), wakes=("agent", "runtime"))
class SecurityVerdictPayload(EventPayload):
    """The security service's decision on one action."""

    action_id: Name
    digest: str
    """The digest of the tool's name and arguments."""
    decision: Decision
    risk: Risk
    rule: str
    reason: str
    policy: str = ""
    """The digest of the policy that the action was judged under."""
    signature: str
    """Ed25519, in base64."""
    reads: list[str] = Field(default_factory=list)
    writes: list[str] = Field(default_factory=list)
    """The paths that the call names, if a hook guards files."""
    risks: list[RiskWarning] = Field(default_factory=list)
    """Each HIGH or UNKNOWN finding, and each policy rule that objects. This field is not signed."""
