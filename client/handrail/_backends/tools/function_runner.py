"""Runs a user's functions for a conversation and its sub-agents, communicating only by their logs.

A call is run only after the runtime has claimed it, and after the log shows that this process, and
no other, has taken it. Every task that is started for an action ends when the action has a result.
"""

import asyncio
from base64 import b64decode
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

from handrail._backends.backend import ConversationBackendWithSettings
from handrail._backends.tools.functions import UserFunctionToolAdapter, load
from handrail_common.logger import logger
from handrail_common.tasks import background, stop
from handrail_core.api import ConversationStoreProtocol
from handrail_schemas import limits
from handrail_schemas.errors import HandrailError, ResourceNotFoundError
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import UserFunctionCallClaimPayload
from handrail_schemas.fold.state import ConversationState, ToolCallState
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.rpc.function_results import encryption_label

RETRY_SECONDS = 1


@asynccontextmanager
async def host_functions(
    backend: ConversationBackendWithSettings, conversation: str
) -> AsyncIterator[None]:
    if functions := load(backend.settings.functions):
        async with background(
            _UserFunctionCallRunner(backend.conversations, conversation, functions).run()
        ):
            yield
    else:
        yield


class _UserFunctionCallRunner:
    """Follows one conversation's log, and runs the calls to the user's functions that it finds."""

    def __init__(
        self,
        source: ConversationStoreProtocol,
        conversation: str,
        functions: Mapping[str, UserFunctionToolAdapter],
    ) -> None:
        self._source, self._functions = source, functions
        self._state = ConversationState(conversation)
        self._action: ToolCallState | None = None
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._state_changed = asyncio.Event()

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._follow()
                except HandrailError as error:
                    logger.warning("functions cannot be called for now", cause=str(error))
                await asyncio.sleep(RETRY_SECONDS)
        finally:
            await stop(*self._tasks.values())

    async def _follow(self) -> None:
        with suppress(
            ResourceNotFoundError
        ):  # A sub-agent's conversation may not have been created yet.
            async for _ in self._source.read(self._state):
                pass
        await self._sync_tasks()
        async with aclosing(self._source.watch(self._state)) as items:
            async for item in items:
                if isinstance(item, Event):
                    await self._sync_tasks()

    async def _sync_tasks(self) -> None:
        self._state_changed.set()
        if self._state.claimed is not self._action:
            await stop(*self._tasks.values())
            self._action, self._tasks = self._state.claimed, {}
        if (action := self._action) is None:
            return
        if action.call.tool in self._functions and not (action.handling or self._tasks):
            self._tasks[action.id] = asyncio.create_task(self._logged(self._run(action)))
        for id, child in self._state.subagents.reports.items():
            if child.action_id == action.id and id not in self._tasks:
                host = _UserFunctionCallRunner(self._source, id, self._functions)
                self._tasks[id] = asyncio.create_task(host.run())

    async def _run(self, action: ToolCallState) -> None:
        from handrail_core import sealing

        assert action.claim
        assert isinstance(action.call.arguments, dict)
        ours = UserFunctionCallClaimPayload(action_id=action.id, holder=new_id())
        await self._source.post(self._state.id, ours)
        while not action.handling:
            self._state_changed.clear()
            await self._state_changed.wait()
        if action.handling.holder != ours.holder:
            return
        async with background(self._send_heartbeats(ours)):
            returned = await self._functions[action.call.tool](action.call.arguments)
            key, label = b64decode(action.claim.sealing_key), encryption_label(self._state.id, ours)
            sealed = sealing.seal(key, returned.model_dump_json(), *label)
            blob = await self._source.blobs.put(sealed)
        await self._source.post(self._state.id, ours.model_copy(update={"sealed": blob}))

    async def _send_heartbeats(self, ours: UserFunctionCallClaimPayload) -> None:
        while True:
            await asyncio.sleep(limits.FUNCTION_SILENCE_SECONDS / 3)
            await self._logged(self._source.post(self._state.id, ours))

    async def _logged(self, work: Coroutine[Any, Any, object]) -> None:
        try:
            await work
        except HandrailError as error:
            logger.warning("a call to a function could not be answered", cause=str(error))
