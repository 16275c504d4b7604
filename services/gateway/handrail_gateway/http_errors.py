"""HTTP error responses, in the API's own format or in OpenAI's."""

from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import Scope

from handrail_gateway.openai import errors
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.limits import KIB, MIB


class HttpRejection(HTTPException):
    """An error with an HTTP status, for a request that the gateway itself turns away."""

    def __init__(self, status: int, detail: str, retry_after: int | None = None) -> None:
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        if retry_after:
            headers["Retry-After"] = str(retry_after)
        super().__init__(status, detail, headers)

    def response(self, scope: Scope) -> JSONResponse:
        return error_response(scope, self.status_code, self.detail, self.headers)


def too_large(most: int) -> HttpRejection:
    limit = f"{most // KIB:,} KiB" if most % MIB else f"{most // MIB:,} MiB"
    return HttpRejection(413, f"The body is over the limit of {limit}.")


def error_response(
    scope: Scope,
    status: int,
    detail: str,
    headers: Mapping[str, str] | None = None,
    code: str | None = None,
) -> JSONResponse:
    if not scope["path"].startswith(f"{errors.PREFIX}/"):
        return JSONResponse({"detail": well_formed(detail)}, status, headers)
    status = 400 if status == 422 else status
    if status == 409:  # OpenAI's clients would send the request again.
        headers = {**(headers or {}), "X-Should-Retry": "false"}
    return JSONResponse(errors.body(status, detail, code), status, headers)
