"""Retries a request while the bus is unavailable, as appending to the log does."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar, TypeVarTuple

from handrail_schemas.errors import Unavailable

RETRY_SECONDS = 0.2

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


async def retry_while_unavailable(ask: Callable[[*Ts], Awaitable[T]], *arguments: *Ts) -> T:
    """Call `ask` until it stops raising Unavailable. The call must be safe to repeat."""
    while True:
        with suppress(Unavailable):
            return await ask(*arguments)
        await asyncio.sleep(RETRY_SECONDS)
