"""Errors from an MCP server. Each message continues the words "The MCP server NAME"."""

from handrail_schemas.payloads import Outcome


class Fault(Exception):
    """An MCP server failed. Except in the next two subclasses, the call did not reach the tool."""


class Declined(Fault):
    """The server says that the call failed."""


class CutShort(Fault):
    """The call was sent, and no answer came."""

    def __init__(self, outcome: Outcome, why: str) -> None:
        super().__init__(why)
        self.outcome = outcome


class Forgotten(Fault):
    """The server no longer knows the session, as after a restart."""
