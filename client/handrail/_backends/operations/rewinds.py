"""A client's side of a rewind: the preview, the check before it, and the rewind itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ValidationError

from handrail._backends.nats_backend import Backend, NatsBackend
from handrail._backends.operations import resume_settings
from handrail._launch import services
from handrail_core.conversation_handle import EventOrFrame, open_handle
from handrail_core.history import rewinds
from handrail_schemas.errors import Invalid, explain
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import Rewind
from handrail_schemas.fold.state import State
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.rpc.rewinds import RewindPreview


async def request(backend: Backend, conversation: str, at: str, **choices: Any) -> Rewind:
    try:
        return await rewinds.request(backend.conversations, conversation, at, **choices)
    except ValidationError as error:
        raise Invalid(explain(error)) from None


async def preview(backend: Backend, state: State, asked: Rewind) -> RewindPreview:
    if not isinstance(backend, NatsBackend):
        body = {"at": asked.to} | asked.model_dump(exclude={"to"})
        path = f"/conversations/{state.id}/rewind-previews"
        answer = await backend.conversations.call("POST", path, patience=0, json=body)
        return RewindPreview.model_validate(answer)
    log = backend.conversations.log
    if backend.settings.nats_url or await backend.is_served(state):
        return await backend.with_watchdog(rewinds.preview(log, state, asked))
    # A preview must not move the conversation to a new pool, so a temporary runtime answers it.
    settings, roots = resume_settings.worker_settings(state, backend.settings)
    context = services.ServiceContext(log, settings, new_id(), roots, together=True)
    async with services.runtime(context):
        return await backend.with_watchdog(rewinds.preview(log, state, asked, context.pool))


async def check(backend: Backend, state: State, asked: Rewind) -> None:
    """Raises Refused for a clash, or for a choice that is missing."""
    await rewinds.check(state, asked, partial(preview, backend, state))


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
