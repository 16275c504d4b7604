"""The transport for an MCP server that is a program in the sandbox: one JSON line a message."""

import json
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import mcp_types as types
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage

from handrail_common.tasks import background
from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.context import SandboxDiedError, ToolContext
from handrail_runtime.supervisor.mcp.errors import McpServerError
from handrail_runtime.supervisor.processes.sandbox_process import SandboxProcess
from handrail_schemas import limits
from handrail_schemas.events.payloads import McpServerDefinition
from handrail_schemas.formats.json_values import well_formed

STRAY_LINES = 1000

# The command comes as the first line of input, so that no secret in it is ever on a disk.
_LAUNCH = "nl='\n'; IFS= read -r line && eval \"$line\""
_MISSING = "$1 is not in the sandbox, which has the workspace and what is on your PATH"


class McpStdioTransport:
    """Starts an MCP server in the sandbox, and exchanges messages over its stdin and stdout."""

    unsent = False
    """Always False, because a pipe cannot show that a call did not reach the server."""

    def __init__(self, context: ToolContext, server: McpServerDefinition) -> None:
        self.start_seconds = limits.MCP_START_SECONDS
        self.ended, self.problem = False, ""
        self._context, self._server = context, server
        self._process: SandboxProcess | None = None
        self._running = False
        self._last_activity: object = None

    @property
    def stderr_tail(self) -> str:
        return self._process.stderr.decode(errors="replace") if self._process else ""

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        try:
            self._process = process = await SandboxProcess.start(
                self._context, ["sh", "-c", _LAUNCH]
            )
        except ToolExecutionError as error:
            raise McpServerError(f"could not be run: {error}") from None
        self.ended, self._running = False, True
        process.write(self._command().replace("\n", "'\"$nl\"'").encode() + b"\n")
        heard, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, outgoing_reader = anyio.create_memory_object_stream[SessionMessage]()
        with heard, incoming, outgoing, outgoing_reader:
            async with (
                background(self._read(process, heard)),
                background(_write(process, outgoing_reader)),
            ):
                yield incoming, outgoing

    async def is_active(self) -> bool:
        """Whether the server has used the processor or written to stderr since the last check."""
        if (process := self._process) is None:
            return True
        listing = ""
        with suppress(ToolExecutionError, SandboxDiedError):
            listing = (await self._context.run("cat /proc/[0-9]*/stat", masked=False)).text
        rows = (line.rpartition(") ")[2].split() for line in listing.splitlines())
        # Take the state, page faults and CPU time of each process in the server's session.
        ours = [(row[0], *row[7:15]) for row in rows if row[3:4] == [str(process.pid)]]
        before, self._last_activity = self._last_activity, (ours, bytes(process.stderr))
        return before != self._last_activity or any(row[0] in "RD" for row in ours)

    async def close(self) -> None:
        """Kill the server, only once: later its pid may belong to another process."""
        if self._process and self._running:
            self._running = False
            await self._process.close()

    def _command(self) -> str:
        server = self._server
        steps = [shlex.join(["cd", self._context.absolute(server.cwd)])]
        steps += [shlex.join(["export", f"{name}={text}"]) for name, text in server.env.items()]
        steps += [shlex.join(["set", "--", server.command, *server.args])]
        steps += [f'{{ command -v "$1" >/dev/null || ! echo "{_MISSING}" >&2; }}']
        return " && ".join([*steps, 'exec "$@"'])

    async def _read(
        self, process: SandboxProcess, heard: MemoryObjectSendStream[SessionMessage | Exception]
    ) -> None:
        stray = 0
        with heard:
            try:
                while stray < STRAY_LINES and (line := await process.stdout.readline()):
                    if message := _parsed(line):
                        await heard.send(message)
                    stray = 0 if message else stray + 1
                self.problem = "writes much that is not MCP" if stray == STRAY_LINES else ""
            except ValueError:
                self.problem = f"sent a message of over {limits.EVENT_BYTES // limits.MIB} MiB"
            self.ended = True


async def _write(
    process: SandboxProcess, outgoing_reader: MemoryObjectReceiveStream[SessionMessage]
) -> None:
    async for each in outgoing_reader:
        text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
        process.write(text.encode() + b"\n")


def _parsed(line: bytes) -> SessionMessage | None:
    """Parse a line leniently: servers print banners, and cut texts within a character."""
    with suppress(ValueError, RecursionError):
        text = json.dumps(json.loads(line.decode("utf-8-sig", "replace")), ensure_ascii=False)
        adapter = types.jsonrpc_message_adapter
        return SessionMessage(adapter.validate_json(well_formed(text), by_name=False))
    return None
