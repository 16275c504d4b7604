"""Caches the state of conversations after a post, so that the next post reads only new events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cachetools import TTLCache

from handrail_schemas.fold.state import ConversationState

MAX_STATES = 1024
EXPIRY_SECONDS = 60


class ConversationStateCache:
    """A least-recently-used cache of folded states, whose entries expire."""

    def __init__(self) -> None:
        self._kept = TTLCache[str, tuple[ConversationState, asyncio.Lock]](
            MAX_STATES, EXPIRY_SECONDS
        )

    @asynccontextmanager
    async def borrow(self, conversation: str) -> AsyncIterator[ConversationState]:
        """Lend a state to one caller at a time, as each must see every event that is folded."""
        state, lock = self._kept.get(conversation) or (
            ConversationState(conversation),
            asyncio.Lock(),
        )
        self._kept[conversation] = state, lock  # Storing an entry again restarts its expiry.
        async with lock:
            yield state

    def forget(self, conversation: str) -> None:
        self._kept.pop(conversation, None)
