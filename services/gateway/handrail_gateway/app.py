"""Assembles the gateway's application, and runs it as a server."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, get_args

import uvicorn
from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, HTTPConnection

from handrail_bus.admin.api_keys import ApiKeyStore
from handrail_common.tasks import background
from handrail_gateway.auth.callers import Authenticator
from handrail_gateway.auth.middleware import AuthMiddleware
from handrail_gateway.auth.origin_check import OriginCheckMiddleware
from handrail_gateway.auth.rate_limiter import RateLimiter
from handrail_gateway.auth.roles import OPEN_PATHS, check_declared
from handrail_gateway.bodies import HttpErrorResponse
from handrail_gateway.config import GatewayConfig
from handrail_gateway.console_routes import add_console_routes
from handrail_gateway.http_errors import ErrorReason, HttpRejection, error_response
from handrail_gateway.middleware import idempotency
from handrail_gateway.middleware.json_limits import JsonLimitsMiddleware, TruncatedValidationErrors
from handrail_gateway.middleware.tracing import TracingMiddleware
from handrail_gateway.openai.routes import openai_routes
from handrail_gateway.portals.middleware import SandboxPortalProxyMiddleware
from handrail_gateway.portals.routes import add_portal_routes
from handrail_gateway.portals.tokens import PortalTokenCipher
from handrail_gateway.routes.archives import add_archive_routes
from handrail_gateway.routes.automations import add_automation_routes, add_hook_route
from handrail_gateway.routes.conversations import add_conversation_routes
from handrail_gateway.routes.files import MASKED, SOURCE, add_file_routes
from handrail_gateway.routes.history import add_history_routes
from handrail_gateway.routes.keys import add_key_routes
from handrail_gateway.routes.secrets import add_secret_routes
from handrail_gateway.routes.site import add_site_routes
from handrail_gateway.routes.streams import add_stream_routes
from handrail_gateway.webhooks import WebhookReceiver
from handrail_schemas import __version__
from handrail_schemas.errors import (
    ForbiddenError,
    HandrailError,
    InvalidInputError,
    ResourceNotFoundError,
    ServiceUnavailableError,
    StateConflictError,
    UserToolCallWhileActionOpenError,
    explain,
)
from handrail_schemas.limits import CLIENT_MESSAGE_BYTES
from handrail_schemas.published_names import with_published_names

STATUSES = {
    ForbiddenError: 403,
    ResourceNotFoundError: 404,
    StateConflictError: 409,
    InvalidInputError: 422,
    ServiceUnavailableError: 503,
    HandrailError: 400,
}
SHUTDOWN_SECONDS = 2

_BadInput = RequestValidationError | WebSocketRequestValidationError | ValidationError


class _GatewayApp(FastAPI):
    """An application whose OpenAPI document also describes what the middleware reads."""

    def openapi(self) -> dict[str, Any]:
        """Build the document when it is first asked for, as that takes longer than a start."""
        if self.openapi_schema:
            return self.openapi_schema
        schema = self.openapi_schema = with_published_names(super().openapi())
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in schema["paths"].items():
            for method, operation in operations.items():
                operation["security"] = [] if path in OPEN_PATHS else [{"key": []}]
                if method.upper() in idempotency.METHODS:
                    operation.setdefault("parameters", []).append(idempotency.OPENAPI_PARAMETER)
        return schema


def create_app(config: GatewayConfig) -> FastAPI:
    connections = [tenant.conversations.log.connection for tenant in config.tenants.values()]
    key_store = ApiKeyStore(connections[0])
    authenticator, cipher = Authenticator(config, key_store), PortalTokenCipher(config.api_key)
    webhooks = WebhookReceiver(config)
    problems: dict[int | str, dict[str, Any]] = {"default": {"model": HttpErrorResponse}}
    api = APIRouter(prefix="/api/v1", responses=problems | {422: {"model": HttpErrorResponse}})
    add_conversation_routes(api)
    add_stream_routes(api, authenticator, config.tenants)
    add_site_routes(api)
    add_file_routes(api)
    add_history_routes(api)
    add_archive_routes(api, config.spool)
    add_key_routes(api, key_store)
    add_secret_routes(api)
    add_automation_routes(api, webhooks)
    add_portal_routes(api, cipher, config.portal_url)

    # The interactive API docs are off, because they would load scripts from other hosts.
    app = _GatewayApp(
        title="Handrail", version=__version__, docs_url=None, redoc_url=None, redirect_slashes=False
    )
    # `include_router` would hide these routes from the auth middleware.
    app.routes.extend([*api.routes, *openai_routes().routes])
    # Middleware is added from the innermost to the outermost.
    app.add_middleware(TracingMiddleware)
    app.add_middleware(JsonLimitsMiddleware)
    app.add_middleware(idempotency.IdempotencyMiddleware, spool=config.spool)
    rate_limiter = RateLimiter(config.requests_per_minute, config.sockets_per_key)
    app.add_middleware(
        AuthMiddleware, routes=app.routes, authenticator=authenticator, rate_limiter=rate_limiter
    )
    if config.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=config.origins,
            allow_methods=["GET", "POST", "PUT", "DELETE"],
            allow_headers=["Authorization", "traceparent", idempotency.HEADER],
            expose_headers=[
                "Retry-After",
                "Content-Disposition",
                SOURCE,
                MASKED,
                idempotency.REPLAYED,
            ],
        )
    app.add_middleware(OriginCheckMiddleware, config=config)
    app.add_middleware(
        SandboxPortalProxyMiddleware,
        authenticator=authenticator,
        cipher=cipher,
        url=config.portal_url,
    )
    for kind in (HandrailError, HTTPException, ClientDisconnect, *get_args(_BadInput)):
        app.add_exception_handler(kind, _problem)

    @app.get("/alive")
    async def alive() -> dict[str, str]:
        """The process is running."""
        return {"status": "alive"}

    @app.get("/ready")
    async def ready() -> dict[str, str]:
        """Answers 200 if the bus is connected, and 503 otherwise."""
        if not all(connection.connected for connection in connections):
            raise ServiceUnavailableError("The bus is not connected.")
        return {"status": "ready"}

    add_console_routes(app)
    add_hook_route(app, webhooks)
    app.state.webhooks = webhooks
    check_declared(app.routes)
    return app


async def _problem(request: HTTPConnection, error: Exception) -> JSONResponse:
    if isinstance(error, HttpRejection):
        return error.response(request.scope)
    if isinstance(error, HTTPException):
        return error_response(request.scope, error.status_code, error.detail, error.headers)
    if isinstance(error, ValidationError):
        error = InvalidInputError(explain(TruncatedValidationErrors(error)))
    elif isinstance(error, _BadInput):
        error = InvalidInputError(explain(error))
    elif not isinstance(error, HandrailError):
        error = HandrailError("The body was cut short. Send it again.")
    status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
    reason: ErrorReason | None = (
        "action_open" if isinstance(error, UserToolCallWhileActionOpenError) else None
    )
    return error_response(request.scope, status, str(error), code=error.code, reason=reason)


class _UvicornServerWithoutSignals(uvicorn.Server):
    """A uvicorn server that leaves signal handling to the program that runs it."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


@asynccontextmanager
async def serve(listener: socket.socket, config: GatewayConfig) -> AsyncIterator[None]:
    app = create_app(config)
    options = uvicorn.Config(
        app,
        server_header=False,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="websockets-sansio",
        ws_per_message_deflate=False,  # Each event would be compressed again for every watcher.
        ws_max_size=CLIENT_MESSAGE_BYTES,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    server = _UvicornServerWithoutSignals(options)
    task = asyncio.create_task(server.serve([listener]))
    try:
        async with background(app.state.webhooks.ask_for_secrets()):
            yield
    finally:
        server.should_exit = True
        await task
