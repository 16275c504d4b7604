"""The supervisor's end of one sandbox's portals. It connects only to those that were opened."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from handrail_runtime.portals import programs
from handrail_runtime.supervisor.protocol import CLOSED, SandboxFailed
from handrail_runtime.tools.context import Context, SandboxEnded, ToolError
from handrail_runtime.tools.resident import Resident
from handrail_schemas.limits import PORTAL_LINKS
from handrail_schemas.payloads import Destination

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


class Doors:
    """Forwards connections to the ports in a sandbox for which a portal has been opened."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._ports: dict[Destination, int] = {}
        self._links = 0

    async def unlock(self, destination: Destination) -> None:
        with _explained():
            for program in (needed := programs.NEEDED[destination.to]):
                await programs.start(self._context, program)
        self._ports[destination] = destination.port or needed[-1].port

    @asynccontextmanager
    async def link(self, destination: Destination) -> AsyncIterator[Resident]:
        """The sandbox has a network of its own, so a program inside makes the connection."""
        if (port := self._ports.get(destination)) is None:
            raise SandboxFailed(CLOSED)
        if self._links >= PORTAL_LINKS:
            raise SandboxFailed(f"A sandbox takes {PORTAL_LINKS} connections. Close some tabs.")
        shell = self._context.shell_name
        command = [shell, "-c", _WITH_BASH if shell == "bash" else _WITH_BUSYBOX, shell, str(port)]
        self._links += 1
        try:
            with _explained():
                resident = await Resident.start(self._context, command)
            try:
                said = b""
                with suppress(TimeoutError, ValueError):
                    said = await asyncio.wait_for(resident.stdout.readline(), CONNECT_SECONDS)
                if said == b"-\n":
                    raise SandboxFailed("A portal needs bash or busybox in the sandbox's image.")
                if said != b"+\n":
                    raise SandboxFailed(f"Nothing answers at {destination.name} in the sandbox.")
                yield resident
            finally:
                await resident.close()
        finally:
            self._links -= 1


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ToolError as error:
        raise SandboxFailed(str(error)) from None
    except SandboxEnded:
        raise SandboxFailed(CLOSED) from None
