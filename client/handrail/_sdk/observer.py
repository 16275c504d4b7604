"""A subscriber to all conversations, which continues where it stopped."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from handrail._backends.backend import ConversationBackendWithSettings, open_backend
from handrail._launch.storage.small_files import read_whole
from handrail._settings import load
from handrail_bus.log.positions import LogPosition
from handrail_common.disk_space import data_folder
from handrail_common.files import replace_file
from handrail_common.locks import try_lock
from handrail_schemas import subjects
from handrail_schemas.errors import InvalidInputError, ResourceNotFoundError, StateConflictError
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import KINDS
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.formats.json_values import digest
from handrail_schemas.limits import SETTINGS_FILE_BYTES


class Observer:
    """Yields each event of a tenant, in order and without end, to `for` or `async for`.

    Its position is saved under `name` in the data folder, and moves past an event when the next is
    requested. So after a crash, only the event that was being handled comes again.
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
            raise InvalidInputError("An observer's name is 1 to 64 of A-Z a-z 0-9 _ -")
        self._kinds = [kinds] if isinstance(kinds, str) else list(kinds)
        for pattern in self._kinds:
            if not any(fnmatchcase(f"{actor}.{kind}", pattern) for actor, kind in KINDS):
                raise InvalidInputError(
                    f"No kind of event matches {pattern!r}. Write it like user.message."
                )
        self._name, self._conversation, self._void = name, conversation, void
        self._settings = load(url=url, api_key=api_key)

    async def __aiter__(self) -> AsyncGenerator[Event]:
        settings = self._settings
        # A position is valid in only one stream, so the file's name includes the bus and tenant.
        bus = settings.nats_url.get_secret_value() if settings.nats_url else ""
        address = settings.url or re.sub("[^/,]*@", "", bus)  # a password may change
        where = digest(f"{address} {settings.tenant}".encode())[-8:]
        position_file = settings.home / "observers" / f"{self._name}.{where}"
        with data_folder(settings.home):
            position_file.parent.mkdir(exist_ok=True)
        with open(f"{position_file}.lock", "w") as lock:
            if not try_lock(lock.fileno()):
                raise StateConflictError(f"The observer {self._name} is running already.")
            async with (
                open_backend(settings) as backend,
                aclosing(self._events_after(backend, position_file)) as events,
            ):
                async for event in events:
                    ours = self._conversation in (None, event.conversation_id)
                    if ours and (self._void or not event.void):
                        yield event
                        replace_file(
                            position_file, LogPosition.of(event).model_dump_json().encode()
                        )

    async def _events_after(
        self, backend: ConversationBackendWithSettings, position_file: Path
    ) -> AsyncGenerator[Event]:
        """Yield the events after the saved position, by time if the log was restored or cut."""
        text = (
            read_whole(position_file, SETTINGS_FILE_BYTES).decode()
            if position_file.exists()
            else ""
        )
        after, seen_until = 0, None
        if text.startswith("{"):
            position = LogPosition.model_validate_json(text)
            if await _is_on_the_log(backend, position):
                after = position.seq
            else:
                seen_until = position.stored_at
        elif text:
            after = int(text)  # the first release kept only the sequence
        async with aclosing(backend.conversations.observe(after, self._kinds)) as events:
            async for event in events:
                if seen_until is None or event.timestamp > seen_until:
                    seen_until = None
                    yield event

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


async def _is_on_the_log(backend: ConversationBackendWithSettings, position: LogPosition) -> bool:
    with suppress(ResourceNotFoundError):
        async with aclosing(
            backend.conversations.read(ConversationState(position.conversation))
        ) as events:
            async for event in events:
                if event.seq >= position.seq:
                    return LogPosition.of(event) == position
    return False
