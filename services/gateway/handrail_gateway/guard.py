"""Stands before every route of the API: the bearer key first, then the size of the body."""

import hmac

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handrail_schemas.limits import EVENT_BYTES, MIB

OPEN_PATHS = ("/alive", "/ready", "/openapi.json")
TOO_LARGE = f"The body is over the limit of {EVENT_BYTES // MIB} MiB."


class Guard:
    def __init__(self, app: ASGIApp, api_key: str) -> None:
        self._app = app
        self._key = api_key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in OPEN_PATHS:
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            key.strip().encode("latin-1"), self._key
        ):
            detail = "The gateway's key is wrong or missing. Send `Authorization: Bearer KEY`."
            refusal = JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
            return await refusal(scope, receive, send)

        size = 0

        async def bounded() -> Message:
            nonlocal size
            if int(headers.get("content-length", 0)) > EVENT_BYTES:
                raise HTTPException(413, TOO_LARGE)
            message = await receive()
            if (size := size + len(message.get("body", b""))) > EVENT_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        return await self._app(scope, bounded if scope["type"] == "http" else receive, send)
