"""Queries a workspace through the runtime that has it, or any runtime, which uses checkpoints."""

from collections.abc import AsyncIterator
from contextlib import suppress

from handrail_bus.log import Log
from handrail_bus.queries import ask
from handrail_schemas import subjects
from handrail_schemas.errors import Refused, Unavailable, of_code
from handrail_schemas.files import FilesAnswer, FilesQuery, Piece, PieceQuery
from handrail_schemas.limits import DOWNLOAD_SECONDS
from handrail_schemas.state import State
from handrail_schemas.summary import settings_of

PRESENCE_SECONDS = 3
PIECE_SECONDS = 15


async def nearest(log: Log, host: str | None) -> str:
    """Returns the subject of the runtimes on `host` or, if they do not answer, of all runtimes."""
    for whom in filter(None, (host, subjects.ANY_RUNTIME)):
        subject = subjects.files(log.tenant, whom)
        with suppress(Unavailable):
            if await log.connection.request(subject, b"", PRESENCE_SECONDS) is not None:
                return subject
    raise Unavailable("No runtime answers. Start one with `handrail serve runtime`.")


async def check_served(log: Log, state: State) -> None:
    """Raises unless a shared runtime is there to act at once on an event of this conversation."""
    if settings_of(state).pool != subjects.SHARED_POOL:
        raise Refused("The conversation belongs to a `handrail run`. Use its folder.")
    await nearest(log, None)


async def begin(log: Log, host: str | None, query: FilesQuery) -> FilesAnswer:
    subject, seconds = await nearest(log, host), DOWNLOAD_SECONDS + PIECE_SECONDS
    answer = await ask(log.connection, "runtime", subject, query, FilesAnswer, seconds)
    if answer.error:
        raise of_code(*answer.error)
    return answer


async def pieces(log: Log, answer: FilesAnswer) -> AsyncIterator[bytes]:
    """Yields the answer's data, fetching each piece on demand so that only one is in memory."""
    yield answer.data
    offset = len(answer.data)
    while offset < answer.size:
        subject = subjects.files(log.tenant, answer.runtime)
        query = PieceQuery(ticket=answer.ticket, offset=offset)
        piece = await ask(log.connection, "runtime", subject, query, Piece, PIECE_SECONDS)
        yield piece.data
        offset += len(piece.data)
