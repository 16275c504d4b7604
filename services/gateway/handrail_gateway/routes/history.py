"""The routes that fork, rewind and rerun a conversation, and rebuild its model requests."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import APIRouter

from handrail_core.conversation_handle import open_handle
from handrail_core.conversations import ConversationStore
from handrail_core.history import rewinds
from handrail_core.history.model_requests import fetch_model_request
from handrail_core.history.rerun import rerun
from handrail_gateway.auth.callers import CallerConversations, CurrentCaller
from handrail_gateway.auth.roles import requires_role
from handrail_gateway.bodies import (
    ForkConversationRequest,
    RerunRecordedActionsRequest,
    RewindConversationRequest,
)
from handrail_gateway.middleware.request_ids import RequestId
from handrail_gateway.routes.conversations import checked_id
from handrail_schemas import subjects
from handrail_schemas.errors import StateConflictError
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import (
    ConversationCreatedPayload,
    RewindRequestPayload,
    UserMessagePayload,
)
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import Summary, summarize
from handrail_schemas.limits import RERUN_SECONDS, REWIND_SECONDS
from handrail_schemas.rpc.replay import ConversationRerunResult, ReconstructedModelRequest
from handrail_schemas.rpc.rewinds import RewindFileChangesPreview


def add_history_routes(router: APIRouter) -> None:
    @router.post("/conversations/{id}/forks", status_code=201)
    @requires_role("operate")
    async def create_fork(
        caller: CurrentCaller,
        conversations: CallerConversations,
        id: str,
        body: ForkConversationRequest,
        request_id: RequestId,
    ) -> Summary:
        """Make a conversation with the history and the files of an earlier point."""
        changes = body.settings.model_dump(exclude_unset=True)
        caller.check_endpoint(changes)
        fork = await _ForkIntoSharedWorkerPoolStore(conversations, request_id).fork(
            checked_id(id), body.at, changes
        )
        if body.message:
            await conversations.post(fork, UserMessagePayload(text=body.message), request_id)
        return summarize(await conversations.load(fork))

    @router.post("/conversations/{id}/rewinds", status_code=201)
    @requires_role("operate")
    async def create_rewind(
        conversations: CallerConversations, id: str, body: RewindConversationRequest
    ) -> Event:
        """Rewind a conversation. Answers with the `rewound` event once the rewind is done.

        Answers 409, and changes nothing, on a conflict or if `unattributed` is needed and missing.
        """
        state, request = await _rewind(conversations, id, body)
        await rewinds.check(state, request, partial(rewinds.preview, conversations.log))
        with suppress(TimeoutError):
            async with asyncio.timeout(REWIND_SECONDS), open_handle(conversations, state) as handle:
                return await handle.rewind(request)
        raise StateConflictError("The rewind is on the log, but no runtime has done it yet.")

    @router.post("/conversations/{id}/rewind-previews")
    @requires_role("operate")
    async def preview_rewind(
        conversations: CallerConversations, id: str, body: RewindConversationRequest
    ) -> RewindFileChangesPreview:
        """Preview what a rewind would do to the files. Nothing is changed."""
        return await rewinds.preview(conversations.log, *await _rewind(conversations, id, body))

    @router.post("/conversations/{id}/reruns", status_code=201)
    @requires_role("operate")
    async def create_rerun(
        conversations: CallerConversations, id: str, body: RerunRecordedActionsRequest
    ) -> ConversationRerunResult:
        """Run the recorded actions again in a fork. Answers at the first difference, or the end."""
        with suppress(TimeoutError):
            async with asyncio.timeout(RERUN_SECONDS):
                return await rerun(
                    _ForkIntoSharedWorkerPoolStore(conversations), checked_id(id), body.to
                )
        raise StateConflictError(
            "The actions take too long to wait for. Use `handrail replay --execute`."
        )

    @router.get("/conversations/{id}/requests/{step}")
    @requires_role("observe")
    async def get_request(
        conversations: CallerConversations, id: str, step: int
    ) -> ReconstructedModelRequest:
        """Get the model request of a step, rebuilt from the log."""
        await conversations.load(checked_id(id))
        return await fetch_model_request(conversations.log, id, step)


async def _rewind(
    conversations: ConversationStore, id: str, body: RewindConversationRequest
) -> tuple[ConversationState, RewindRequestPayload]:
    state = await conversations.load(checked_id(id))
    return state, await rewinds.request(conversations, id, **body.model_dump())


class _ForkIntoSharedWorkerPoolStore(ConversationStore):
    """Creates forks in the shared worker pool, whichever pool the original conversation is in."""

    def __init__(self, conversations: ConversationStore, fork_id: str | None = None) -> None:
        super().__init__(conversations.log)
        self._conversations, self._fork_id = conversations, fork_id

    async def create(self, settings: ConversationCreatedPayload, id: str | None = None) -> str:
        return await self._conversations.create(settings, id or self._fork_id)

    async def fork(self, conversation: str, at: str | None, changes: dict[str, Any]) -> str:
        return await super().fork(conversation, at, changes | {"pool": subjects.SHARED_POOL})
