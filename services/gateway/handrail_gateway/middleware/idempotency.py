"""Makes a POST or PUT that carries an `Idempotency-Key` take effect at most once.

The first request with a key runs, and its response is stored. A repeat waits for that response and
receives a copy. If there is none to give, a route that can safely run again does so, and any other
answers that the outcome is unknown.
"""

import hmac
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handrail_common.tasks import first_completed
from handrail_gateway.auth.callers import key_in
from handrail_gateway.auth.middleware import ROUTE
from handrail_gateway.http_errors import HttpRejection
from handrail_gateway.middleware import request_ids
from handrail_gateway.middleware.idempotency_records import (
    IdempotencyRecordClient,
    StoredIdempotentAttempt,
    StoredIdempotentResponse,
)
from handrail_schemas.errors import ServiceUnavailableError
from handrail_schemas.formats.json_values import canonical, new_id
from handrail_schemas.limits import (
    EVENT_BYTES,
    IDEMPOTENCY_KEY_CHARS,
    MIB,
    STORED_RESPONSE_BYTES,
    TRANSFERS,
)

HEADER, REPLAYED = "Idempotency-Key", "Idempotent-Replayed"
METHODS = ("POST", "PUT")
OPENAPI_PARAMETER: dict[str, Any] = {
    "name": HEADER,
    "in": "header",
    "required": False,
    "description": "A repeat with the same key gets the first response, and does nothing more.",
    "schema": {"type": "string", "minLength": 1, "maxLength": IDEMPOTENCY_KEY_CHARS},
}

_REUSED = (
    f"This {HEADER} was already used for a request with another route or body. "
    "Use a new key for each new request."
)
_UNKNOWN = (
    f"A request with this {HEADER} was started, and its response was not stored. It may have taken "
    "effect, so it is not run again. Check the result, and use a new key to repeat the request."
)


class IdempotencyMiddleware:
    """Runs the first request with an `Idempotency-Key`, and replays its response to repeats."""

    def __init__(self, app: ASGIApp, spool: Path) -> None:
        self._app, self._spool = app, spool
        self._large_bodies = set[IO[bytes]]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        applies = scope.get("method") in METHODS and scope.get(ROUTE)
        if not applies or (key := Headers(scope=scope).get(HEADER)) is None:
            return await self._app(scope, receive, send)
        if not 0 < len(key) <= IDEMPOTENCY_KEY_CHARS:
            raise HttpRejection(422, f"{HEADER} must have 1 to {IDEMPOTENCY_KEY_CHARS} characters.")
        record = IdempotencyRecordClient(scope["caller"], key_in(scope), key)
        with self._body_file() as body:
            fingerprint = record.new_fingerprint()
            await self._read_request(Request(scope, receive), body, fingerprint)
            try:
                turn = await _claim(record, fingerprint.hexdigest(), _may_run_again(scope), receive)
            except ServiceUnavailableError as error:
                raise HttpRejection(503, str(error)) from None
            if isinstance(turn, StoredIdempotentResponse):
                return await _replay(turn, send)
            return await self._run(record, turn, scope, _receive_from(body, receive), send)

    @contextmanager
    def _body_file(self) -> Iterator[IO[bytes]]:
        with SpooledTemporaryFile(EVENT_BYTES, dir=str(self._spool)) as body:
            try:
                yield body
            finally:
                self._large_bodies.discard(body)

    async def _read_request(self, request: Request, body: IO[bytes], digest: hmac.HMAC) -> None:
        """The whole body is read first, because a repeat is recognised by its fingerprint."""
        scope = request.scope
        digest.update(canonical([request.method, scope["path"], scope["query_string"].hex()]))
        async for piece in request.stream():
            if body.tell() + len(piece) > EVENT_BYTES and body not in self._large_bodies:
                if len(self._large_bodies) >= TRANSFERS:
                    raise HttpRejection(
                        503, f"{TRANSFERS} imports are under way. Try again shortly."
                    )
                self._large_bodies.add(body)
            digest.update(piece)
            try:
                body.write(piece)
            except OSError as error:
                raise HttpRejection(
                    503, f"The gateway cannot hold the body: {error.strerror}."
                ) from None

    async def _run(
        self,
        record: IdempotencyRecordClient,
        attempt: StoredIdempotentAttempt,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        recorder = _ResponseRecorder(send)
        scope[request_ids.SCOPE_KEY] = attempt.request_id
        try:
            async with record.keep_renewed(attempt):
                await self._app(scope, receive, recorder.send)
        finally:
            # If this write fails, the record looks like that of a gateway that died.
            with suppress(ServiceUnavailableError):
                await record.write(_ended(record, attempt, recorder, _may_run_again(scope)))


def _may_run_again(scope: Scope) -> bool:
    route: APIRoute = scope[ROUTE]
    return scope["method"] == "PUT" or request_ids.takes_request_id(route)


async def _claim(
    record: IdempotencyRecordClient, fingerprint: str, may_run_again: bool, receive: Receive
) -> StoredIdempotentAttempt | StoredIdempotentResponse:
    """Returns the attempt that this gateway is to make, or the response of an earlier one."""
    attempt = StoredIdempotentAttempt(request_id=new_id(), fingerprint=fingerprint)
    while not await record.write(attempt):
        earlier = await first_completed(
            record.wait_for_holder(fingerprint), _raise_at_disconnect(receive)
        )
        if earlier is None:
            continue
        if earlier.fingerprint != fingerprint:
            raise HttpRejection(422, _REUSED)
        if earlier.response:
            return record.decrypt(earlier.response)
        if not may_run_again:
            raise HttpRejection(409, _UNKNOWN)
        attempt.request_id = earlier.request_id
    return attempt


class _ResponseRecorder:
    """Forwards a response to the client, and keeps a copy if it is small enough to store."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.status: int | None = None
        self._headers: list[tuple[bytes, bytes]] = []
        self._body = bytearray()
        self._complete = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status, self._headers = message["status"], list(message.get("headers", ()))
        elif len(self._body) <= STORED_RESPONSE_BYTES:
            self._body += message.get("body", b"")
            self._complete = not message.get("more_body")
        await self._send(message)

    @property
    def response(self) -> StoredIdempotentResponse | None:
        if not (self.status and self._complete) or len(self._body) > STORED_RESPONSE_BYTES:
            return None
        return StoredIdempotentResponse(
            status=self.status, headers=self._headers, body=bytes(self._body)
        )


def _ended(
    record: IdempotencyRecordClient,
    attempt: StoredIdempotentAttempt,
    recorder: _ResponseRecorder,
    may_run_again: bool,
) -> StoredIdempotentAttempt | None:
    """Returns the record that a repeat of the request will find, or None to free the key."""
    status, response = recorder.status or 500, recorder.response
    if 400 <= status < 500 and status != 409:
        return None  # The request was refused as it stood, and the caller may correct it.
    if status >= 500 and may_run_again:
        response = None
    encrypted = record.encrypt(response) if response else None
    return attempt.model_copy(update={"state": "ended", "response": encrypted})


async def _replay(response: StoredIdempotentResponse, send: Send) -> None:
    headers = [*response.headers, (REPLAYED.lower().encode(), b"true")]
    await send({"type": "http.response.start", "status": response.status, "headers": headers})
    await send({"type": "http.response.body", "body": response.body})


def _receive_from(body: IO[bytes], receive: Receive) -> Receive:
    """Gives the route the body that was read already, and then the connection's own messages."""
    size, more = body.tell(), True
    body.seek(0)

    async def receive_again() -> Message:
        nonlocal more
        if not more:
            return await receive()
        piece = body.read(MIB)
        more = body.tell() < size
        return {"type": "http.request", "body": piece, "more_body": more}

    return receive_again


async def _raise_at_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    raise ClientDisconnect
