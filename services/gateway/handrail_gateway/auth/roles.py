"""Declares the role that each route needs. A route without one stops the gateway from starting."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from starlette.routing import BaseRoute, Match
from starlette.types import Scope

from handrail_gateway import console_routes
from handrail_schemas.api.keys import Role
from handrail_schemas.limits import EVENT_BYTES

PROBES = ("/alive", "/ready")
OPEN_PATHS = (*PROBES, "/openapi.json", *console_routes.FILES)
HOOKS = "/hooks/"

Endpoint = TypeVar("Endpoint", bound=Callable[..., object])


def requires_role(role: Role, body_bytes: int = EVENT_BYTES) -> Callable[[Endpoint], Endpoint]:
    def declare(endpoint: Endpoint) -> Endpoint:
        vars(endpoint).update(role=role, body_bytes=body_bytes)
        return endpoint

    return declare


def is_open(path: str) -> bool:
    return path in OPEN_PATHS or path.startswith(HOOKS)


def declared_role(route: BaseRoute) -> Role | None:
    return getattr(getattr(route, "endpoint", None), "role", None)


def check_declared(routes: Iterable[BaseRoute]) -> None:
    for route in routes:
        if not declared_role(route) and not is_open(getattr(route, "path", "")):
            raise TypeError(f"{route} declares no role. Give it one with @needs.")


def route_requirements(
    routes: Iterable[BaseRoute], scope: Scope
) -> tuple[Role, int, BaseRoute | None]:
    """Returns the required role, the body limit and the route. Any key may learn of a 404."""
    route = next((each for each in routes if each.matches(scope)[0] is Match.FULL), None)
    limit = getattr(getattr(route, "endpoint", None), "body_bytes", EVENT_BYTES)
    return "observe" if route is None else declared_role(route) or "admin", limit, route
