"""What can go wrong with a server. Each message carries on from "The MCP server NAME"."""

from handrail_schemas.payloads import Outcome


class Fault(Exception):
    """The call did not reach the server, or the server says that it failed."""


class Forgotten(Fault):
    """The server no longer knows the session, as after a restart."""


class CutShort(Fault):
    """The call was sent, and no answer came."""

    def __init__(self, outcome: Outcome, why: str) -> None:
        super().__init__(why)
        self.outcome = outcome
