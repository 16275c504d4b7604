"""A worker's client for the supervisor.

Every request is safe to repeat, and the client repeats it if the connection drops.
"""

import asyncio
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Self

from handrail_common.tasks import stop
from handrail_runtime import protocol
from handrail_runtime.backends.plan import SandboxLaunchPlan
from handrail_runtime.protocol import (
    EgressDecision,
    EnableSandboxPortalRequest,
    EndSandboxesOnWorkerExitNotification,
    HostAndPort,
    HostSupervisorPortalConnectRequest,
    HostSupervisorReply,
    HostSupervisorRequest,
    InterruptActionRequest,
    ObservationWithInlineImages,
    OpenSandboxRequest,
    RunActionRequest,
    SandboxResourceLimits,
)
from handrail_schemas.events.payloads import SandboxPortalDestination
from handrail_schemas.rpc.tunnels import PIECE_BYTES, TunnelOpenRequest

START_SECONDS = 60
LEAVE_SECONDS = 10
ATTEMPTS = 3

OnOutput = Callable[[str], Awaitable[None]]
OnWant = Callable[[HostAndPort], None]
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class HostSandboxSupervisorClient:
    """Sends requests to the supervisor over its Unix socket, and starts it if necessary."""

    def __init__(self, data: Path, limits: SandboxResourceLimits) -> None:
        self._data = data
        self._limits = limits
        self._ids = count()
        self._waiting: dict[int, asyncio.Queue[HostSupervisorReply | None]] = {}
        self._connecting = asyncio.Lock()
        self._writer: asyncio.StreamWriter | None = None
        self._listener: asyncio.Task[None] | None = None
        self._process: subprocess.Popen[bytes] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(OSError, protocol.SandboxOperationError):
            async with asyncio.timeout(LEAVE_SECONDS):
                # A supervisor that is still starting would otherwise wait for a worker that has
                # gone.
                if self._writer or (self._process and self._process.poll() is None):
                    exiting = (await self._ask(EndSandboxesOnWorkerExitNotification())).exiting
                    if exiting and self._listener:
                        await asyncio.wait([self._listener])
                    if exiting and self._process:
                        await asyncio.to_thread(self._process.wait)
        if self._listener:
            await stop(self._listener)

    async def find(self, name: str, mark: str) -> HostSupervisorReply:
        """Find the sandbox with this name. If its mount policy has another `mark`, end it."""
        return await self._ask(OpenSandboxRequest(name=name, mark=mark, terms=self._limits))

    async def open(self, name: str, plan: SandboxLaunchPlan, since: float = 0) -> str:
        limits = self._limits.model_copy(update={"since": since})
        sandbox_id = (
            await self._ask(OpenSandboxRequest(name=name, plan=plan, terms=limits))
        ).sandbox_id
        assert sandbox_id
        return sandbox_id

    async def run(
        self,
        run: RunActionRequest,
        on_output: OnOutput | None = None,
        on_want: OnWant | None = None,
    ) -> ObservationWithInlineImages:
        observation = (await self._ask(run, on_output, on_want)).observation
        assert observation
        return observation

    async def grant(self, name: str, grant: EgressDecision) -> None:
        await self._ask(grant.model_copy(update={"name": name}))

    async def interrupt(self, run: RunActionRequest) -> None:
        await self._ask(InterruptActionRequest(name=run.name, claim=run.claim))

    async def stop_command(self, name: str, sandbox_id: str) -> None:
        await self._ask(protocol.StopCommandRequest(name=name, sandbox_id=sandbox_id))

    async def open_portal(
        self, name: str, sandbox_id: str, destination: SandboxPortalDestination
    ) -> None:
        await self._ask(
            EnableSandboxPortalRequest(name=name, sandbox_id=sandbox_id, destination=destination)
        )

    async def discard(self, name: str) -> None:
        """End a conversation's sandboxes. This starts no supervisor, and needs no `async with`."""
        with suppress(FileNotFoundError, ConnectionError):
            reader, writer = await self._open_socket(protocol.LINE_BYTES)
            try:
                request = HostSupervisorRequest(
                    id=0, body=protocol.DiscardSandboxesRequest(name=name)
                )
                writer.write(request.model_dump_json().encode() + b"\n")
                await reader.readline()
            finally:
                writer.close()

    async def connect_to_portal(self, tenant: str, open_request: TunnelOpenRequest) -> Streams:
        """Open a connection into a sandbox, over a socket of its own."""
        try:
            reader, writer = await self._open_socket(PIECE_BYTES)
        except (FileNotFoundError, ConnectionError):
            raise protocol.SandboxOperationError(protocol.CLOSED) from None
        try:
            request = HostSupervisorRequest(
                id=0, body=HostSupervisorPortalConnectRequest(tenant=tenant, dial=open_request)
            )
            writer.write(request.model_dump_json().encode() + b"\n")
            line = await reader.readline()
            if (
                error := HostSupervisorReply.model_validate_json(line).error
                if line
                else protocol.CLOSED
            ):
                raise protocol.SandboxOperationError(error)
        except BaseException:
            writer.close()
            raise
        return reader, writer

    async def _ask(
        self,
        body: protocol.RequestBody,
        on_output: OnOutput | None = None,
        on_want: OnWant | None = None,
    ) -> HostSupervisorReply:
        for _ in range(ATTEMPTS):
            writer = await self._connect()
            request = HostSupervisorRequest(id=next(self._ids), body=body)
            replies = self._waiting[request.id] = asyncio.Queue()
            try:
                writer.write(request.model_dump_json().encode() + b"\n")
                while reply := await replies.get():
                    if reply.error:
                        raise protocol.SandboxOperationError(reply.error)
                    if reply.live is None and reply.wants is None:
                        return reply
                    if reply.live and on_output:
                        await on_output(reply.live)
                    if reply.wants and on_want:
                        on_want(reply.wants)
            finally:
                del self._waiting[request.id]
        raise self._broken("keeps dying")

    async def _connect(self) -> asyncio.StreamWriter:
        async with self._connecting:
            deadline = time.monotonic() + START_SECONDS
            while self._writer is None:
                with suppress(FileNotFoundError, ConnectionError):
                    reader, self._writer = await self._open_socket(protocol.LINE_BYTES)
                    self._listener = asyncio.create_task(self._listen(reader, self._writer))
                    break
                status = self._process.poll() if self._process else 0
                if (status or 0) > 0 or time.monotonic() > deadline:
                    self._process = None
                    raise self._broken("did not start")
                if status is not None:
                    self._start()
                await asyncio.sleep(0.01)
            assert self._writer
            return self._writer

    async def _open_socket(self, limit: int) -> Streams:
        with protocol.socket_path(self._data) as path:
            reader, writer = await asyncio.open_unix_connection(path, limit=limit)
        try:
            if (greeting := await reader.readline()) != protocol.GREETING:
                if greeting in protocol.EARLIER_GREETINGS:
                    _terminate_peer(writer)
                raise ConnectionResetError
        except BaseException:
            writer.close()
            raise
        return reader, writer

    def _start(self) -> None:
        """Start a supervisor. It exits at once if another has the lock."""
        with open(protocol.supervisor_folder(self._data) / "log", "ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "handrail_runtime.supervisor.server", self._data],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env={
                    k: v
                    for k, v in os.environ.items()
                    if k.startswith(("PYTHON", "LD_", "HOME", "SSL_CERT_"))
                },
                start_new_session=True,
            )

    async def _listen(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(ConnectionError):
                while (line := await reader.readline()).endswith(b"\n"):
                    reply = HostSupervisorReply.model_validate_json(line)
                    if replies := self._waiting.get(reply.id):
                        replies.put_nowait(reply)
        finally:
            self._writer = None
            writer.close()
            for replies in self._waiting.values():
                replies.put_nowait(None)

    def _broken(self, description: str) -> protocol.SandboxOperationError:
        log = protocol.supervisor_folder(self._data) / "log"
        return protocol.SandboxOperationError(f"The sandbox supervisor {description}. See {log}.")


def _terminate_peer(writer: asyncio.StreamWriter) -> None:
    """End an outdated supervisor, which would run commands without today's masking and guards.

    Its sandboxes end with it, as they do when a supervisor dies.
    """
    ucred = struct.Struct("iII")
    peer = writer.get_extra_info("socket")
    pid, _, _ = ucred.unpack(peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, ucred.size))
    if pid:  # A process in another PID namespace has no id here.
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
