"""Traces the requests that write to the log."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from handrail_common import telemetry


class TracingMiddleware:
    """Opens a span for each POST, within the caller's trace if the request names one."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            return await self._app(scope, receive, send)
        attributes = {"handrail.service": "gateway", "url.path": scope["path"]}
        with telemetry.span("POST", telemetry.parent_in(Headers(scope=scope)), attributes):
            return await self._app(scope, receive, send)
