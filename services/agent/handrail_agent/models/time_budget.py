"""Ends a wait for a model when the conversation's time budget runs out."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from handrail_bus.worker.session import WorkerConversationSession
from handrail_schemas.fold import budgets

CHECK_SECONDS = 0.5


@asynccontextmanager
async def within_time_budget(session: WorkerConversationSession) -> AsyncIterator[None]:
    """Cancels the block and raises BudgetExceededError once no time is left.

    The budget is looked up again and again, because the user may change it during the wait, and
    because not all time that passes counts against it.
    """
    loop, timeout = asyncio.get_running_loop(), asyncio.timeout(None)
    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        left = budgets.remaining(session.state, session.now).seconds
        if left is not None and left <= 0:
            timeout.reschedule(loop.time())
        else:
            timer = loop.call_later(CHECK_SECONDS, check)

    timer = loop.call_later(CHECK_SECONDS, check)
    try:
        async with timeout:
            yield
    except TimeoutError:
        if not timeout.expired():
            raise
        raise budgets.BudgetExceededError(
            f"The budget of {session.settings.max_seconds:g} seconds is spent, and the model "
            "had not finished its reply. Resume with a higher --max-seconds."
        ) from None
    finally:
        timer.cancel()
