"""The interface of a router, which is a function that chooses the model for a request."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Routing:
    """A request, as a router sees it."""

    model: str
    """The model or profile that gets the request unless the router picks another."""
    step: int
    tokens: int
    """An estimate of the request's size."""
    images: bool
    messages: list[dict[str, Any]]
    """In the Chat Completions format, without the images' bytes."""


Router = Callable[[Routing], str | Awaitable[str | None] | None]
