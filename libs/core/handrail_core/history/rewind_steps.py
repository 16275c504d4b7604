"""A client's side of a rewind: the request, the check before it, and the rewind itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ValidationError

from handrail_core.api import Backend
from handrail_core.conversation_handle import EventOrFrame, open_handle
from handrail_core.history import rewinds
from handrail_schemas.errors import Invalid, explain
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import Rewind
from handrail_schemas.fold.state import State


async def request(backend: Backend, conversation: str, at: str, **choices: Any) -> Rewind:
    try:
        return await rewinds.request(backend.conversations, conversation, at, **choices)
    except ValidationError as error:
        raise Invalid(explain(error)) from None


async def check(backend: Backend, state: State, asked: Rewind) -> None:
    """Raises Refused for a clash, or for a choice that is missing."""
    await rewinds.check(state, asked, partial(backend.preview_rewind, state))


async def rewind(
    backend: Backend,
    state: State,
    asked: Rewind,
    see: Callable[[EventOrFrame], None] = lambda _: None,
) -> Event:
    """Carry out a rewind, and return the `rewound` event."""
    async with open_handle(backend.conversations, state, see) as handle:
        return await backend.with_watchdog(
            handle.rewind(asked, partial(backend.ensure_workers, state.id))
        )
