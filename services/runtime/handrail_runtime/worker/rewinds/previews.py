"""Answers queries for a rewind's preview, beside the worker and without a lease."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.queries import answering
from handrail_bus.worker.session import WorkerConversationSession
from handrail_core.conversations import ConversationStore
from handrail_core.history.rewinds import preview_subject
from handrail_runtime.worker.rewinds.rewinder import ConversationRewinder
from handrail_schemas.errors import HandrailError, of_code
from handrail_schemas.rpc.rewinds import RewindPreviewAnswer, RewindPreviewQuery
from handrail_schemas.subjects import SHARED_POOL

AT_ONCE = 4


@asynccontextmanager
async def rewind_previews(
    log: EventLog,
    pool: str,
    host: str,
    rewinder: Callable[[WorkerConversationSession], ConversationRewinder],
) -> AsyncIterator[None]:
    semaphore = asyncio.Semaphore(AT_ONCE)

    async def answer(data: bytes) -> RewindPreviewAnswer:
        if not data:  # The asker only wants to know whether a runtime is here.
            return RewindPreviewAnswer()
        query = RewindPreviewQuery.model_validate_json(data)
        async with semaphore:
            session = WorkerConversationSession(log, query.conversation, "runtime")
            try:
                session.state = await ConversationStore(log).load(query.conversation)
                return RewindPreviewAnswer(preview=await rewinder(session).preview(query.rewind))
            except HandrailError as error:
                # An unreadable checkpoint refuses the rewind, and asking again would not help.
                raise of_code(error.code, str(error)) from None

    async with AsyncExitStack() as exits:
        for runtime in (pool, host) if pool == SHARED_POOL else (pool,):
            subject = preview_subject(log.tenant, runtime)
            await exits.enter_async_context(answering(log.connection, subject, answer))
        yield
