"""Tests wait for a condition, never for a length of time."""

import asyncio
import inspect
import time

WAIT_SECONDS = 60


async def eventually(condition):
    """Poll a sync or async `condition` until its value is true, and return that value."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"never true: {inspect.getsource(condition)}"
        await asyncio.sleep(0.02)


def wait_until(condition):
    """Like `eventually`, for synchronous tests."""
    return asyncio.run(eventually(condition))
