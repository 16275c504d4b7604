"""All of a tenant's conversations: finding, verifying, exporting, importing and deleting them."""

from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing
from datetime import date
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError

from handrail._sdk.threaded import Threaded
from handrail._settings import load
from handrail._stack import archiving
from handrail._stack.archiving import File
from handrail._stack.disk_space import using_reserve
from handrail._stack.people import whoami
from handrail._stack.staging import staged
from handrail._stack.station import AnyStation, open_station
from handrail_schemas.chain import Head, Verification
from handrail_schemas.errors import HandrailError, Invalid, explain
from handrail_schemas.payloads import Delete
from handrail_schemas.transient import CostQuery, CostReport, Hits, SearchQuery
from handrail_schemas.values import well_formed

Model = TypeVar("Model", bound=BaseModel)


class AsyncArchive:
    """Searches, verifies, exports, imports and deletes a tenant's conversations.

    Use it as a context manager. `url` and `api_key` mean the same as for a conversation.
    """

    def __init__(self, *, url: str | None = None, api_key: str | None = None) -> None:
        self._settings = load(url=url, api_key=api_key)
        self._exits = AsyncExitStack()
        self._station: AnyStation | None = None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            exits.enter_context(using_reserve(self._settings.home))
            self._station = await exits.enter_async_context(open_station(self._settings))
            await self._station.start_persister()
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._station = None
        await self._exits.aclose()

    async def search(self, words: str, limit: int = 20) -> Hits:
        query = _made(SearchQuery, words=well_formed(words), limit=limit)
        return await self._open().conversations.search(query)

    async def cost(self, id: str | None = None, since: date | None = None) -> CostReport:
        source = self._open().conversations
        return await source.cost(
            _made(CostQuery, conversation=id and await source.resolve(id), since=since)
        )

    async def heads(self) -> AsyncGenerator[Head]:
        """Yield each head as the persister signs it, without end."""
        async with aclosing(self._open().conversations.heads()) as heads:
            async for head in heads:
                yield head

    async def verify(
        self, what: File, heads: Iterable[Head] | File = (), keys: Sequence[str] = ()
    ) -> Verification:
        """Verify a conversation by id, or an export by path. `fault` is None if it is intact."""
        if archiving.is_file(what):
            return await archiving.verify_file(self._settings, what, heads, keys)
        return await archiving.verify(self._open(), str(what), heads, keys)

    async def export(self, id: str, file: File) -> None:
        station = self._open()
        id = await station.conversations.resolve(id)
        with staged(Path(file).expanduser(), "export") as output:
            await station.depot.export(id, output)

    async def import_(self, file: File) -> str:
        """Import an export, and return the new conversation's id."""
        with archiving.opened(file) as source:
            return await self._open().depot.import_(source)

    async def delete(self, id: str, reason: str = "") -> list[str]:
        """Delete a conversation permanently. Returns its id and the ids of its sub-agents."""
        station = self._open()
        record = _made(Delete, by=whoami(), reason=well_formed(reason))
        gone = await archiving.delete(station, await station.conversations.resolve(id), record)
        await archiving.prune(station)
        return list(gone)

    def _open(self) -> AnyStation:
        if self._station is None:
            raise HandrailError("The archive is not open. Use it in a `with` block.")
        return self._station


class Archive(Threaded[AsyncArchive]):
    """The blocking version of `AsyncArchive`."""

    def __init__(self, *, url: str | None = None, api_key: str | None = None) -> None:
        self._inner = AsyncArchive(url=url, api_key=api_key)

    def search(self, words: str, limit: int = 20) -> Hits:
        return self._wait(lambda: self._inner.search(words, limit))

    def cost(self, id: str | None = None, since: date | None = None) -> CostReport:
        return self._wait(lambda: self._inner.cost(id, since))

    def heads(self) -> Iterator[Head]:
        return self._each(self._inner.heads())

    def verify(
        self, what: File, heads: Iterable[Head] | File = (), keys: Sequence[str] = ()
    ) -> Verification:
        return self._wait(lambda: self._inner.verify(what, heads, keys))

    def export(self, id: str, file: File) -> None:
        self._wait(lambda: self._inner.export(id, file))

    def import_(self, file: File) -> str:
        return self._wait(lambda: self._inner.import_(file))

    def delete(self, id: str, reason: str = "") -> list[str]:
        return self._wait(lambda: self._inner.delete(id, reason))


def _made(kind: type[Model], **fields: Any) -> Model:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise Invalid(explain(error)) from None
