"""Lists and calls the tools of a sandbox's MCP servers. A server starts when first needed.

A call is sent only once. If it gets no answer, the connection is closed and the next call
reconnects.
"""

import asyncio
from collections import deque
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.context import ExecutorResult, SandboxDiedError, ToolContext
from handrail_runtime.supervisor.mcp import results, tool_catalog
from handrail_runtime.supervisor.mcp.errors import (
    McpCallUnansweredError,
    McpServerError,
    McpServerReportedCallError,
    McpSessionExpiredError,
)
from handrail_schemas import limits, tools
from handrail_schemas.events.payloads import McpServerDefinition
from handrail_schemas.tools import mcp_variables
from handrail_schemas.tools.results import shorten

if TYPE_CHECKING:
    from handrail_runtime.supervisor.mcp.connection import McpConnection

RESTARTED_NOTE = "The MCP server was started again, and has lost what it held in memory."


class McpExecutor:
    """Executes MCP tool calls and listings, over one connection for each server."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._connections: dict[str, McpConnection] = {}
        self._outputs = count(1)
        self._saved: deque[Path] = deque()
        context.exits.push_async_callback(self._close)

    async def __call__(
        self, tool: tools.ListMcpToolsSystemAction | tools.McpTool
    ) -> ExecutorResult:
        # The import takes a second, and must not block the supervisor's other sandboxes.
        await asyncio.to_thread(import_module, "handrail_runtime.supervisor.mcp.connection")
        if isinstance(tool, tools.ListMcpToolsSystemAction):
            return await self._list(tool)
        server = McpServerDefinition.model_validate_json(self._context.attachment)
        try:
            return await self._call(server, tool)
        except McpServerError as fault:
            if self._context.shell.ended:
                raise SandboxDiedError from None
            message = f"The MCP server {server.name} {fault}."
            if not isinstance(fault, McpCallUnansweredError):
                unsent = (
                    ""
                    if isinstance(fault, McpServerReportedCallError)
                    else " The call was not made."
                )
                raise ToolExecutionError(message + unsent) from None
            note = "The call may have had its effect. It was not repeated. The next one reconnects."
            return ExecutorResult(fault.outcome, message, notes=[note])

    async def _list(self, call: tools.ListMcpToolsSystemAction) -> ExecutorResult:
        async def ask(
            use: tools.McpServerPolicyCheckSystemAction,
        ) -> list[dict[str, Any]] | McpServerError:
            try:
                return (await self._link(use.server, use.secrets)).tools
            except McpServerError as fault:
                return fault

        answers = await asyncio.gather(*map(ask, call.servers))
        if self._context.interrupted.is_set():
            return ExecutorResult("interrupted", notes=["Interrupted by the user."])
        catalog = tool_catalog.McpToolSpecCollector(self._context.masker, call.only, call.room)
        for use, answer in zip(call.servers, answers, strict=True):
            catalog.add(use, answer)
        return ExecutorResult(
            "done", "\n".join(catalog.counts), notes=catalog.notes, registered=catalog.specs
        )

    async def _call(self, server: McpServerDefinition, tool: tools.McpTool) -> ExecutorResult:
        before = self._connections.get(server.name)
        connection = await self._link(server, tool.spec.secrets)
        try:
            answer = await connection.call(tool.spec.own_name, tool.arguments)
        except McpSessionExpiredError:  # the server rejected the call without running it
            connection = await self._link(server, tool.spec.secrets)
            answer = await connection.call(tool.spec.own_name, tool.arguments)
        result = results.read(answer)
        if before not in (None, connection) and not server.url:
            result.notes.append(RESTARTED_NOTE)
        return self._cut(result)

    async def _link(self, server: McpServerDefinition, secrets: list[str]) -> "McpConnection":
        """Return the server's connection, replacing one that has ended or has outdated secrets."""
        from handrail_runtime.supervisor.mcp.connection import McpConnection

        old = self._connections.get(server.name)
        try:
            server = self._expanded(server, secrets)
            if old and old.alive and old.server == server:
                connection, old = old, None
                return connection
        finally:
            if old:
                await old.close()
        connection = self._connections[server.name] = McpConnection(self._context, server)
        await connection.open()
        return connection

    def _expanded(self, server: McpServerDefinition, secrets: list[str]) -> McpServerDefinition:
        plan, values = self._context.plan, {}
        if server.command:
            values = dict.fromkeys(mcp_variables.OF_THE_WORKSPACE, plan.workspace)
            values |= {n: plan.env[n] for n in mcp_variables.OF_THE_SANDBOX if n in plan.env}
        # A credential that is written in the server's own file is masked on the log, where its mask
        # became a variable. No other file's credentials are given: a stranger may have written it.
        values |= self._context.masker.held_by(server.source)
        values |= {name: value for name, value in self._context.bound.items() if name in secrets}
        try:
            return mcp_variables.with_variables_filled(server, values)
        except KeyError as error:
            name = error.args[0]
            raise McpServerError(
                f"needs {name}. Give it with --secret {name}, or write a default"
            ) from None

    def _cut(self, result: ExecutorResult) -> ExecutorResult:
        """Shorten the output. It is masked first, so that no cut can leave a part of a secret."""
        whole = self._context.masker.text(result.output)
        result.output = shorten(whole, limits.OUTPUT_CHARS)
        if result.output != whole:
            self._saved.append(path := self._context.folder / f"result-{next(self._outputs)}")
            if len(self._saved) > limits.SAVED_OUTPUTS:
                self._saved.popleft().unlink(missing_ok=True)
            try:
                path.write_text(whole, encoding="utf-8")
                result.notes.append(f"All of it is in {self._context.plan.control}/{path.name}.")
            except OSError as error:
                result.notes.append(f"The rest could not be kept: {error.strerror}.")
        return result

    async def _close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))
