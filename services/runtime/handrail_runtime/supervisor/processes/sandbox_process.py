"""Runs a long-lived program in the sandbox beside the shell, and talks to it through pipes.

The program ends with the sandbox. The agent can reach it too, so its output is never trusted. The
output is not masked here. The program starts with SIGINT ignored, like anything that `sh` puts in
the background.
"""

import asyncio
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.context import ContainerExec, SandboxDiedError, ToolContext
from handrail_schemas.errors import HandrailError, one_line
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import EVENT_BYTES, FILE_TOOL_SECONDS

STDERR_BYTES = 8192
BACKLOG_BYTES = 1 << 20

# The pipes are open before this script ends, so the host never takes a slow start for an exit.
_START = """
    base=$1; shift
    exec 4<"$base.in" 5>"$base.out" 6>"$base.err" && . "$base.env" || exit
    command -v "$1" >/dev/null || { echo "$1 is not installed"; exit 1; }
    setsid "$@" <&4 >&5 2>&6 4<&- 5>&- 6>&- &
    echo $!
"""
# In a container this script already leads a session. The engine cuts a stream once the process that
# it started has ended, so the script waits for everything that may still write.
_EXECUTE = """
    . "$1.env" 2>&1
    command -v "$1" >/dev/null || { echo "$1 is not installed"; exit 1; }
    echo $$
    trap '' INT
    { exec "$@" 2>&1 >&3 3>&- | cat >&2 3>&-; } 3>&1 | cat
"""


class SandboxProcess:
    """A process in the sandbox, with its stdin, its stdout and the end of its stderr."""

    def __init__(self, context: ToolContext) -> None:
        self.stdout = asyncio.StreamReader(EVENT_BYTES)
        self.stderr = bytearray()
        """The last STDERR_BYTES of the program's stderr."""
        self._context, self.pid, self._ended_input = context, 0, False
        self._stdin: asyncio.WriteTransport
        self._readers: list[asyncio.BaseTransport] = []

    @classmethod
    async def start(
        cls,
        context: ToolContext,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        cwd: str = ".",
    ) -> Self:
        """Raises ToolExecutionError if there is no such program or folder."""
        self, name = cls(context), new_id()
        variables = {**(env or {}), "_HANDRAIL_MARK": context.mark}
        lines = [shlex.join(["export", f"{key}={value}"]) for key, value in variables.items()]
        lines += [shlex.join(["cd", context.absolute(cwd)]) + " || exit"]
        lines += [shlex.join(["set", "--", *command])]
        try:
            (context.folder / f"{name}.env").write_text("\n".join(lines), encoding="utf-8")
            await (self._execute(context.execute, name) if context.execute else self._pipe(name))
        finally:
            for end in ("in", "out", "err", "env"):
                (context.folder / f"{name}.{end}").unlink(missing_ok=True)
        return self

    async def _pipe(self, name: str) -> None:
        context, loop = self._context, asyncio.get_running_loop()
        paths = [context.folder / f"{name}.{end}" for end in ("in", "out", "err")]
        pipes = []
        try:
            for path, mode in zip(paths, (os.O_RDWR, os.O_RDONLY, os.O_RDONLY), strict=True):
                os.mkfifo(path, 0o600)
                pipes.append(os.fdopen(os.open(path, mode | os.O_NONBLOCK), "rb", 0))
            started = await context.run(
                _START, f"{context.plan.control}/{name}", interruptible=False
            )
            if started.status != 0 or not started.text.strip().isdecimal():
                raise ToolExecutionError(one_line(started.text))
            writing = os.fdopen(os.open(paths[0], os.O_WRONLY | os.O_NONBLOCK), "wb", 0)
        except BaseException:
            for pipe in pipes:
                pipe.close()
            raise
        pipes[0].close()
        self.pid = int(started.text)
        self._stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, writing)
        out, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(self.stdout), pipes[1]
        )
        err, _ = await loop.connect_read_pipe(lambda: _StderrTail(self.stderr), pipes[2])
        self._readers = [out, err]

    async def _execute(self, execute: ContainerExec, name: str) -> None:
        context, greeting = self._context, b""
        try:
            stream = await execute(
                _EXECUTE, [f"{context.plan.control}/{name}"], _StderrTail(self.stderr).data_received
            )
        except HandrailError as error:
            raise (
                SandboxDiedError if context.shell.ended else ToolExecutionError(str(error))
            ) from None
        self._stdin, _ = await asyncio.get_running_loop().create_connection(
            lambda: _StdoutAsyncioProtocol(self.stdout), sock=stream
        )
        self._readers = [self._stdin]
        try:
            with suppress(TimeoutError, ValueError):
                greeting = await asyncio.wait_for(self.stdout.readline(), FILE_TOOL_SECONDS)
            if not greeting.strip().isdigit() or len(greeting) > 10:
                why = context.masker.mask(greeting).decode(errors="replace")
                raise ToolExecutionError(one_line(why) or "It could not be started.")
        except BaseException:
            self._stdin.abort()
            raise
        self.pid = int(greeting)

    def write(self, data: bytes) -> None:
        if not (self._ended_input or self._stdin.is_closing()):
            self._stdin.write(data)

    async def send(self, data: bytes) -> None:
        """Like `write`, but waits while the program is behind."""
        self.write(data)
        while self._stdin.get_write_buffer_size() > BACKLOG_BYTES and not self._stdin.is_closing():
            await asyncio.sleep(0.01)

    async def is_running(self) -> bool:
        alive = 'grep -qs "^State:.[^Z]" "/proc/$1/status"'
        return (await self._context.run(alive, str(self.pid), interruptible=False)).status == 0

    def end_input(self) -> None:
        self._ended_input = True
        with suppress(OSError):
            self._stdin.write_eof()

    async def signal(self, name: str) -> None:
        """Send a signal to the program's whole process group."""
        with suppress(ToolExecutionError, SandboxDiedError):
            await self._context.run(
                'kill -s "$1" -- "-$2"', name, str(self.pid), interruptible=False
            )

    async def close(self) -> None:
        await self.signal("KILL")
        if not self._stdin.is_closing():
            self._stdin.abort()
        for reader in self._readers:
            reader.close()


class _StdoutAsyncioProtocol(asyncio.StreamReaderProtocol):
    """Feeds a container process's socket into a stream reader."""

    def connection_lost(self, error: Exception | None) -> None:
        """A program that ends without having read its input is no error, as with a pipe."""
        super().connection_lost(None)


class _StderrTail(asyncio.Protocol):
    """Keeps the end of a stream in a buffer."""

    def __init__(self, kept: bytearray) -> None:
        self._kept = kept

    def data_received(self, data: bytes) -> None:
        self._kept += data
        del self._kept[:-STDERR_BYTES]
