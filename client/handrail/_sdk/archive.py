"""All of a tenant's conversations: finding, verifying, exporting, importing and deleting them."""

from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing
from datetime import date
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError

from handrail._backends.backend import ConversationBackendWithSettings, open_backend
from handrail._backends.identity import whoami
from handrail._launch.storage.large_files import atomic_file
from handrail._sdk.blocking_wrapper import BlockingWrapper
from handrail._settings import load
from handrail_common.disk_space import using_reserve
from handrail_core import verification
from handrail_core.verification import File
from handrail_schemas.errors import HandrailError, InvalidInputError, explain
from handrail_schemas.events.hash_chain import HashChainVerificationResult, SignedHashChainHead
from handrail_schemas.events.payloads import ConversationDeletedPayload
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.rpc.queries import (
    CostQuery,
    CostReport,
    EventSearchResults,
    EventTextSearchQuery,
)

Model = TypeVar("Model", bound=BaseModel)


class AsyncArchive:
    """Searches, verifies, exports, imports and deletes a tenant's conversations.

    Use it as a context manager. `url` and `api_key` mean the same as for a conversation.
    """

    def __init__(self, *, url: str | None = None, api_key: str | None = None) -> None:
        self._settings = load(url=url, api_key=api_key)
        self._exits = AsyncExitStack()
        self._backend: ConversationBackendWithSettings | None = None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            exits.enter_context(using_reserve(self._settings.home))
            self._backend = await exits.enter_async_context(open_backend(self._settings))
            await self._backend.start_persister()
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._backend = None
        await self._exits.aclose()

    async def search(self, words: str, limit: int = 20) -> EventSearchResults:
        query = _validated(EventTextSearchQuery, words=well_formed(words), limit=limit)
        return await self._open().conversations.search(query)

    async def cost(self, id: str | None = None, since: date | None = None) -> CostReport:
        source = self._open().conversations
        return await source.cost(
            _validated(CostQuery, conversation=id and await source.resolve(id), since=since)
        )

    async def heads(self) -> AsyncGenerator[SignedHashChainHead]:
        """Yield each head as the persister signs it, without end."""
        async with aclosing(self._open().conversations.heads()) as heads:
            async for head in heads:
                yield head

    async def verify(
        self, what: File, heads: Iterable[SignedHashChainHead] | File = (), keys: Sequence[str] = ()
    ) -> HashChainVerificationResult:
        """Verify a conversation by id, or an export by path. `fault` is None if it is intact."""
        if verification.is_file(what):
            return await verification.verify_file(self._settings.home, what, heads, keys)
        conversations = self._open().conversations
        return await verification.verify_conversation(conversations, str(what), heads, keys)

    async def export(self, id: str, file: File) -> None:
        backend = self._open()
        id = await backend.conversations.resolve(id)
        with atomic_file(Path(file).expanduser(), "export") as output:
            await backend.exporter.export(id, output)

    async def import_(self, file: File) -> str:
        """Import an export, and return the new conversation's id."""
        with verification.open_file(file) as source:
            return await self._open().exporter.import_(source)

    async def delete(self, id: str, reason: str = "") -> list[str]:
        """Delete a conversation permanently. Returns its id and the ids of its sub-agents."""
        backend = self._open()
        deletion = _validated(ConversationDeletedPayload, by=whoami(), reason=well_formed(reason))
        deleted = await backend.delete(await backend.conversations.resolve(id), deletion)
        await backend.prune()
        return list(deleted)

    def _open(self) -> ConversationBackendWithSettings:
        if self._backend is None:
            raise HandrailError("The archive is not open. Use it in a `with` block.")
        return self._backend


class Archive(BlockingWrapper[AsyncArchive]):
    """The blocking version of `AsyncArchive`."""

    def __init__(self, *, url: str | None = None, api_key: str | None = None) -> None:
        self._inner = AsyncArchive(url=url, api_key=api_key)

    def search(self, words: str, limit: int = 20) -> EventSearchResults:
        return self._wait(lambda: self._inner.search(words, limit))

    def cost(self, id: str | None = None, since: date | None = None) -> CostReport:
        return self._wait(lambda: self._inner.cost(id, since))

    def heads(self) -> Iterator[SignedHashChainHead]:
        return self._each(self._inner.heads())

    def verify(
        self, what: File, heads: Iterable[SignedHashChainHead] | File = (), keys: Sequence[str] = ()
    ) -> HashChainVerificationResult:
        return self._wait(lambda: self._inner.verify(what, heads, keys))

    def export(self, id: str, file: File) -> None:
        self._wait(lambda: self._inner.export(id, file))

    def import_(self, file: File) -> str:
        return self._wait(lambda: self._inner.import_(file))

    def delete(self, id: str, reason: str = "") -> list[str]:
        return self._wait(lambda: self._inner.delete(id, reason))


def _validated(kind: type[Model], **fields: Any) -> Model:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise InvalidInputError(explain(error)) from None
