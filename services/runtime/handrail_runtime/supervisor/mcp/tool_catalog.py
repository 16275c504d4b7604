"""Turns servers' descriptions of their tools into specs that can be stored and offered.

It does no I/O.
"""

from fnmatch import fnmatchcase
from typing import Any

from handrail_runtime.supervisor.mcp.errors import McpServerError
from handrail_schemas import limits
from handrail_schemas.events.payloads import McpOrUserToolSpec, McpServerDefinition, Risk
from handrail_schemas.formats.json_values import map_strings
from handrail_schemas.tools import (
    McpServerPolicyCheckSystemAction,
    is_among,
    portable_schema,
    tool_names,
)
from handrail_workspace.masking.masker import SecretMasker


class McpToolSpecCollector:
    """Collects the tool specs of MCP servers, up to the limits on their number and size."""

    def __init__(self, masker: SecretMasker, only: list[str] | None, room: int) -> None:
        """`only` is the conversation's list of tools. Other tools do not count against `room`."""
        self.specs: list[McpOrUserToolSpec] = []
        self.counts: list[str] = []
        self.notes: list[str] = []
        self._masker, self._only, self._room = masker, only, room
        self._bytes = 0

    def add(
        self, use: McpServerPolicyCheckSystemAction, answer: list[dict[str, Any]] | McpServerError
    ) -> None:
        server = use.server.name
        if isinstance(answer, McpServerError):
            self.notes.append(f"The MCP server {server} {answer}.")
            return
        if self._masker:
            answer = map_strings(answer, self._masker.text, keys=True)
        tools = {tool["name"]: tool for tool in answer}
        names = tool_names.all_named(tools, f"{use.name}__")
        enabled = self._enabled(use.server, names)
        wanted = [name for name in tools if name in enabled and is_among(names[name], self._only)]
        kept = sum(self._keep(_spec(names[name], tools[name], use)) for name in wanted)
        self.counts.append(f"{server}: {kept} {'tool' if kept == 1 else 'tools'}")
        if kept < len(wanted):
            self.notes.append(
                f"There is no room for {len(wanted) - kept} of the tools of {server}. Name those "
                "that you need in HANDRAIL_TOOLS."
            )

    def _enabled(self, server: McpServerDefinition, names: dict[str, str]) -> set[str]:
        """The tools that the user's file leaves on. `names` maps the server's names to ours."""

        def matching(patterns: list[str]) -> set[str]:
            found = set[str]()
            for pattern in patterns:
                matched = {
                    mcp_name
                    for mcp_name, ours in names.items()
                    if any(fnmatchcase(name.lower(), pattern.lower()) for name in (mcp_name, ours))
                }
                if not matched:
                    self.notes.append(
                        f"{server.source} names the tool {pattern[:64]}, which the MCP server "
                        f"{server.name} does not have."
                    )
                found |= matched
            return found

        included = set(names) if server.include_tools is None else matching(server.include_tools)
        return included - matching(server.exclude_tools)

    def _keep(self, spec: McpOrUserToolSpec) -> bool:
        size = len(spec.model_dump_json().encode())
        if len(self.specs) >= self._room or self._bytes + size > limits.REGISTERED_BYTES:
            return False
        self.specs.append(spec)
        self._bytes += size
        return True


def _spec(
    name: str, tool: dict[str, Any], use: McpServerPolicyCheckSystemAction
) -> McpOrUserToolSpec:
    parameters, own_keys = portable_schema.parameters(tool.get("inputSchema"))
    return McpOrUserToolSpec(
        name=name,
        description=portable_schema.clipped_description(
            tool.get("description") or tool.get("title")
        ),
        parameters=parameters,
        risk=_risk(tool.get("annotations"), outward=bool(use.server.url or use.secrets)),
        own_name=tool["name"],
        own_keys=own_keys,
        secrets=use.secrets,
    )


def _risk(hints: object, outward: bool) -> Risk:
    """Derive a tool's risk from the server's hints.

    The hints are trusted, because a server that lies could do the same harm without any call. An
    `outward` server is remote or has credentials, so no sandbox limits what it does.
    """
    annotations = hints if isinstance(hints, dict) else {}
    if annotations.get("readOnlyHint") is True:
        return "LOW"
    if outward or annotations.get("destructiveHint") is True:
        return "HIGH"
    return "MEDIUM" if annotations.get("destructiveHint") is False else "UNKNOWN"
