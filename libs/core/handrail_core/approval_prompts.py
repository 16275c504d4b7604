"""Asks a person about the actions that wait for approval, while the conversation is followed."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import NoReturn

from handrail_common.tasks import stop
from handrail_schemas.fold.state import ToolCallState


class ApprovalPromptManager:
    """Runs one task for each waiting action, which asks for approval and posts the answer."""

    def __init__(self, ask: Callable[[ToolCallState], Awaitable[None]]) -> None:
        self._ask = ask
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._failures: asyncio.Queue[Exception] = asyncio.Queue()

    async def sync_with(self, actions: Iterable[ToolCallState]) -> None:
        """Ask once about each action, and cancel other prompts: somebody else may have answered."""
        waiting = {action.id: action for action in actions}
        await stop(*(self._asking.pop(id) for id in self._asking.keys() - waiting.keys()))
        for id in waiting.keys() - self._asking.keys():
            self._asking[id] = asyncio.create_task(self._watched(waiting[id]))

    async def failure(self) -> NoReturn:
        """Wait for a prompt to fail, and raise its error. No event would ever report that error."""
        raise await self._failures.get()

    async def _watched(self, action: ToolCallState) -> None:
        try:
            await self._ask(action)
        except Exception as error:
            self._failures.put_nowait(error)
