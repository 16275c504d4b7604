"""An id for a request, which is the same on every attempt that has the same `Idempotency-Key`.

A route that takes a `RequestId` promises that running it again with that id makes nothing new. So
the gateway may run the route again after an attempt has failed or its gateway has died.
"""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.routing import APIRoute

from handrail_schemas.formats.json_values import new_id

SCOPE_KEY = "request_id"


async def _request_id(request: Request) -> str:
    return str(request.scope.get(SCOPE_KEY) or new_id())


RequestId = Annotated[str, Depends(_request_id)]


def takes_request_id(route: APIRoute) -> bool:
    return any(each.call is _request_id for each in route.dependant.dependencies)
