"""Caches the state of conversations after a post, so that the next post reads only new events."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from handrail_schemas.fold.state import State

MAX_STATES = 1024
EXPIRY_SECONDS = 60


class StateCache:
    """A least-recently-used cache of folded states, whose entries expire."""

    def __init__(self) -> None:
        self._kept = OrderedDict[str, tuple[State, asyncio.Lock, float]]()

    @asynccontextmanager
    async def borrow(self, conversation: str) -> AsyncIterator[State]:
        """Lend a state to one caller at a time, as each must see every event that is folded."""
        now = time.monotonic()
        while self._kept and (
            len(self._kept) >= MAX_STATES or next(iter(self._kept.values()))[2] < now
        ):
            self._kept.popitem(last=False)
        state, lock, _ = self._kept.pop(conversation, (State(conversation), asyncio.Lock(), 0))
        self._kept[conversation] = state, lock, now + EXPIRY_SECONDS
        async with lock:
            yield state

    def forget(self, conversation: str) -> None:
        self._kept.pop(conversation, None)
