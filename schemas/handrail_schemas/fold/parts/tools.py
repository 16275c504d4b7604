"""The part of the state that tracks the tools that are not built in."""

from dataclasses import dataclass, field

from handrail_schemas.events.payloads import (
    McpOrUserToolSpec,
    McpServerDefinition,
    ModelReplyToolCallRecord,
)


@dataclass(slots=True)
class UserFunctionAndMcpToolsState:
    """The user's functions and MCP tools. Only `rules/registered_tools.py` changes this part."""

    registered: list[McpOrUserToolSpec] = field(default_factory=list)
    unjudged_servers: list[McpServerDefinition] = field(default_factory=list)
    """The MCP servers that have yet to get their verdict."""
    allowed_servers: list[ModelReplyToolCallRecord] = field(default_factory=list)
    """The calls by which MCP servers were allowed."""
