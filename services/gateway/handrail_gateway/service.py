"""The gateway as an application, and as a running server."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import get_args

import uvicorn
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.requests import HTTPConnection

from handrail_bus.conversations import Conversations
from handrail_bus.log import Log
from handrail_gateway.guard import OPEN_PATHS, Guard
from handrail_gateway.routes import MakeSettings, api
from handrail_gateway.tracing import Tracing
from handrail_schemas import __version__
from handrail_schemas.errors import HandrailError, Invalid, NotFound, Refused, Unavailable, explain
from handrail_schemas.values import well_formed

STATUSES = {NotFound: 404, Refused: 409, Invalid: 422, Unavailable: 503, HandrailError: 400}
SHUTDOWN_SECONDS = 2

_BadInput = RequestValidationError | WebSocketRequestValidationError | ValidationError


def create_app(log: Log, api_key: str, make_settings: MakeSettings) -> FastAPI:
    # The interactive pages would load scripts from other hosts.
    app = FastAPI(title="Handrail", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Tracing)
    app.add_middleware(Guard, api_key=api_key)
    app.include_router(api(Conversations(log), make_settings))
    for kind in (HandrailError, *get_args(_BadInput)):
        app.add_exception_handler(kind, _problem)

    @app.get("/alive")
    async def alive() -> dict[str, str]:
        """The process is running."""
        return {"status": "alive"}

    @app.get("/ready")
    async def ready() -> dict[str, str]:
        """The bus is connected. 503 otherwise."""
        if not log.connection.connected:
            raise Unavailable("The bus is not connected.")
        return {"status": "ready"}

    schema = app.openapi()
    schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in schema["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in OPEN_PATHS else [{"key": []}]
    return app


async def _problem(_: HTTPConnection, error: Exception) -> JSONResponse:
    if isinstance(error, _BadInput):
        error = Invalid(explain(error))
    status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
    return JSONResponse({"detail": well_formed(str(error))}, status)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they belong to whoever runs the services


@asynccontextmanager
async def serve(
    log: Log, listener: socket.socket, api_key: str, make_settings: MakeSettings
) -> AsyncIterator[None]:
    config = uvicorn.Config(
        create_app(log, api_key, make_settings),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="websockets-sansio",
        ws_max_size=4096,  # clients have nothing to say on the socket
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await task
