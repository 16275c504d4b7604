"""The MCP client. It runs in the supervisor, which has one for each sandbox.

A server that is a command runs inside the sandbox. A server that is a URL is reached only at an
address that the sandbox's proxy would connect to. Every answer is limited in size and untrusted.
"""

from handrail_runtime.supervisor.mcp.executor import McpExecutor

__all__ = ["McpExecutor"]
