"""Tools that are not built in: those of MCP servers, and a user's own functions."""

from typing import Annotated, Any

from pydantic import Field

from handrail_schemas import limits
from handrail_schemas.events.payloads.base import Digest, EventPayload, Name
from handrail_schemas.events.payloads.kinds import event_kind
from handrail_schemas.events.payloads.security import Risk
from handrail_schemas.published_names import published_as


@published_as("ToolSpec")
class McpOrUserToolSpec(EventPayload):
    """Everything that the services need to know of a tool to offer, judge and run it."""

    name: Annotated[str, Field(pattern=r"^(mcp|user)__[A-Za-z0-9_-]{1,59}$", max_length=64)]
    """`user__FUNCTION`, or `mcp__SERVER__TOOL`."""
    description: str = ""
    parameters: dict[str, Any]
    """A JSON Schema, as the model is shown it."""
    risk: Risk = "UNKNOWN"
    """The risk of any call to the tool."""
    own_name: str = ""
    """The server's own name for the tool."""
    own_keys: dict[str, str] = Field(default_factory=dict)
    """The original names of the parameters that had to be renamed."""
    secrets: list[str] = Field(default_factory=list)
    """The secrets that the tool's server was allowed to have."""


ToolSpecs = Annotated[list[McpOrUserToolSpec], Field(max_length=limits.REGISTERED_TOOLS)]


@event_kind("handling", actors=("user", "runtime"), postable=True, blobs={"sealed": "secret"})
class UserFunctionCallClaimPayload(EventPayload):
    """A user's process takes the running call to a function, is still working on it, or has its
    result.

    Only the first holder counts, and only that holder may run the function. A runtime that has
    waited long enough takes the call itself, so that nobody else can.
    """

    action_id: Name
    holder: Name
    sealed: Digest | None = None
    """A blob with the result. Only the runtimes can open it, as it has not been masked."""
