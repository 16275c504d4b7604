"""A connection to one MCP server."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

import mcp_types as types
from mcp.client import Client, MCPMessage, SendNext
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from handrail_common import awake_clock
from handrail_common.tasks import background, stop
from handrail_runtime.supervisor.context import ToolContext
from handrail_runtime.supervisor.mcp.errors import (
    McpCallUnansweredError,
    McpServerError,
    McpServerReportedCallError,
    McpSessionExpiredError,
)
from handrail_runtime.supervisor.mcp.http import McpHttpTransport
from handrail_runtime.supervisor.mcp.stdio import McpStdioTransport
from handrail_schemas import __version__, limits
from handrail_schemas.errors import explain, one_line
from handrail_schemas.events.payloads import McpServerDefinition

LOOK_SECONDS = 0.25
CLOSE_SECONDS = 2
PAGES = 20
_ONLY_MODERN = (types.UNSUPPORTED_PROTOCOL_VERSION, types.METHOD_NOT_FOUND)

T = TypeVar("T")

# The `mcp` package would write what servers say, unmasked, to the supervisor's log.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class McpConnection:
    """One session with an MCP server. It has a task of its own, as the `mcp` client requires."""

    def __init__(self, context: ToolContext, server: McpServerDefinition) -> None:
        """`server` has its variables filled in."""
        self.server = server
        self.tools: list[dict[str, Any]] = []
        """The server's tools, as the server describes them."""
        self._context = context
        self._transport = (McpHttpTransport if server.url else McpStdioTransport)(context, server)
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._task = asyncio.create_task(self._run_session())

    @property
    def alive(self) -> bool:
        return not (self._task.done() or self._closing.is_set() or self._transport.ended)

    async def open(self) -> None:
        """Wait until the server has connected and listed its tools. Raises McpServerError."""
        chosen = self.server.startup_timeout
        try:
            await self._with_timeout(
                self._connected(), chosen or self._transport.start_seconds, not chosen
            )
        except Exception as error:
            await self.close()
            late = isinstance(error, McpCallUnansweredError) and error.outcome == "timeout"
            advice = ". If it is only slow, give it a longer startup_timeout" if late else ""
            raise McpServerError(self._cause(error) + advice) from None

    async def call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Call a tool and return its result. Raises McpServerError."""

        async def report(progress: float, total: float | None, message: str | None) -> None:
            self._context.live(f"{message or progress}\n")

        call = self._client.result().call_tool(name, arguments, progress_callback=report)
        try:
            result = await self._with_timeout(call, self.server.timeout)
        except Exception as error:
            if type(error) is MCPError and not self._transport.problem:
                raise McpServerReportedCallError(
                    f"answered with an error: {self._masked(error.message)}"
                ) from None
            await self.close()
            if isinstance(error, SessionNotFoundError):
                raise McpSessionExpiredError("does not keep its sessions") from None
            if self._transport.unsent:
                raise McpServerError(self._cause(error)) from None
            outcome = error.outcome if isinstance(error, McpCallUnansweredError) else "unknown"
            raise McpCallUnansweredError(outcome, self._cause(error)) from None
        return result.model_dump(by_alias=True, exclude_none=True)

    async def close(self) -> None:
        self._closing.set()
        if self._client.done():
            await asyncio.wait([self._task], timeout=CLOSE_SECONDS)
        await stop(self._task)
        await self._transport.close()

    async def _run_session(self) -> None:
        """Hold the session. The older handshake is tried first, as a newer kills some servers."""
        try:
            await self._session("legacy")
        except Exception as error:
            cause = _innermost(error)
            if self._client.done() or getattr(cause, "code", None) not in _ONLY_MODERN:
                raise
            await self._transport.close()
            await self._session("auto")

    async def _session(self, mode: str) -> None:
        async with Client(
            self._transport.streams(),
            mode=mode,
            client_info=types.Implementation(name="handrail", version=__version__),
            middleware=[self._lenient],
            validate_tool_results=False,  # a server's patterns are not to be run in this process
            cache=None,
        ) as client:
            cursor = None
            for _ in range(PAGES if client.server_capabilities.tools is not None else 0):
                cursor = (await client.list_tools(cursor=cursor)).next_cursor
                if not cursor or len(self.tools) > limits.LISTED_TOOLS:
                    break
            self._client.set_result(client)
            await self._closing.wait()

    async def _lenient(self, message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
        """Keep the listed tools here, and pass on only those that set headers.

        The `mcp` package needs only those, and would reject the whole list for one odd schema.
        """
        answer = await call_next(message)
        if message.method != "tools/list" or not isinstance(listed := answer.get("tools"), list):
            return answer
        named = [t for t in listed if isinstance(t, dict) and isinstance(t.get("name"), str)]
        self.tools += named[: limits.LISTED_TOOLS]
        return answer | {"tools": list(filter(_sets_headers, named[: limits.LISTED_TOOLS]))}

    async def _connected(self) -> None:
        either: list[asyncio.Future[Any]] = [self._client, self._task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._task.done():
            self._task.result()

    async def _with_timeout(
        self, work: Coroutine[Any, Any, T], seconds: float, must_be_active: bool = False
    ) -> T:
        """Await `work` with a time-out, which pauses while a connection waits for approval."""
        now = awake_clock.clock().monotonic
        context, spent, idle, then = self._context, 0.0, 0.0, now()
        async with background(work) as task, background(context.interrupted.wait()) as interrupt:
            while True:
                await asyncio.wait(
                    [task, interrupt], timeout=LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                if task.done():
                    result: T = task.result()
                    return result
                if interrupt.done():
                    raise McpCallUnansweredError("interrupted", "was interrupted by the user")
                passed, then = now() - then, now()
                if not context.proxy.has_pending_requests:
                    spent, idle = spent + passed, idle + passed
                if spent > seconds:
                    raise McpCallUnansweredError(
                        "timeout", f"gave no answer in {seconds:g} seconds"
                    )
                if must_be_active and idle > 1 and await self._transport.is_active():
                    idle = 0
                elif must_be_active and idle > limits.MCP_IDLE_START_SECONDS:
                    raise McpCallUnansweredError("timeout", "does nothing, and gives no answer")

    def _cause(self, error: BaseException) -> str:
        error = _innermost(error)
        if isinstance(error, McpServerError):
            problem = str(error)
        elif self._transport.problem or isinstance(error, ConnectionClosedError):
            problem = self._transport.problem or "ended before it answered"
            if type(error) is MCPError:
                problem += f". The cause given: {self._masked(error.message)}"
        elif isinstance(error, ValidationError):
            problem = f"answered with what is not MCP: {self._masked(explain(error))}"
        else:
            problem = f"answered with {self._masked(str(error) or type(error).__name__)}"
        if words := self._context.masker.text(self._transport.stderr_tail).strip():
            problem += f". Its last words: {one_line(words[-400:])}"
        return problem.rstrip(".")

    def _masked(self, text: str) -> str:
        return one_line(self._context.masker.text(text), 2000).rstrip(".")


def _sets_headers(tool: dict[str, Any]) -> bool:
    return "x-mcp-header" in str(tool.get("inputSchema"))


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
