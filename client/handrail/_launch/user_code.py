"""Imports the user's functions that the settings name. If one is broken, the start fails."""

import pkgutil
from collections.abc import Callable
from typing import Any

from handrail._launch import fast_exit
from handrail_schemas.errors import InvalidInputError, one_line


def load(what: str, name: str | Callable[..., Any]) -> Callable[..., Any]:
    fast_exit.disable()
    try:
        function: object = pkgutil.resolve_name(name) if isinstance(name, str) else name
        if not callable(function):
            raise TypeError("it is not a function")
    except Exception as error:
        raise InvalidInputError(
            f"Cannot load the {what} {name}: {one_line(str(error))}. "
            "Name it like package.module:function."
        ) from None
    return function
