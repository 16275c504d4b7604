"""Keeps other sites' pages from using the gateway through somebody's browser.

A page can point a name of its own at the gateway (DNS rebinding), so the Host must be one that no
stranger can own. A page can open a WebSocket to anywhere, so any Origin must be ours or listed.
"""

import re
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import ip_address

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handrail_gateway.auth.roles import PROBES
from handrail_gateway.config import GatewayConfig
from handrail_gateway.http_errors import HttpRejection

SAFE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]{1,254}?)\.?)(?::[0-9]{1,5})?")


class OriginCheckMiddleware:
    """Rejects a request with a foreign Host or Origin, and adds security headers to responses."""

    def __init__(self, app: ASGIApp, config: GatewayConfig) -> None:
        self._app, self._config = app, config

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"].endswith("http.response.start"):
                headers = MutableHeaders(scope=message)
                for name, value in SAFE_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        # A load balancer's probes come with any Host, or none.
        refusal = None if scope["path"] in PROBES else self._rejection(Headers(scope=scope))
        await (refusal.response(scope) if refusal else self._app)(scope, receive, send_safely)

    def _rejection(self, headers: Headers) -> HttpRejection | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not self._is_ours(host):
            return HttpRejection(
                403, "The gateway does not answer to that name. Add it to HANDRAIL_GATEWAY_HOSTS."
            )
        if origin not in (None, f"http://{host}", f"https://{host}", *self._config.origins):
            return HttpRejection(
                403, "That site may not use the gateway. Add it to HANDRAIL_GATEWAY_ORIGINS."
            )
        return None

    def _is_ours(self, host: str) -> bool:
        if not (match := _HOST.fullmatch(host)):
            return False
        name = match[1] or match[2]
        with suppress(ValueError):
            ip_address(name)
            return True
        if self._config.exposed and "." not in name:  # This names a container or a service.
            return True
        return any(fnmatchcase(name, each) for each in ("localhost", *self._config.hosts))
