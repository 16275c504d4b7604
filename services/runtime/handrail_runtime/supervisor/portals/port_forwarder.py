"""The supervisor's end of one sandbox's portals. It connects only to those that were opened."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from handrail_runtime.protocol import CLOSED, SandboxOperationError
from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.context import SandboxDiedError, ToolContext
from handrail_runtime.supervisor.portals import programs
from handrail_runtime.supervisor.processes.sandbox_process import SandboxProcess
from handrail_schemas.events.payloads import SandboxPortalDestination
from handrail_schemas.limits import PORTAL_LINKS

CONNECT_SECONDS = 10

# The script prints "+" once it is connected, and ends with the connection.
_WITH_BASH = """
    { exec 3<>"/dev/tcp/127.0.0.1/$1" || exec 3<>"/dev/tcp/::1/$1" || exit; } 2>/dev/null
    echo +
    exec 4<&0
    cat <&4 >&3 2>&- &
    cat <&3
    kill $!
"""
# Not every build of BusyBox's nc has -z.
_WITH_BUSYBOX = """
    command -v busybox >/dev/null || exec echo -
    busybox nc 127.0.0.1 "$1" -e true && echo + && exec busybox nc 127.0.0.1 "$1"
"""


class TunnelToSandboxPortConnector:
    """Forwards connections to the ports in a sandbox for which a portal has been opened."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._ports: dict[SandboxPortalDestination, int] = {}
        self._connection_count = 0

    async def open_portal(self, destination: SandboxPortalDestination) -> None:
        with _explained():
            for program in (needed := programs.NEEDED[destination.to]):
                await programs.start(self._context, program)
        self._ports[destination] = destination.port or needed[-1].port

    @asynccontextmanager
    async def link(self, destination: SandboxPortalDestination) -> AsyncIterator[SandboxProcess]:
        """The sandbox has a network of its own, so a program inside makes the connection."""
        if (port := self._ports.get(destination)) is None:
            raise SandboxOperationError(CLOSED)
        if self._connection_count >= PORTAL_LINKS:
            raise SandboxOperationError(
                f"A sandbox takes {PORTAL_LINKS} connections. Close some tabs."
            )
        shell = self._context.shell_name
        command = [shell, "-c", _WITH_BASH if shell == "bash" else _WITH_BUSYBOX, shell, str(port)]
        self._connection_count += 1
        try:
            with _explained():
                process = await SandboxProcess.start(self._context, command)
            try:
                greeting = b""
                with suppress(TimeoutError, ValueError):
                    greeting = await asyncio.wait_for(process.stdout.readline(), CONNECT_SECONDS)
                if greeting == b"-\n":
                    raise SandboxOperationError(
                        "A portal needs bash or busybox in the sandbox's image."
                    )
                if greeting != b"+\n":
                    raise SandboxOperationError(
                        f"Nothing answers at {destination.name} in the sandbox."
                    )
                yield process
            finally:
                await process.close()
        finally:
            self._connection_count -= 1


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ToolExecutionError as error:
        raise SandboxOperationError(str(error)) from None
    except SandboxDiedError:
        raise SandboxOperationError(CLOSED) from None
