"""What can go wrong with a server. Each message carries on from "The MCP server NAME"."""

from handrail_schemas.payloads import Outcome


class Fault(Exception):
    """Unless it is one of the next two, the call did not reach the tool."""


class Declined(Fault):
    """The server says that the call failed."""


class CutShort(Fault):
    """The call was sent, and no answer came."""

    def __init__(self, outcome: Outcome, why: str) -> None:
        super().__init__(why)
        self.outcome = outcome


class Forgotten(Fault):
    """The server no longer knows the session, as after a restart."""
