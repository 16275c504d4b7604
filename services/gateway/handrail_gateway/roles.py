"""Which role a route needs. A route that does not say stops the gateway from starting."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from starlette.routing import BaseRoute, Match
from starlette.types import Scope

from handrail_schemas.access import Role

PROBES = ("/alive", "/ready")
OPEN_PATHS = (*PROBES, "/openapi.json")

Endpoint = TypeVar("Endpoint", bound=Callable[..., object])


def needs(role: Role) -> Callable[[Endpoint], Endpoint]:
    def declare(endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["role"] = role
        return endpoint

    return declare


def declared(route: BaseRoute) -> Role | None:
    return getattr(getattr(route, "endpoint", None), "role", None)


def check_declared(routes: Iterable[BaseRoute]) -> None:
    for route in routes:
        if not declared(route) and getattr(route, "path", None) not in OPEN_PATHS:
            raise TypeError(f"{route} declares no role. Give it one with @needs.")


def needed(routes: Iterable[BaseRoute], scope: Scope) -> Role:
    """Any key may learn that there is no such route."""
    route = next((each for each in routes if each.matches(scope)[0] is Match.FULL), None)
    return "observe" if route is None else declared(route) or "admin"
