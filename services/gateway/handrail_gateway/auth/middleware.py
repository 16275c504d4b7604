"""Checks every API request: its key, the key's rate limit and role, and then the body's size.

No byte of a body is read for a caller who is refused. The key is checked again when the body
ends, or a request that was held open would outlive its revocation.
"""

from collections.abc import Sequence
from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handrail_gateway.auth import roles
from handrail_gateway.auth.callers import AuthenticatedCaller, Authenticator, key_in
from handrail_gateway.auth.rate_limiter import RateLimiter
from handrail_gateway.http_errors import HttpRejection, too_large
from handrail_schemas.api.keys import Role, covers

ROUTE = "matched_route"
"""The key of the request's route in its scope."""


class AuthMiddleware:
    """Authenticates and authorises a request, and puts its caller and route in the scope."""

    def __init__(
        self,
        app: ASGIApp,
        routes: Sequence[BaseRoute],
        authenticator: Authenticator,
        rate_limiter: RateLimiter,
    ) -> None:
        self._app, self._routes, self._authenticator, self._rate_limiter = (
            app,
            routes,
            authenticator,
            rate_limiter,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and roles.is_open(scope["path"]):
            await self._app(scope, receive, send)
            return
        with ExitStack() as held:
            try:
                role, limit, scope[ROUTE] = roles.route_requirements(self._routes, scope)
                scope["caller"] = caller = await self._admit(scope, role)
                if scope["type"] == "websocket":
                    held.enter_context(self._rate_limiter.socket(caller.key_id))
                else:
                    receive = self._watched(scope, receive, caller, limit)
                # The middleware inside this one reads bodies and refuses requests too.
                await self._app(scope, receive, send)
            except HttpRejection as refusal:
                await refusal.response(scope)(scope, receive, send)
            except ClientDisconnect:
                pass  # Nobody is left to answer.

    async def _admit(self, scope: Scope, role: Role) -> AuthenticatedCaller:
        caller = await self._authenticator.identify(key_in(scope))
        self._rate_limiter.admit_request(caller.key_id)
        if not covers(caller.role, role):
            raise HttpRejection(
                403, f"This needs the role {role}, and the key has {caller.role}. Use another key."
            )
        return caller

    def _watched(
        self, scope: Scope, receive: Receive, caller: AuthenticatedCaller, limit: int
    ) -> Receive:
        size, announced = 0, int(Headers(scope=scope).get("content-length", 0))

        async def watched() -> Message:
            nonlocal size
            if announced > limit:
                raise too_large(limit)
            message = await receive()
            if (size := size + len(message.get("body", b""))) > limit:
                raise too_large(limit)
            if not message.get("more_body"):
                await self._authenticator.by_id(caller.key_id)
            return message

        return watched
