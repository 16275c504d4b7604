"""A request that is turned away before it reaches a route."""

from starlette.responses import JSONResponse


class Refusal(Exception):
    def __init__(self, status: int, detail: str, retry_after: int | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self._retry_after = retry_after

    def response(self) -> JSONResponse:
        headers = {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}
        if self._retry_after:
            headers["Retry-After"] = str(self._retry_after)
        return JSONResponse({"detail": str(self)}, self.status, headers)
