"""Carries a container's connections to the proxy. The container has only a loopback network.

The script listen.sh announces each connection, and a process is started to carry it. The agent can
forge an announcement, but gains nothing: whatever it sends arrives at the proxy.
"""

import asyncio
from contextlib import closing, suppress

from handrail_common.tasks import AsyncioTaskSet, stop
from handrail_runtime.backends.engine import DockerEngineError
from handrail_runtime.backends.plan import SandboxLaunchPlan
from handrail_runtime.protocol import SandboxOperationError
from handrail_runtime.supervisor.context import ContainerExec
from handrail_runtime.supervisor.network.proxy import EgressProxy
from handrail_schemas.errors import one_line
from handrail_schemas.limits import OPEN_CONNECTIONS

OPENING_AT_ONCE = 3
_CARRY = """
    exec 3>&2 2>/dev/null
    read -r reader <"$1.reader" || exit
    { cat "$1.up"; echo >&3; } &
    cat >"$1.down"
    kill "$reader"
    rm -f "$1.up" "$1.down" "$1.reader"
"""


class ContainerProxyBridge:
    """Listens on the proxy's port in a container, and hands each connection to the proxy."""

    def __init__(self, plan: SandboxLaunchPlan, execute: ContainerExec, proxy: EgressProxy) -> None:
        self._plan, self._execute, self._proxy = plan, execute, proxy
        self._opening = asyncio.Semaphore(OPENING_AT_ONCE)
        self._room = asyncio.Semaphore(OPEN_CONNECTIONS + 1)  # the extra one is told of the limit
        self._tasks = AsyncioTaskSet()

    async def listen(self) -> None:
        plan = self._plan
        arguments = [str(plan.proxy_port), plan.control, plan.scratch]
        stream = await self._execute('exec 2>&1; . "$2/listen.sh"', arguments, lambda _: False)
        reader, writer = await asyncio.open_connection(sock=stream)
        if (greeting := await reader.readline()) != b"ready\n":
            writer.close()
            cause = one_line(greeting.decode(errors="replace")) or "it ended at once"
            raise SandboxOperationError(
                f"The sandbox's proxy did not start: {cause}. Use another image, or no network."
            )
        self._tasks.start(self._read_announcements(reader, writer))

    async def close(self) -> None:
        await stop(*self._tasks)

    async def _read_announcements(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with closing(writer), suppress(OSError, ValueError):
            async for line in reader:
                if line.strip().isdigit() and len(line) < 10:
                    await self._room.acquire()
                    self._tasks.start(self._carry(int(line)))

    async def _carry(self, link: int) -> None:
        try:
            async with self._opening:
                pipes = f"{self._plan.scratch}/links/{link}"
                stream = await self._execute(_CARRY, [pipes], lambda _: True)
            reader, writer = await asyncio.open_connection(sock=stream)
            self._proxy.accept(reader, writer)
            await writer.wait_closed()
        except (DockerEngineError, OSError):
            pass
        finally:
            self._room.release()
