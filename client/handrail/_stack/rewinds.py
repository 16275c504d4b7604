"""A client's side of a rewind: the preview, the check before it, and the rewind itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ValidationError

from handrail._stack import resuming, services
from handrail._stack.station import AnyStation, Station
from handrail_bus import rewinds
from handrail_bus.seat import Item, seated
from handrail_schemas.errors import Invalid, explain
from handrail_schemas.events import Event
from handrail_schemas.payloads import Rewind
from handrail_schemas.rewinds import RewindPreview
from handrail_schemas.state import State
from handrail_schemas.values import new_id


async def request(station: AnyStation, conversation: str, at: str, **choices: Any) -> Rewind:
    try:
        return await rewinds.request(station.conversations, conversation, at, **choices)
    except ValidationError as error:
        raise Invalid(explain(error)) from None


async def preview(station: AnyStation, state: State, asked: Rewind) -> RewindPreview:
    if not isinstance(station, Station):
        body = {"at": asked.to} | asked.model_dump(exclude={"to"})
        path = f"/conversations/{state.id}/rewind-previews"
        answer = await station.conversations.call("POST", path, patience=0, json=body)
        return RewindPreview.model_validate(answer)
    log = station.conversations.log
    if station.settings.nats_url or await station.is_served(state):
        return await station.guarded(rewinds.preview(log, state, asked))
    # A preview must not move the conversation to a new pool, so a temporary runtime answers it.
    settings, roots = resuming.terms(state, station.settings)
    post = services.Post(log, settings, new_id(), roots, together=True)
    async with services.runtime(post):
        return await station.guarded(rewinds.preview(log, state, asked, post.pool))


async def check(station: AnyStation, state: State, asked: Rewind) -> None:
    """Raises Refused for a clash, or for a choice that is missing."""
    await rewinds.check(state, asked, partial(preview, station, state))


async def rewind(
    station: AnyStation, state: State, asked: Rewind, see: Callable[[Item], None] = lambda _: None
) -> Event:
    """Carry out a rewind, and return the `rewound` event."""
    async with seated(station.conversations, state, see) as seat:
        return await station.guarded(seat.rewind(asked, partial(station.staff, state.id)))
