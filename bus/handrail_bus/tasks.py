"""Background tasks that really end."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any


async def stop(*tasks: asyncio.Task[Any]) -> None:
    """Cancel tasks and wait for them.

    nats-py, and `asyncio.wait_for` before Python 3.12, can swallow a cancellation. So it is
    repeated, slowly enough to let a task that heard the first one clean up.
    """
    while pending := [task for task in tasks if not task.done()]:
        for task in pending:
            task.cancel()
        await asyncio.wait(pending, timeout=1)
    for task in tasks:
        if not task.cancelled():
            task.exception()  # whoever wanted it has read it


@asynccontextmanager
async def background(work: Coroutine[Any, Any, Any]) -> AsyncIterator[asyncio.Task[Any]]:
    """Run `work` for as long as the block does."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        await stop(task)


async def first(*works: Coroutine[Any, Any, Any]) -> Any:
    """Run several things until one ends, and give its result or its error."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        await stop(*tasks)
