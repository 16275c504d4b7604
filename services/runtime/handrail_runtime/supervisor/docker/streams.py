"""Connects the stream of a process in a container to a socket in the supervisor."""

import asyncio
import socket
from contextlib import suppress
from typing import Any

from handrail_common.tasks import background, wait_until_readable
from handrail_runtime.supervisor.context import OnStderr

CHUNK_BYTES = 1 << 16
BUFFER_BYTES = 1 << 18
STRAGGLER_SECONDS = 1
_HEAD_BYTES, _STDERR = 8, 2


def pair() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(False)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
    return ends


def detach_socket(stream: Any) -> socket.socket:
    """Take the socket out of the stream that the `docker` package gives for an attach or exec.

    Data that arrived with the HTTP response is lost, so a process must not write before it gets
    input.
    """
    remote = socket.socket(fileno=socket.dup(stream.fileno()))
    stream._response.close()
    remote.setblocking(False)
    return remote


async def relay(remote: socket.socket, local: socket.socket, on_stderr: OnStderr | None) -> None:
    """Relay until the process's output ends. Without `on_stderr`, it is an unframed terminal."""
    with remote, local, suppress(OSError):
        async with background(_copy(local, remote)):
            await (_unframe(remote, local, on_stderr) if on_stderr else _copy(remote, local))


async def _copy(source: socket.socket, sink: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while data := await loop.sock_recv(source, CHUNK_BYTES):
            await loop.sock_sendall(sink, data)
            await asyncio.sleep(0)  # the calls above yield only if they have to wait
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


async def _unframe(remote: socket.socket, local: socket.socket, on_stderr: OnStderr) -> None:
    loop, held, ending = asyncio.get_running_loop(), bytearray(), False
    while True:
        if ending and not await wait_until_readable(
            remote.fileno(), STRAGGLER_SECONDS
        ):  # stderr may have overtaken the last of stdout
            ending = False
            local.shutdown(socket.SHUT_WR)
        if not (data := await loop.sock_recv(remote, CHUNK_BYTES)):
            return
        held += data
        while len(held) >= (end := _HEAD_BYTES + int.from_bytes(held[4:_HEAD_BYTES])):
            kind, payload = held[0], bytes(held[_HEAD_BYTES:end])
            del held[:end]
            if kind == _STDERR:
                ending |= bool(on_stderr(payload))
            else:
                await loop.sock_sendall(local, payload)
        await asyncio.sleep(0)
