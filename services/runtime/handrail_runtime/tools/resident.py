"""A program that lives in the sandbox beside the shell, and is spoken to through pipes.

It ends with the sandbox. The agent can reach it too, so what it says is never trusted, and is not
masked yet. It starts with SIGINT ignored, as whatever `sh` puts in the background does.
"""

import asyncio
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

from handrail_runtime.tools.context import Context, SandboxEnded, ToolError
from handrail_schemas.errors import one_line
from handrail_schemas.limits import EVENT_BYTES
from handrail_schemas.values import new_id

STDERR_BYTES = 8192

# The pipes are open by the time this ends, so the host never takes a slow start for an end.
_START = """
    base=$1; shift
    exec 4<"$base.in" 5>"$base.out" 6>"$base.err" && . "$base.env" || exit
    command -v "$1" >/dev/null || { echo "$1 is not installed"; exit 1; }
    setsid "$@" <&4 >&5 2>&6 4<&- 5>&- 6>&- &
    echo $!
"""


class Resident:
    def __init__(self, context: Context, pid: int, stdin: asyncio.WriteTransport) -> None:
        self.stdout = asyncio.StreamReader(EVENT_BYTES)
        self.stderr = bytearray()
        """The last of it."""
        self._context, self.pid, self._stdin = context, pid, stdin
        self._readers: list[asyncio.BaseTransport] = []

    @classmethod
    async def start(
        cls,
        context: Context,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        cwd: str = ".",
    ) -> Self:
        """Raises ToolError if there is no such program or folder."""
        name, loop = new_id(), asyncio.get_running_loop()
        paths = [context.folder / f"{name}.{end}" for end in ("in", "out", "err", "env")]
        variables = {**(env or {}), "_HANDRAIL_MARK": context.mark}
        lines = [shlex.join(["export", f"{key}={value}"]) for key, value in variables.items()]
        lines += [shlex.join(["cd", context.absolute(cwd)]) + " || exit"]
        lines += [shlex.join(["set", "--", *command])]
        pipes = []
        try:
            paths[3].write_text("\n".join(lines), encoding="utf-8")
            for path, mode in zip(paths, (os.O_RDWR, os.O_RDONLY, os.O_RDONLY), strict=False):
                os.mkfifo(path, 0o600)
                pipes.append(os.fdopen(os.open(path, mode | os.O_NONBLOCK), "rb", 0))
            started = await context.run(
                _START, f"{context.plan.control}/{name}", interruptible=False
            )
            if started.status != 0 or not started.text.strip().isdecimal():
                raise ToolError(one_line(started.text))
            writing = os.fdopen(os.open(paths[0], os.O_WRONLY | os.O_NONBLOCK), "wb", 0)
        except BaseException:
            for pipe in pipes:
                pipe.close()
            raise
        finally:
            for path in paths:
                path.unlink(missing_ok=True)
        pipes[0].close()
        self = cls(
            context,
            int(started.text),
            (await loop.connect_write_pipe(asyncio.Protocol, writing))[0],
        )
        out, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(self.stdout), pipes[1]
        )
        err, _ = await loop.connect_read_pipe(lambda: _Tail(self.stderr), pipes[2])
        self._readers = [out, err]
        return self

    def write(self, data: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(data)

    def end_input(self) -> None:
        self._stdin.close()

    async def signal(self, name: str) -> None:
        """To it and to all in its process group."""
        with suppress(ToolError, SandboxEnded):
            await self._context.run(
                'kill -s "$1" -- "-$2"', name, str(self.pid), interruptible=False
            )

    async def close(self) -> None:
        await self.signal("KILL")
        if not self._stdin.is_closing():
            self._stdin.abort()
        for reader in self._readers:
            reader.close()


class _Tail(asyncio.Protocol):
    def __init__(self, kept: bytearray) -> None:
        self._kept = kept

    def data_received(self, data: bytes) -> None:
        self._kept += data
        del self._kept[:-STDERR_BYTES]
