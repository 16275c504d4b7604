"""A conversation, driven from a program."""

import os
from collections.abc import AsyncGenerator, Awaitable
from contextlib import AsyncExitStack, aclosing
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from handrail._sdk.remote import Gateway
from handrail._settings import load
from handrail._stack import keys
from handrail._stack.station import Station, open_station, prepare
from handrail_bus.conversations import Conversations
from handrail_schemas import payloads
from handrail_schemas.errors import HandrailError, Invalid, explain
from handrail_schemas.events import Event
from handrail_schemas.payloads import Confirm, DriverName, Payload, SandboxName
from handrail_schemas.state import State
from handrail_schemas.summary import Summary, summarize
from handrail_schemas.values import well_formed

T = TypeVar("T")


@dataclass(frozen=True)
class Agent:
    """The model to work with. Whatever is None comes from Handrail's settings."""

    model: str | None = None
    _: KW_ONLY
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    driver: DriverName | None = None
    max_steps: int | None = None


class AsyncConversation:
    """One conversation. Use it as a context manager.

    Without `url` the services run in this process, or on HANDRAIL_NATS_URL if that is set. With
    `url` they are behind that gateway, `api_key` is its key, and `workspace` is a folder on its
    runtime's host. With `id`, an existing conversation is opened and keeps its settings.
    """

    def __init__(
        self,
        agent: Agent | None = None,
        workspace: str | os.PathLike[str] = ".",
        *,
        sandbox: SandboxName | None = None,
        confirm: Confirm | None = None,
        unattended: bool = False,
        id: str | None = None,
        url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        agent = agent or Agent()
        self._flags: dict[str, Any] = {
            "model": agent.model,
            "base_url": agent.base_url,
            "model_api_key": agent.api_key,
            "model_driver": agent.driver,
            "max_steps": agent.max_steps,
            "sandbox": sandbox,
            "confirm": confirm,
        }
        self._workspace, self._unattended = workspace, unattended
        self._id, self._url, self._api_key = id, url, api_key
        self._exits = AsyncExitStack()
        self._station: Station | None = None
        self._source: Conversations | Gateway | None = None
        self._streamed = State("")
        self._prompted = False

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            self._id = await (self._connect(exits) if self._url else self._embed(exits))
            self._streamed = State(self._id)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._source = None
        await self._exits.aclose()

    @property
    def id(self) -> str:
        if self._id is None:
            raise HandrailError("The conversation has no id until its `with` block is entered.")
        return self._id

    async def send_message(self, text: str, *, idempotency_key: str | None = None) -> Event:
        """Say something to the agent, which starts on it at once unless it is paused."""
        return await self._submit(payloads.UserMessage, idempotency_key, text=well_formed(text))

    async def approve(self, action_id: str) -> Event:
        return await self._submit(payloads.Approval, action_id=action_id, approved=True)

    async def reject(self, action_id: str, reason: str = "") -> Event:
        return await self._submit(
            payloads.Approval, action_id=action_id, approved=False, reason=reason
        )

    async def pause(self) -> Event:
        """Let a running action end, and start nothing more until `run`."""
        return await self._submit(payloads.Pause)

    async def interrupt(self) -> Event:
        """Stop a running action now."""
        return await self._submit(payloads.Interrupt)

    async def run(self) -> Summary:
        """Go on until the agent finishes, is paused or needs an approval. Resumes if need be.

        Raises HandrailError if the conversation stops on an error. Call it again to retry.
        """
        async for _ in self.stream():
            pass
        summary = summarize(self._streamed)
        if summary.error:
            raise HandrailError(summary.error)
        return summary

    async def stream(self) -> AsyncGenerator[Event]:
        """Like `run`, but yields each event not yet streamed, errors among them."""
        source, state = self._open(), self._streamed
        now = await self._load()
        # An error that follows a message is news, and not something to resume from.
        resume = now.phase == "paused" or (now.status in ("paused", "error") and not self._prompted)
        self._prompted = False
        if self._station and now.status != "finished":
            if resume or (now.phase == "running" and not await self._station.is_served(now)):
                await self._station.resume(self.id, self._flags)
                now = await self._load()
        elif resume:
            await source.submit(self.id, payloads.Resume())
            now = await self._load()
        async with aclosing(source.watch(state)) as items:
            while state.seq < now.seq or not state.at_rest:
                if isinstance(item := await self._guarded(anext(items)), Event):
                    yield item

    async def summary(self) -> Summary:
        return summarize(await self._load())

    async def events(self) -> list[Event]:
        """The whole log so far, void events included."""
        return [event async for event in self._open().read(State(self.id))]

    async def _embed(self, exits: AsyncExitStack) -> str:
        settings = load(**self._flags)
        created = None if self._id else prepare(settings, self._workspace, self._unattended)
        self._station = await exits.enter_async_context(open_station(settings))
        self._source = self._station.conversations
        if created:
            return await self._station.create(created)
        return await self._source.resolve(self.id)

    async def _connect(self, exits: AsyncExitStack) -> str:
        given = {name: value for name, value in self._flags.items() if value is not None}
        if "model_api_key" in given:
            raise Invalid("A model key is never sent to a gateway. Set it on the agent service.")
        key = self._api_key or keys.known_api_key(load(), self._url or "")
        self._source = Gateway(self._url or "", key)
        exits.push_async_callback(self._source.close)
        if self._id:
            return (await self.summary()).id
        given = {name.removeprefix("model_"): value for name, value in given.items()}
        where = {"workspace": os.path.abspath(self._workspace), "unattended": self._unattended}
        return await self._source.create(given | where)

    def _open(self) -> Conversations | Gateway:
        if self._source is None:
            raise HandrailError("The conversation is not open. Use it in a `with` block.")
        return self._source

    async def _load(self) -> State:
        state = State(self.id)
        async for _ in self._open().read(state):
            pass
        return state

    async def _submit(self, kind: type[Payload], key: str | None = None, **fields: Any) -> Event:
        try:
            event = await self._open().submit(self.id, kind(**fields), key)
        except ValidationError as error:
            raise Invalid(explain(error)) from None
        self._prompted = kind not in (payloads.Pause, payloads.Interrupt)
        return event

    async def _guarded(self, work: Awaitable[T]) -> T:
        return await (self._station.guarded(work) if self._station else work)
