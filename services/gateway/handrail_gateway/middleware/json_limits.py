"""Refuses a JSON body whose parsing or validation would take far more memory than its bytes do.

A parsed value costs some tens of bytes, and a validation error over a kilobyte. So the values are
counted before anything is parsed, and the errors of a large body are never all built.
"""

import json
import re
from contextlib import suppress
from functools import cache
from itertools import accumulate
from typing import Any

from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handrail_gateway.auth.middleware import ROUTE
from handrail_gateway.http_errors import HttpRejection
from handrail_schemas.errors import explain
from handrail_schemas.limits import KIB, REQUEST_DEPTH, REQUEST_VALUES

FEW_VALUES = 200
"""FastAPI may list every error of a body that has no more values than this."""
ERROR_TEXT_CHARS = 16 * KIB

_BRACKETS = re.compile(rb"[\[\]{}]")


class JsonLimitsMiddleware:
    """Rejects a JSON body that has too many values or is nested too deeply."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = scope.get(ROUTE)
        if not isinstance(route, APIRoute) or route.body_field is None:
            return await self._app(scope, receive, send)
        unread = [await Request(scope, receive).body()]
        if check_shape(unread[0]) > FEW_VALUES:
            _validate(route.body_field.field_info.annotation, unread[0])

        async def receive_again() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        return await self._app(scope, receive_again, send)


def check_shape(body: bytes) -> int:
    """Returns about how many values the JSON text holds. Raises HttpRejection past a limit."""
    if b"\0" in body:  # The parser would read UTF-16, in which the count below would be wrong.
        raise HttpRejection(422, "The body is not JSON in UTF-8.")
    # Without escaped backslashes and quotes, every quote begins or ends a string.
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * REQUEST_VALUES:  # A value and its key have four at most.
        raise _too_many_values()
    structure = re.sub(rb'"[^"]*"?', b"", unescaped)
    values = sum(structure.count(mark) for mark in b",[{")
    if values > REQUEST_VALUES:
        raise _too_many_values()
    steps = (1 if bracket[0] in b"[{" else -1 for bracket in _BRACKETS.finditer(structure))
    for depth in accumulate(steps):
        if depth < 0:
            break  # The parser stops here too.
        if depth > REQUEST_DEPTH:
            raise HttpRejection(400, f"The body is nested more than {REQUEST_DEPTH} deep.")
    return values


def _too_many_values() -> HttpRejection:
    return HttpRejection(422, f"The body has more than {REQUEST_VALUES:,} JSON values.")


def _validate(model: Any, body: bytes) -> None:
    try:
        _adapter(model).validate_python(json.loads(body))
    except ValidationError as error:
        raise HttpRejection(422, explain(TruncatedValidationErrors(error, "body"))) from None
    except ValueError:
        pass  # It is not JSON, which the route reports.


@cache
def _adapter(model: Any) -> TypeAdapter[Any]:
    return TypeAdapter(model)


class TruncatedValidationErrors:
    """The start of a validation error's list, without a Python object for each of the others."""

    def __init__(self, error: ValidationError, *prefix: str) -> None:
        self._error, self._prefix = error, prefix

    def errors(self) -> list[dict[str, Any]]:
        found = []
        with suppress(ValueError):  # Half of a surrogate pair cannot be written as JSON.
            text = self._error.json(include_url=False, include_context=False, include_input=False)
            found = from_json(text[:ERROR_TEXT_CHARS], allow_partial=True)
        whole = [each for each in found if "msg" in each]
        if not whole:
            whole = [{"loc": [], "msg": "A field has an unknown name or a wrong value"}]
        return [each | {"loc": [*self._prefix, *each["loc"]]} for each in whole]
