"""A subscriber to all conversations, which takes up where it left off."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from fnmatch import fnmatchcase

from handrail._settings import load
from handrail._stack.bus import data_folder
from handrail._stack.keys import write_private
from handrail._stack.locks import try_lock
from handrail._stack.station import open_station
from handrail_schemas import subjects
from handrail_schemas.errors import Invalid, Refused
from handrail_schemas.events import Event
from handrail_schemas.payloads import KINDS
from handrail_schemas.values import digest


class Observer:
    """Gives each event of a tenant, in order and for ever, to `for` or `async for`.

    Its place is kept under `name` in the data folder, and moves past an event when the next is
    asked for. So after a crash, only the event that was being handled comes again.
    """

    def __init__(
        self,
        name: str,
        kinds: Sequence[str] = (),
        *,
        conversation: str | None = None,
        void: bool = False,
        url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        """`kinds` are like `security.verdict` or `user.*`. With `void`, void events come too."""
        if not subjects.is_name(name):
            raise Invalid("An observer's name is 1 to 64 of A-Z a-z 0-9 _ -")
        self._kinds = [kinds] if isinstance(kinds, str) else list(kinds)
        for pattern in self._kinds:
            if not any(fnmatchcase(f"{actor}.{kind}", pattern) for actor, kind in KINDS):
                raise Invalid(f"No kind of event is like {pattern!r}. Write it like user.message.")
        self._name, self._conversation, self._void = name, conversation, void
        self._settings = load(url=url, api_key=api_key)

    async def __aiter__(self) -> AsyncGenerator[Event]:
        settings = self._settings
        # A place means something in only one stream.
        bus = settings.nats_url.get_secret_value() if settings.nats_url else ""
        address = settings.url or re.sub("[^/,]*@", "", bus)  # a password may change
        where = digest(f"{address} {settings.tenant}".encode())[-8:]
        place = settings.home / "observers" / f"{self._name}.{where}"
        with data_folder(settings.home):
            place.parent.mkdir(exist_ok=True)
        with open(f"{place}.lock", "w") as lock:
            if not try_lock(lock.fileno()):
                raise Refused(f"The observer {self._name} is running already.")
            after = int(place.read_text() or 0) if place.exists() else 0
            async with (
                open_station(settings) as station,
                aclosing(station.conversations.observe(after, self._kinds)) as events,
            ):
                async for event in events:
                    ours = self._conversation in (None, event.conversation_id)
                    if ours and (self._void or not event.void):
                        yield event
                        write_private(place, str(event.seq))

    def __iter__(self) -> Iterator[Event]:
        async def step() -> Event:
            return await anext(events)

        async def close() -> None:
            await events.aclose()

        events = self.__aiter__()
        with asyncio.Runner() as runner:
            try:
                while True:
                    yield runner.run(step())
            finally:
                runner.run(close())
