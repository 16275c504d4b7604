"""The outermost middleware, which handles every request to a portal's host name.

1. Neither the console nor the API is ever served under such a name.
2. A ticket in a link is exchanged for a cookie, which is good for that one portal.
3. The sandbox never sees the cookie, and cannot set it.
4. No other site's page can use it, not even another portal's.
5. A visit ends when its key or its conversation does.
"""

import asyncio
import re
from contextlib import suppress
from urllib.parse import parse_qs

from starlette.datastructures import URL, Headers
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handrail_common.tasks import first_completed
from handrail_gateway.auth.callers import RECHECK_SECONDS, AuthenticatedCaller, Authenticator
from handrail_gateway.auth.origin_check import SAFE_HEADERS
from handrail_gateway.http_errors import HttpRejection
from handrail_gateway.portals.proxy import COOKIE, PortalProxy
from handrail_gateway.portals.tokens import PortalToken, PortalTokenCipher
from handrail_schemas.errors import ResourceNotFoundError, ServiceUnavailableError
from handrail_schemas.limits import PORTAL_VISIT_SECONDS

ENTRANCE, LOCAL = "/.handrail/enter", "localhost"
AGAIN = "Open this again from the console."
_FIRST_PAGES = {"desktop": "/vnc.html?autoconnect=1&amp;reconnect=1&amp;resize=scale"}


class SandboxPortalProxyMiddleware:
    """Checks a portal request's ticket or cookie, and proxies the request to the sandbox."""

    def __init__(
        self, app: ASGIApp, authenticator: Authenticator, cipher: PortalTokenCipher, url: str | None
    ) -> None:
        self._app, self._authenticator, self._cipher, self._proxy = (
            app,
            authenticator,
            cipher,
            PortalProxy(),
        )
        base = URL(url or f"http://{LOCAL}")
        self._secure = base.scheme == "https"
        domain = re.escape(base.hostname or "")
        self._name = re.compile(rf"(p-[0-9a-f]{{32}})\.{domain}\.?(:[0-9]+)?")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if not (match := self._name.fullmatch(headers.get("host", "").lower())):
            return await self._app(scope, receive, send)
        begun = False

        async def answer(message: Message) -> None:
            nonlocal begun
            begun = True
            await send(message)

        try:
            if scope["path"] == ENTRANCE:
                return await self._enter(scope, match[1])(scope, receive, send)
            _check_site(headers)
            token = self._visit(headers, match[1])
            caller = await self._authenticator.by_id(token.key_id)
            try:
                await _check_conversation(caller, token)
            except ServiceUnavailableError:
                raise HttpRejection(503, "The bus does not answer. Try again shortly.") from None
            serving = self._proxy.serve(
                caller.tenant.conversations.log, token, scope, receive, answer
            )
            await first_completed(serving, self._expiry(caller), _deletion(caller, token))
        except HttpRejection as refusal:
            if not begun:
                page = PlainTextResponse(refusal.detail, refusal.status_code, SAFE_HEADERS)
                await page(scope, receive, send)

    async def _expiry(self, caller: AuthenticatedCaller) -> None:
        raise await self._authenticator.until_refused(caller)

    def _enter(self, scope: Scope, label: str) -> Response:
        [text, *_] = parse_qs(scope["query_string"].decode("latin-1")).get("ticket", [""])
        if (ticket := self._cipher.read(text, "ticket", label)) is None:
            raise HttpRejection(403, f"The link is too old, or is not whole. {AGAIN}")
        # A redirect would make the first request count as cross-site, coming from the console.
        page = _FIRST_PAGES.get(ticket.dial.destination.to, "/")
        response = HTMLResponse(
            f'<!doctype html><meta http-equiv="refresh" content="0; url={page}">', 200, SAFE_HEADERS
        )
        cookie = self._cipher.write(ticket.model_copy(update={"form": "cookie"}))
        response.set_cookie(
            COOKIE,
            cookie,
            PORTAL_VISIT_SECONDS,
            secure=self._secure,
            httponly=True,
            samesite="strict",
        )
        return response

    def _visit(self, headers: Headers, label: str) -> PortalToken:
        # Another portal can set a cookie of the same name, but not one that is valid here.
        for each in ";".join(headers.getlist("cookie")).split(";"):
            name, _, text = each.strip().partition("=")
            if name == COOKIE and (found := self._cipher.read(text, "cookie", label)):
                return found
        raise HttpRejection(403, f"This browser has no valid portal cookie. {AGAIN}")


async def _check_conversation(caller: AuthenticatedCaller, token: PortalToken) -> None:
    """A sandbox can outlast its conversation."""
    try:
        await caller.tenant.conversations.refuse_deleted(token.dial.conversation)
    except ResourceNotFoundError:
        raise HttpRejection(404, "The conversation was deleted.") from None


async def _deletion(caller: AuthenticatedCaller, token: PortalToken) -> None:
    while True:
        await asyncio.sleep(RECHECK_SECONDS)
        with suppress(ServiceUnavailableError):
            await _check_conversation(caller, token)


def _check_site(headers: Headers) -> None:
    own_origins = [f"{scheme}://{headers['host'].lower()}" for scheme in ("http", "https")]
    site = headers.get("sec-fetch-site", "none")
    if headers.get("origin") not in (None, *own_origins) or site not in ("none", "same-origin"):
        raise HttpRejection(403, f"Another site's page may not use this. {AGAIN}")
