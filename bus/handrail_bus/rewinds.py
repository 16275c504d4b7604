"""Makes the request for a rewind, and asks a runtime what that would do to the files."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from handrail_bus import heritage
from handrail_bus.log import Log
from handrail_bus.queries import ask
from handrail_schemas import subjects, timeline
from handrail_schemas.errors import Refused, Unavailable, of_code
from handrail_schemas.limits import REWIND_SECONDS
from handrail_schemas.payloads import Rewind
from handrail_schemas.rewinds import PreviewAnswer, PreviewQuery, RewindPreview
from handrail_schemas.state import State
from handrail_schemas.summary import settings_of

PRESENCE_SECONDS = 3


def preview_subject(tenant: str, whom: str) -> str:
    """Return the subject for previews of `whom`, which is a pool or a host."""
    return subjects.files(tenant, f"rewind-{whom}")


async def request(source: heritage.Source, conversation: str, at: str, **choices: Any) -> Rewind:
    """Build a rewind. Raise Invalid if there is no such point, or its wanted files are unknown."""
    point = timeline.point(await heritage.counted(source, conversation), at)
    asked = Rewind(to=point.events[-1].event_id, **choices)
    if asked.files:
        _ = point.snapshot
    return asked


async def preview(log: Log, state: State, asked: Rewind, pool: str | None = None) -> RewindPreview:
    """Get a preview, from a runtime that has the folder if possible. Others use checkpoints."""
    pool = pool or settings_of(state).pool
    own = [] if pool == subjects.SHARED_POOL else [pool]
    for whom in filter(None, (*own, state.host, subjects.SHARED_POOL)):
        if await _answers(log, subject := preview_subject(log.tenant, whom)):
            query = PreviewQuery(conversation=state.id, rewind=asked)
            answer = await ask(
                log.connection, "runtime", subject, query, PreviewAnswer, REWIND_SECONDS
            )
            if answer.error:
                raise of_code(*answer.error)
            return answer.preview
    raise Unavailable("No runtime answers. Start one with `handrail serve runtime`.")


async def check(
    state: State, asked: Rewind, look: Callable[[Rewind], Awaitable[RewindPreview]]
) -> None:
    """Refuse a rewind before it is on the log, where it would already stop the conversation.

    The runtime checks again before it changes a file, so it is safe to go on without a preview.
    """
    if asked.files and not (state.claimed or state.rewinding):
        with suppress(Unavailable):
            if refusal := (await look(asked)).refusal(asked):
                raise Refused(refusal)


async def _answers(log: Log, subject: str) -> bool:
    with suppress(Unavailable):
        return await log.connection.request(subject, b"", PRESENCE_SECONDS) is not None
    return False
