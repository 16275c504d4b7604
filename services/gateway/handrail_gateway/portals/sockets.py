"""Passes one WebSocket on to a sandbox, message by message."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, suppress

from starlette.types import Receive, Scope, Send
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.http11 import Response
from websockets.protocol import Event, State
from websockets.typing import Subprotocol
from websockets.uri import parse_uri

from handrail_common.tasks import first_completed
from handrail_gateway.portals.tunnel import SandboxTunnelStream
from handrail_schemas.limits import PORTAL_MESSAGE_BYTES
from handrail_schemas.rpc.tunnels import PIECE_BYTES

GOING_AWAY, NO_CODE = 1001, 1005


class WebSocketHandshakeError(Exception):
    """The server in the sandbox did not accept the WebSocket."""


async def relay(
    tunnel: SandboxTunnelStream,
    target: bytes,
    headers: Sequence[tuple[bytes, bytes]],
    scope: Scope,
    receive: Receive,
    send: Send,
) -> None:
    async with aclosing(tunnel):
        inner = _SandboxWebSocket(tunnel, scope["subprotocols"])
        await inner.ask(target, headers)
        await receive()  # This is the client's `websocket.connect` message.
        if (
            not isinstance(await anext(inner.events, None), Response)
            or inner.protocol.handshake_exc
        ):
            raise WebSocketHandshakeError
        await send({"type": "websocket.accept", "subprotocol": inner.protocol.subprotocol})
        with suppress(OSError, UnicodeError):  # The client left, or the server sent invalid UTF-8.
            await first_completed(
                _forward_to_sandbox(receive, inner), _forward_to_browser(inner, send)
            )


class _SandboxWebSocket:
    """The gateway's WebSocket connection to the server in the sandbox."""

    def __init__(self, tunnel: SandboxTunnelStream, subprotocols: Sequence[str]) -> None:
        self.protocol = ClientProtocol(
            parse_uri("ws://sandbox"),
            subprotocols=list(map(Subprotocol, subprotocols)) or None,
            max_size=PORTAL_MESSAGE_BYTES,
        )
        self.events = self._read()
        self._tunnel, self._writing = tunnel, asyncio.Lock()

    @property
    def state(self) -> State:
        return self.protocol.state

    async def ask(self, target: bytes, headers: Sequence[tuple[bytes, bytes]]) -> None:
        request = self.protocol.connect()
        request.path = target.decode("latin-1")
        del request.headers["Host"]
        for name, value in headers:
            if not name.startswith(b"sec-websocket-"):
                request.headers[name.decode("latin-1")] = value.decode("latin-1")
        self.protocol.send_request(request)
        await self.flush()

    async def flush(self) -> None:
        async with self._writing:
            await self._tunnel.write(b"".join(self.protocol.data_to_send()))

    async def _read(self) -> AsyncIterator[Event]:
        while data := await self._tunnel.read(PIECE_BYTES):
            self.protocol.receive_data(data)
            for event in self.protocol.events_received():
                yield event
            await self.flush()  # answers to pings
            if self.protocol.close_expected() or self.protocol.handshake_exc:
                return


async def _forward_to_sandbox(receive: Receive, inner: _SandboxWebSocket) -> None:
    while (message := await receive())["type"] == "websocket.receive" and inner.state == State.OPEN:
        if message.get("text") is not None:
            inner.protocol.send_text(message["text"].encode())
        else:
            inner.protocol.send_binary(message["bytes"])
        await inner.flush()
    if inner.state == State.OPEN:
        inner.protocol.send_close(GOING_AWAY)
        await inner.flush()


async def _forward_to_browser(inner: _SandboxWebSocket, send: Send) -> None:
    is_text, whole = False, bytearray()
    async for frame in inner.events:
        if isinstance(frame, Frame) and frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
            is_text = is_text if frame.opcode is Opcode.CONT else frame.opcode is Opcode.TEXT
            whole += frame.data
            if frame.fin:
                body = {"text": whole.decode()} if is_text else {"bytes": bytes(whole)}
                await send({"type": "websocket.send", **body})
                whole.clear()
    close_frame = inner.protocol.close_rcvd
    code = close_frame.code if close_frame and close_frame.code != NO_CODE else GOING_AWAY
    await send(
        {
            "type": "websocket.close",
            "code": code,
            "reason": close_frame.reason if close_frame else "",
        }
    )
