"""A request that is turned away before it reaches a route."""

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse


class Refusal(HTTPException):
    def __init__(self, status: int, detail: str, retry_after: int | None = None) -> None:
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        if retry_after:
            headers["Retry-After"] = str(retry_after)
        super().__init__(status, detail, headers)

    def response(self) -> JSONResponse:
        return JSONResponse({"detail": self.detail}, self.status_code, self.headers)
