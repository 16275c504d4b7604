"""Retries a request while the bus is unavailable."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar, TypeVarTuple

from handrail_schemas.errors import ServiceUnavailableError

RETRY_SECONDS = 0.2

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


async def retry_while_unavailable(
    ask: Callable[[*Ts], Awaitable[T]], *arguments: *Ts, timeout: float = math.inf
) -> T:
    """Call `ask` until it stops raising ServiceUnavailableError. It must be safe to repeat.

    After `timeout` seconds the next failure is raised. A call that is under way is not cancelled.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            return await ask(*arguments)
        except ServiceUnavailableError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(RETRY_SECONDS)
