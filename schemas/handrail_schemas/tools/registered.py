"""Calls to tools that are not built in, and the two routines that find those of MCP servers."""

from typing import Any

from handrail_schemas.events.payloads import McpOrUserToolSpec, McpServerDefinition
from handrail_schemas.tools import tool_names
from handrail_schemas.tools.base import Tool


class UserFunctionOrMcpTool(Tool):
    """Only the tool itself can say whether the arguments will do."""

    spec: McpOrUserToolSpec
    given: dict[str, Any]

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.spec.name

    @property
    def arguments(self) -> dict[str, Any]:
        """As the tool takes them. Models write null for what they mean to leave out."""
        needed = self.spec.parameters.get("required", [])
        return {
            self.spec.own_keys.get(key, key): value
            for key, value in self.given.items()
            if value is not None or key in needed
        }


class UserFunctionTool(UserFunctionOrMcpTool):
    """It runs in the user's process."""

    sandboxed = False


class McpTool(UserFunctionOrMcpTool):
    """A tool of an MCP server."""

    @property
    def secrets(self) -> set[str]:
        return set(self.spec.secrets)


class McpServerPolicyCheckSystemAction(Tool):
    """Whether a server may be started or reached, with those secrets. Its verdict is its point."""

    sandboxed = False

    server: McpServerDefinition
    secrets: list[str]

    @property
    def name(self) -> str:  # type: ignore[override]
        return tool_names.of_server(self.server.name)


class ListMcpToolsSystemAction(Tool):
    """Ask the servers that were allowed for their tools, all at once."""

    name = "mcp_tools"

    servers: list[McpServerPolicyCheckSystemAction]
    only: list[str] | None = None
    """The conversation's list of tools."""
    room: int

    @property
    def secrets(self) -> set[str]:
        return {name for use in self.servers for name in use.secrets}


def starts_repository_server(tool: Tool) -> bool:
    return (
        isinstance(tool, McpServerPolicyCheckSystemAction)
        and bool(tool.server.command)
        and not tool.server.own
    )
