"""HTTP error responses, in the API's own format or in OpenAI's."""

from collections.abc import Mapping
from typing import Any, Literal

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import Scope

from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.limits import KIB, MIB

ErrorReason = Literal["action_open", "key_disabled"]

OPENAI_PREFIX = "/v1"
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_OPENAI_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


class HttpRejection(HTTPException):
    """An error with an HTTP status, for a request that the gateway itself turns away."""

    def __init__(
        self,
        status: int,
        detail: str,
        retry_after: int | None = None,
        reason: ErrorReason | None = None,
    ) -> None:
        self.reason = reason
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        if retry_after:
            headers["Retry-After"] = str(retry_after)
        super().__init__(status, detail, headers)

    def response(self, scope: Scope) -> JSONResponse:
        return error_response(
            scope, self.status_code, self.detail, self.headers, reason=self.reason
        )


def too_large(maximum: int) -> HttpRejection:
    limit = f"{maximum // KIB:,} KiB" if maximum % MIB else f"{maximum // MIB:,} MiB"
    return HttpRejection(413, f"The body is over the limit of {limit}.")


def error_response(
    scope: Scope,
    status: int,
    detail: str,
    headers: Mapping[str, str] | None = None,
    code: str | None = None,
    reason: ErrorReason | None = None,
) -> JSONResponse:
    if not scope["path"].startswith(f"{OPENAI_PREFIX}/"):
        body = {"detail": well_formed(detail)}
        if reason:
            body["reason"] = reason
        return JSONResponse(body, status, headers)
    status = 400 if status == 422 else status
    if status == 409:  # OpenAI's clients would send the request again.
        headers = {**(headers or {}), "X-Should-Retry": "false"}
    return JSONResponse(openai_error_body(status, detail, code), status, headers)


def openai_error_body(status: int, message: str, code: str | None = None) -> dict[str, Any]:
    kind = _OPENAI_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    code = _OPENAI_CODES.get(status, code)
    return {"error": {"message": well_formed(message), "type": kind, "param": None, "code": code}}
