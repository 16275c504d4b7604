"""Errors from an MCP server. Each message continues the words "The MCP server NAME"."""

from handrail_schemas.events.payloads import Outcome


class McpServerError(Exception):
    """An MCP server failed. Except in the next two subclasses, the call did not reach the tool."""


class McpServerReportedCallError(McpServerError):
    """The server says that the call failed."""


class McpCallUnansweredError(McpServerError):
    """The call was sent, and no answer came."""

    def __init__(self, outcome: Outcome, why: str) -> None:
        super().__init__(why)
        self.outcome = outcome


class McpSessionExpiredError(McpServerError):
    """The server no longer knows the session, as after a restart."""
