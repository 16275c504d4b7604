"""Runs an OpenAI request as one turn of a conversation.

A client sends the whole chat each time, and names no conversation. So each answer is remembered
under a digest of the chat up to it. A request that goes on from the latest answer continues that
conversation. One that goes on from an earlier answer, as after an edit, forks it there.
"""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Self

from handrail_bus.nats.records import EXPIRING_BUCKET, KeyValueRecordStore
from handrail_core.creation import create_from_setup
from handrail_gateway.auth.callers import AuthenticatedCaller
from handrail_gateway.openai.bodies import (
    BaseIncomingOpenAIRequest,
    NormalizedIncomingOpenAIMessage,
)
from handrail_gateway.openai.errors import (
    OpenAICompatRouteUnknownModelError,
    OpenAIEndpointAgentStoppedError,
)
from handrail_gateway.openai.retries import RetriedRequestConversationTracker
from handrail_schemas.errors import InvalidInputError, ResourceNotFoundError, StateConflictError
from handrail_schemas.events import payloads as p
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.formats.images import media_type
from handrail_schemas.formats.json_values import canonical, digest
from handrail_schemas.limits import IMAGES
from handrail_schemas.tools.headlines import headline

AGENT = "handrail"
"""The model name that clients use. `handrail/MODEL` also chooses the agent's own model."""
_POINT = re.compile(r"([A-Za-z0-9_-]{1,64})_([0-9]{1,18})")


@dataclass
class OpenAIConversationTurn:
    """One request's turn in a conversation, from the user's message to the agent's result."""

    caller: AuthenticatedCaller
    request: BaseIncomingOpenAIRequest
    attempts: RetriedRequestConversationTracker
    history: list[NormalizedIncomingOpenAIMessage]
    whole: bool
    """Whether `history` is the whole chat, and not only what follows a named response."""
    state: ConversationState = field(init=False)
    seq: int = 0
    """The `seq` of the message that began the turn."""
    before: Cost = field(default_factory=Cost)

    @classmethod
    async def begin(
        cls,
        caller: AuthenticatedCaller,
        request: BaseIncomingOpenAIRequest,
        attempts: RetriedRequestConversationTracker,
        after: str | None = None,
    ) -> Self:
        self = cls(caller, request, attempts, request.history(), whole=not after)
        conversations = caller.tenant.conversations
        history, model = self.history, model_in(request.model)
        caller.check_endpoint({"model": model})
        caller.check_endpoint(dict(request.handrail))
        if (
            not history
            or history[-1].role != "user"
            or not (history[-1].text or history[-1].images)
        ):
            raise InvalidInputError("The last message must be the user's, and say something.")
        if earlier := await attempts.earlier_attempt():
            with suppress(ResourceNotFoundError):  # it has been deleted
                if await self._rejoin(*earlier):
                    return self
        known = max(
            (n for n, chat_message in enumerate(history, 1) if chat_message.role == "assistant"),
            default=0,
        )
        id = None
        if after:
            id, known = await self._continue_from(after, history), 0
        elif known and (point := (await self._chats.get(self._name(history[:known]))).data):
            with suppress(ResourceNotFoundError):  # it has been deleted
                id = await self._continue_from(point.decode(), history[known:])
        if id is None:
            ours = {"unattended": True} | ({"model": model} if model else {})
            setup = request.handrail.model_copy(
                update=ours | request.handrail.model_dump(exclude_unset=True)
            )
            id = await create_from_setup(conversations, setup, caller.tenant.make_settings, {})
            known = 0
        self.state = await conversations.load(id)
        self.before = self.state.cost
        if model and model != settings_of(self.state).model:
            await conversations.post(id, p.SettingsChange(model=model))
        await attempts.remember(id)
        message = await self._message(history[known:])
        self.seq = await conversations.append(id, message, attempts.request_id)
        return self

    async def _rejoin(self, id: str, message_key: str) -> bool:
        """Rejoins the turn that an earlier attempt began. Returns False if it began none."""
        conversations, self.state = self.caller.tenant.conversations, ConversationState(id)
        async with aclosing(conversations.read(self.state)) as events:
            async for event in events:
                if (event.actor, event.kind, event.void) != ("user", "message", None):
                    continue
                if self.seq:
                    raise StateConflictError(
                        f"This request began in conversation {id}, which has continued since."
                    )
                if event.idempotency_key == message_key:
                    self.seq, self.before = event.seq, self.state.cost
        settings_of(self.state)
        if self.seq and self.state.phase == "interrupted":  # The earlier attempt disconnected.
            await conversations.submit(id, p.ResumePayload())
            self.state = await conversations.load(id)
        return bool(self.seq)

    @property
    def point(self) -> str:
        """The id by which a later request continues from the end of this turn."""
        return f"{self.state.id}_{self.seq}"

    @property
    def usage(self) -> Cost:
        return self.state.cost.growth_since(self.before)

    @property
    def result(self) -> str:
        return self.state.result or ""

    async def progress(self) -> AsyncGenerator[str]:
        """Yields the agent's text and calls. Raises if the agent does not finish."""
        state = self.state
        async with aclosing(self.caller.tenant.conversations.watch(state)) as items:
            while state.seq < self.seq or not state.is_over:
                item = await anext(items)
                if isinstance(item, Event) and item.kind == "action" and not item.void:
                    for line in _lines(content(item)):
                        yield f"{line}\n"
        if state.status != "finished":
            why = state.failure.message if state.failure else "Somebody stopped the conversation."
            raise OpenAIEndpointAgentStoppedError(f"{why} (Conversation {state.id}.)")
        if self.whole:
            answered = [
                *self.history,
                NormalizedIncomingOpenAIMessage("assistant", self.result.strip()),
            ]
            await self._chats.put(self._name(answered), self.point.encode())

    async def abandon(self) -> None:
        """Interrupts the turn if it is still running, since a client cancels by disconnecting."""
        if self.state.seq < self.seq or not self.state.is_over:
            with suppress(ResourceNotFoundError):  # It has been deleted meanwhile.
                await self.caller.tenant.conversations.post(self.state.id, p.InterruptPayload())
        else:
            await self.attempts.mark_answered()

    @property
    def _chats(self) -> KeyValueRecordStore:
        return KeyValueRecordStore(
            self.caller.tenant.conversations.log.connection, EXPIRING_BUCKET, "chat"
        )

    def _name(self, history: Sequence[NormalizedIncomingOpenAIMessage]) -> str:
        """Digests the chat, without the system messages that many clients rewrite each time."""
        chat = [[s.role, s.text, *map(digest, s.images)] for s in history if s.role != "system"]
        where = self.request.handrail.model_dump(include={"workspace", "repo", "branch"})
        return digest(canonical([self.caller.key_id, self.request.user, where, chat]))[-64:]

    async def _continue_from(
        self, point: str, new: Sequence[NormalizedIncomingOpenAIMessage]
    ) -> str:
        """Returns the conversation in which to continue from `point`.

        That is a fork if the chat has moved on, except by failed attempts at this same message.
        """
        conversations = self.caller.tenant.conversations
        if not (match := _POINT.fullmatch(point)):
            raise ResourceNotFoundError("There is no such response.")
        state, began, last = ConversationState(match[1]), int(match[2]), None
        again, attempted = await self._message(new), False
        async with aclosing(conversations.read(state)) as events:
            async for event in events:
                if last and (event.actor, event.kind, event.void) == ("user", "message", None):
                    attempted = True
                    if content(event) != again:
                        return await conversations.fork(state.id, last, {})
                if last and attempted and state.status == "finished":
                    return await conversations.fork(state.id, last, {})
                if not (event.void or attempted) and event.seq >= began and state.is_over:
                    last = event.event_id
        if last and attempted and state.phase in ("running", "paused"):
            return await conversations.fork(state.id, last, {})
        settings_of(state)
        return state.id

    async def _message(
        self, new: Sequence[NormalizedIncomingOpenAIMessage]
    ) -> p.UserMessagePayload:
        *earlier, last = new
        labels = {"system": "Instructions", "user": "Earlier, I said", "assistant": "You answered"}
        parts = [f"{labels[message.role]}:\n{message.text}" for message in earlier if message.text]
        put = self.caller.tenant.conversations.blobs.put
        shown = [data for message in new for data in message.images][-IMAGES:]
        images = [{"blob": await put(data), "media_type": media_type(data)} for data in shown]
        latest = last.text or "See the images."
        text = "\n\n".join([*parts, f"Now:\n{latest}" if parts else latest])
        return p.UserMessagePayload.model_validate({"text": text, "images": images})


def model_in(name: str) -> str | None:
    agent, _, model = name.partition("/")
    if agent != AGENT or len(model) > 512:
        raise OpenAICompatRouteUnknownModelError(
            f"There is no model {name[:80]}. Use {AGENT}, or {AGENT}/MODEL."
        )
    return model or None


def _lines(payload: object) -> list[str]:
    if not isinstance(payload, p.AgentToolCallsPayload):
        return []
    calls = [headline(call) for call in payload.calls if call.tool != "finish"]
    return list(filter(None, [payload.text.strip(), *calls]))
