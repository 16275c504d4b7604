"""The client of MCP servers. It runs in the supervisor, one for each sandbox.

A server that is a command runs inside the sandbox. One that is a URL is reached only at an address
that the sandbox's proxy would connect to. What either says is bounded, and never trusted.
"""

from handrail_runtime.mcp.executor import Mcp

__all__ = ["Mcp"]
