"""Tools that are not built in: those of MCP servers, and a user's own functions."""

from typing import Annotated, Any

from pydantic import Field

from handrail_schemas import limits
from handrail_schemas.payloads.base import Digest, Name, Payload
from handrail_schemas.payloads.security import Risk


class ToolSpec(Payload):
    """All that any service needs to know of a tool to offer it, judge it and have it run."""

    name: Annotated[str, Field(pattern=r"^(mcp|user)__[A-Za-z0-9_-]{1,59}$", max_length=64)]
    """`user__FUNCTION`, or `mcp__SERVER__TOOL`."""
    description: str = ""
    parameters: dict[str, Any]
    """A JSON Schema, as the model is shown it."""
    risk: Risk = "UNKNOWN"
    """Of any call to it."""
    own_name: str = ""
    """What its server calls it."""
    own_keys: dict[str, str] = Field(default_factory=dict)
    """What it calls those of its parameters that had to be given another name."""
    secrets: list[str] = Field(default_factory=list)
    """Those that its server was allowed to have."""


ToolSpecs = Annotated[list[ToolSpec], Field(max_length=limits.REGISTERED_TOOLS)]


class Handling(Payload):
    """A user's process takes on the running call to a function, is still at it, or has its result.

    Only the first holder counts, and only that one may run it. A runtime that has waited long
    enough takes the call itself, so that nobody else can.
    """

    action_id: Name
    holder: Name
    sealed: Digest | None = None
    """A blob with the result. Only the runtimes can open it, as it has not been masked."""
