"""The proxy of one sandbox, for CONNECT and plain HTTP. It resolves each name itself, once.

A request's head is split here and not by h11, which refuses one that has no Host header. Scripts
often write such a CONNECT by hand.
"""

import asyncio
import ipaddress
import re
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from handrail_common.tasks import AsyncioTaskSet, stop
from handrail_runtime.protocol import EgressDecision, HostAndPort, SandboxOperationError
from handrail_runtime.supervisor.network.model_body import (
    InvalidExternalAgentLlmRequestError,
    masked_body,
    read_body,
)
from handrail_runtime.supervisor.network.model_route import ModelProxyRoute, with_body
from handrail_schemas import limits
from handrail_schemas.errors import one_line
from handrail_workspace.masking.masker import SecretMasker

HEAD_SECONDS = CONNECT_SECONDS = 30
BODIES_AT_ONCE = 4
_HOP_BY_HOP = (b"proxy-", b"connection:", b"keep-alive:", b"host:")

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class ProxyConnectionRefusedError(Exception):
    """The proxy will not make a connection. `answer` is the HTTP response that says why."""

    def __init__(self, status: str, why: str, *, unlisted: bool = False) -> None:
        self.why = why
        self.unlisted = unlisted
        """Whether the remedy is to name the host in `allow_hosts`."""
        self.answer = f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\nHandrail: {why}\n".encode()


class EgressProxy:
    """The HTTP proxy through which a sandbox reaches the hosts that have been allowed."""

    def __init__(self) -> None:
        self.masker = SecretMasker()
        self.model: ModelProxyRoute | None = None
        self.refusal = ""
        """Why the latest refused connection was refused. The client in the sandbox may not say."""
        self._ask: Callable[[HostAndPort], None] = lambda target: None
        self._grants: dict[HostAndPort, asyncio.Future[EgressDecision]] = {}
        self._connections = AsyncioTaskSet()
        self._server: asyncio.Server | None = None
        self._reading_bodies = asyncio.Semaphore(BODIES_AT_ONCE)

    async def listen(self, pid: int, port: int) -> None:
        listener = await asyncio.to_thread(_listener_inside, pid, port)
        self._server = await asyncio.start_server(self.accept, sock=listener)

    async def close(self) -> None:
        if self._server:
            self._server.close()
        await stop(*self._connections)

    def set_asker(self, ask: Callable[[HostAndPort], None], new_action: bool) -> None:
        """Send questions about hosts to `ask` from now on, and repeat the unanswered ones.

        A host stays allowed for as long as the sandbox lasts, and stays refused for one action.
        """
        self._ask = ask
        for target, grant in list(self._grants.items()):
            if not grant.done():
                ask(target)
            elif new_action and grant.result().refusal:
                del self._grants[target]

    def apply_decision(self, grant: EgressDecision) -> None:
        if (waiting := self._grants.get(grant.target)) and not waiting.done():
            waiting.set_result(grant)

    @property
    def has_pending_requests(self) -> bool:
        return not all(grant.done() for grant in self._grants.values())

    async def addresses_for(self, target: HostAndPort) -> list[str]:
        """Get permission for a host and resolve it, for the supervisor to use on the sandbox's
        behalf.

        Raises ProxyConnectionRefusedError.
        """
        return await _addresses(await self._permission_for(target))

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._connections) >= limits.OPEN_CONNECTIONS:
            writer.write(
                ProxyConnectionRefusedError("503 Too many connections", "close some first.").answer
            )
            writer.close()
            return
        self._connections.start(self._link(reader, writer))

    async def _link(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        upstream = None
        try:
            async with asyncio.timeout(HEAD_SECONDS):
                head = await reader.readuntil(b"\r\n\r\n")
            if self.model and (request := self.model.request(head)):
                request = with_body(request, await self._model_body(head, reader, writer))
                upstream_reader, upstream = await _reach(*self.model.address)
                upstream.write(request)
                await asyncio.gather(_end_with(reader, upstream), _copy(upstream_reader, writer))
                return
            target, request = _read_head(head)
            upstream_reader, upstream = await _connect(await self._permission_for(target))
            if request:
                upstream.write(request)
            else:
                writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            await asyncio.gather(_copy(reader, upstream), _copy(upstream_reader, writer))
        except ProxyConnectionRefusedError as refusal:
            self.refusal = refusal.why
            writer.write(refusal.answer)
        except (OSError, EOFError, asyncio.LimitOverrunError):
            pass
        finally:
            for each in filter(None, (writer, upstream)):
                each.close()

    async def _model_body(
        self, head: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> bytes:
        try:
            async with self._reading_bodies, asyncio.timeout(HEAD_SECONDS):
                return masked_body(head, await read_body(head, reader, writer), self.masker)
        except InvalidExternalAgentLlmRequestError as error:
            raise ProxyConnectionRefusedError("400 Bad request", str(error)) from None

    async def _permission_for(self, target: HostAndPort) -> EgressDecision:
        if target not in self._grants:
            if self.masker.secret_name_in([target[0].encode()]) or any(
                each.value.lower() in target[0] for each in self.masker.secrets if not each.before
            ):
                raise ProxyConnectionRefusedError(
                    "403 Refused by policy", "the host's name holds a secret."
                )
            unsettled = [g for g in self._grants.values() if not g.done() or g.result().refusal]
            if len(unsettled) >= limits.HOSTS_PER_ACTION:
                raise ProxyConnectionRefusedError(
                    "403 Too many hosts", "one action has asked for too many hosts."
                )
            self._grants[target] = asyncio.get_running_loop().create_future()
            self._ask(target)
        waiting = self._grants[target]
        await asyncio.wait([waiting], timeout=limits.CONNECTION_WAIT_SECONDS)
        if not waiting.done():
            raise ProxyConnectionRefusedError(
                "504 Not approved yet", "nobody has approved this host yet."
            )
        decision = waiting.result()
        if decision.refusal:
            raise ProxyConnectionRefusedError(
                "403 Refused by policy", decision.refusal, unlisted=decision.unlisted
            )
        return decision


def _read_head(head: bytes) -> tuple[HostAndPort, bytes]:
    """Return the target and, for plain HTTP, the request as the server should get it."""
    first, *headers = head[:-4].split(b"\r\n")
    with suppress(ValueError):
        method, where, version = first.decode("ascii").split(" ")
        url = urlsplit(f"//{where}" if method == "CONNECT" else where)
        host = (url.hostname or "").rstrip(".")
        port = url.port or (80 if url.scheme == "http" else 0)
        if re.fullmatch(r"[a-z0-9_.:-]{1,253}", host) and port and url.scheme in ("", "http"):
            if method == "CONNECT":
                return (host, port), b""
            path = (url.path or "/") + (f"?{url.query}" if url.query else "")
            ours = [f"{method} {path} {version}", f"Host: {url.netloc.rpartition('@')[2]}"]
            kept = [line for line in headers if not line.lower().startswith(_HOP_BY_HOP)]
            lines = [*map(str.encode, ours), *kept, b"Connection: close", b"", b""]
            return (host, port), b"\r\n".join(lines)
    raise ProxyConnectionRefusedError(
        "400 Bad request", "this is an HTTP proxy. Use CONNECT, or an http:// URL."
    )


async def _addresses(grant: EgressDecision) -> list[str]:
    host, port = grant.target
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        found = []
    addresses = [str(each[4][0]) for each in found]
    allowed = [address for address in addresses if grant.private or is_public(address)]
    if addresses and not allowed:
        raise ProxyConnectionRefusedError(
            "403 Private address", f"{host} is private, and must be allowed by name.", unlisted=True
        )
    return allowed[:4]


async def _connect(grant: EgressDecision) -> Streams:
    """Connect to an address that was checked, so that the name cannot be rebound to another."""
    (host, port), cause = grant.target, "it has no address"
    for address in await _addresses(grant):
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                return await asyncio.open_connection(address, port)
        except OSError as error:
            cause = error.strerror or "no answer"
    raise ProxyConnectionRefusedError("502 Unreachable", f"cannot reach {host}: {cause}.")


async def _reach(host: str, port: int, secure: bool) -> Streams:
    """Connect without any check, to a model's host that the operator configured."""
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await asyncio.open_connection(host, port, ssl=secure or None)
    except OSError as error:
        cause = str(error) or "no answer"
        raise ProxyConnectionRefusedError(
            "502 Unreachable", f"cannot reach {host}: {cause}."
        ) from None


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(parsed, ipaddress.IPv6Address):  # it may wrap an IPv4 address
        translated = parsed in ipaddress.ip_network("64:ff9b::/96")
        inner = ipaddress.ip_address(parsed.packed[-4:]) if translated else None
        parsed = inner or parsed.ipv4_mapped or parsed.sixtofour or parsed
    return parsed.is_global and not parsed.is_multicast


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()
        else:
            writer.close()
    except OSError:
        writer.close()


async def _end_with(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Pass on only the end of the stream. Data after the request is dropped, as it is unmasked."""
    with suppress(OSError):
        while await reader.read(1 << 16):
            pass
        if writer.can_write_eof():
            writer.write_eof()
            return
    writer.close()


def _listener_inside(pid: int, port: int) -> socket.socket:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        program = Path(__file__).with_name("namespace_listener.py")
        arguments = map(str, (program, pid, port, theirs.fileno()))
        done = subprocess.run(
            [sys.executable, "-I", "-S", *arguments],
            pass_fds=[theirs.fileno()],
            capture_output=True,
        )
        if done.returncode:
            cause = one_line(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
            raise SandboxOperationError(
                f"The sandbox's proxy did not start: {cause}. Use --network off."
            )
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
