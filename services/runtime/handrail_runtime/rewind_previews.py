"""Answers queries for a rewind's preview, beside the worker and without a lease."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from handrail_bus.conversations import Conversations
from handrail_bus.log import Log
from handrail_bus.queries import answering
from handrail_bus.rewinds import preview_subject
from handrail_bus.session import Session
from handrail_runtime.rewinder import Rewinder
from handrail_schemas.errors import HandrailError
from handrail_schemas.rewinds import PreviewAnswer, PreviewQuery
from handrail_schemas.subjects import SHARED_POOL
from handrail_schemas.values import well_formed

AT_ONCE = 4


@asynccontextmanager
async def rewind_previews(
    log: Log, pool: str, host: str, rewinder: Callable[[Session], Rewinder]
) -> AsyncIterator[None]:
    turns = asyncio.Semaphore(AT_ONCE)

    async def answer(data: bytes) -> PreviewAnswer:
        if not data:  # The asker only wants to know whether a runtime is here.
            return PreviewAnswer()
        query = PreviewQuery.model_validate_json(data)
        try:
            async with turns:
                session = Session(log, query.conversation, "runtime")
                session.state = await Conversations(log).load(query.conversation)
                return PreviewAnswer(preview=await rewinder(session).preview(query.rewind))
        except HandrailError as error:
            return PreviewAnswer(error=(error.code, well_formed(str(error))))

    async with AsyncExitStack() as exits:
        for whom in (pool, host) if pool == SHARED_POOL else (pool,):
            subject = preview_subject(log.tenant, whom)
            await exits.enter_async_context(answering(log.connection, subject, answer))
        yield
