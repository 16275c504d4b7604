"""Queries a workspace through the runtime that has it, or any runtime, which uses checkpoints."""

from collections.abc import AsyncIterator

from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.queries import ask, first_answering
from handrail_schemas import subjects
from handrail_schemas.errors import InvalidInputError, StateConflictError
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.limits import DOWNLOAD_SECONDS
from handrail_schemas.rpc.files import (
    WorkspaceFilesAnswerChunk,
    WorkspaceFilesAnswerChunkQuery,
    WorkspaceFilesAnswerFirstChunk,
    WorkspaceFilesQuery,
)

PIECE_SECONDS = 15


def relative_path(path: str, state: ConversationState) -> str:
    """Returns a path from the top of the workspace. It may be given as the agent sees it."""
    if path.startswith("/"):
        if not f"{path}/".startswith(top := settings_of(state).workspace.rstrip("/") + "/"):
            raise InvalidInputError("path: that is outside the workspace.")
        path = path[len(top) :]
    return "/".join(name for name in path.split("/") if name not in ("", "."))


async def find_runtime(log: EventLog, host: str | None) -> str:
    """Returns the subject of the runtimes on `host` or, if they do not answer, of all runtimes."""
    candidates = (
        subjects.files(log.tenant, runtime) for runtime in (host, subjects.ANY_RUNTIME) if runtime
    )
    return await first_answering(log.connection, "runtime", candidates)


async def check_served(log: EventLog, state: ConversationState) -> None:
    """Raises unless a shared runtime is there to act at once on an event of this conversation."""
    if settings_of(state).pool != subjects.SHARED_POOL:
        raise StateConflictError("The conversation belongs to a `handrail run`. Use its folder.")
    await find_runtime(log, None)


async def query_files(
    log: EventLog, host: str | None, query: WorkspaceFilesQuery
) -> WorkspaceFilesAnswerFirstChunk:
    subject, seconds = await find_runtime(log, host), DOWNLOAD_SECONDS + PIECE_SECONDS
    return await ask(
        log.connection,
        "runtime",
        subject,
        query,
        WorkspaceFilesAnswerFirstChunk,
        seconds,
        other_errors=StateConflictError,
    )


async def stream_answer(
    log: EventLog, answer: WorkspaceFilesAnswerFirstChunk
) -> AsyncIterator[bytes]:
    """Yields the answer's data, fetching each piece on demand so that only one is in memory."""
    yield answer.data
    offset = len(answer.data)
    while offset < answer.size:
        subject = subjects.files(log.tenant, answer.runtime)
        query = WorkspaceFilesAnswerChunkQuery(ticket=answer.ticket, offset=offset)
        piece = await ask(
            log.connection, "runtime", subject, query, WorkspaceFilesAnswerChunk, PIECE_SECONDS
        )
        yield piece.data
        offset += len(piece.data)
