"""Tests wait for a condition, never for a length of time."""

import asyncio
import inspect
import time

PATIENCE = 60


async def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"never true: {inspect.getsource(condition)}"
        await asyncio.sleep(0.02)


def wait_until(condition):
    return asyncio.run(eventually(condition))
