"""A handle with which a client posts to one conversation and waits for the results."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager

from handrail_core.api import ConversationStoreProtocol
from handrail_schemas.errors import HandrailError, StateConflictError
from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.events.frames import LiveProgressFrame
from handrail_schemas.fold.state import ConversationState, ToolCallState
from handrail_schemas.formats.json_values import new_id

EventOrFrame = Event | LiveProgressFrame
ApprovalCallback = Callable[[ToolCallState], Awaitable[p.ApprovalDecisionPayload | None]]
"""Decides on an action that waits for approval. Returning None leaves the action waiting."""


@asynccontextmanager
async def open_handle(
    source: ConversationStoreProtocol,
    state: ConversationState,
    on_item: Callable[[EventOrFrame], None] = lambda _: None,
) -> AsyncIterator["ConversationHandle"]:
    async with aclosing(source.watch(state)) as items:
        yield ConversationHandle(source, state, items, on_item)


class ConversationHandle:
    """Posts a user's events to one conversation, and keeps `state` current while it waits."""

    def __init__(
        self,
        source: ConversationStoreProtocol,
        state: ConversationState,
        items: AsyncIterator[EventOrFrame],
        on_item: Callable[[EventOrFrame], None],
    ) -> None:
        self.state, self._source, self._items, self._on_item = state, source, items, on_item

    async def submit(self, payload: p.EventPayload) -> Event:
        """Post an event and read it back. Raise StateConflictError if it is void."""
        await self._source.post(self.state.id, payload, key := new_id())
        while not (isinstance(item := await self._next(), Event) and item.idempotency_key == key):
            pass
        if item.void:
            raise StateConflictError(f"The {item.kind} did not count: {item.void}.")
        return item

    async def wait_until_idle(self, answer: ApprovalCallback | None = None) -> None:
        """Follow the conversation until it is idle, passing requests for approval to `answer`."""
        state, answered = self.state, set()
        while not state.is_idle or (answer and state.question):
            if answer and (question := state.question) and question.id not in answered:
                if (approval := await answer(question)) is None:
                    return
                await self._source.post(state.id, approval)
                answered.add(question.id)
            await self._next()

    async def act(
        self, action: p.UserToolCallPayload, answer: ApprovalCallback | None = None
    ) -> p.ObservationPayload | None:
        """Run an action during a takeover. Return its result, or None if it waits for approval."""
        await self.submit(action)
        [mine] = self.state.actions
        await self.wait_until_idle(answer)
        if self.state.failure and not mine.result:
            raise HandrailError(self.state.failure.message)
        return mine.result

    async def rewind(
        self,
        rewind: p.RewindRequestPayload,
        ensure_runtime: Callable[[], Awaitable[None]] | None = None,
    ) -> Event:
        """Rewind, and return the `rewound` event. `ensure_runtime` starts a runtime if needed.

        If a crash has left the same request unfinished, it is completed and not posted again.
        """
        pending = self.state.rewinding.rewind if self.state.rewinding else None
        if pending is None:
            await self.submit(rewind)
        elif not _repeats(rewind, pending):
            raise StateConflictError(
                f"A rewind to {pending.to} is not finished, and its choices cannot be changed. "
                "Ask for it again with no other choices. It can be undone afterwards."
            )
        if ensure_runtime:
            await ensure_runtime()
        while self.state.rewinding:
            item = await self._next()
        assert isinstance(item, Event)
        if isinstance(failure := content(item), p.ServiceFailurePayload):
            raise HandrailError(failure.message)
        return item

    async def _next(self) -> EventOrFrame:
        self._on_item(item := await anext(self._items))
        return item


def _repeats(rewind: p.RewindRequestPayload, pending: p.RewindRequestPayload) -> bool:
    """Whether two requests match. The repeat may omit a choice that first came from a prompt."""
    return (
        (rewind.to, rewind.files) == (pending.to, pending.files)
        and rewind.unattributed in (None, pending.unattributed)
        and (not rewind.keep or set(rewind.keep) == set(pending.keep))
    )
