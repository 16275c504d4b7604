"""Errors in the shape that OpenAI's clients read."""

from typing import Any

from handrail_schemas.errors import HandrailError, NotFound
from handrail_schemas.formats.json_values import well_formed

PREFIX = "/v1"
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


class NoSuchModel(NotFound):
    """The request names a model that is neither `handrail` nor `handrail/MODEL`."""

    code = "model_not_found"


class AgentStoppedError(HandrailError):
    """The agent did not finish."""

    code = "agent_stopped"


def body(status: int, message: str, code: str | None = None) -> dict[str, Any]:
    kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    code = _CODES.get(status, code)
    return {"error": {"message": well_formed(message), "type": kind, "param": None, "code": code}}
