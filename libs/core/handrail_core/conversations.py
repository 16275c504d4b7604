"""The operations on conversations that the gateway, the CLI and the SDK all use."""

import asyncio
import sys
from base64 import b64decode
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress
from fnmatch import fnmatchcase
from typing import Any

from cachetools import LRUCache
from pydantic import ValidationError

from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.connection import Message
from handrail_bus.nats.queries import ask
from handrail_common.tasks import background, run_in_thread
from handrail_core import user_events
from handrail_core.history import inherited_history
from handrail_core.history.checkpoint_requests import save_late_changes
from handrail_core.retention import deletions
from handrail_core.retention.deleted_blobs import DeletedConversationBlobDenylist
from handrail_core.state_cache import ConversationStateCache
from handrail_schemas import __version__, subjects
from handrail_schemas.errors import (
    InvalidInputError,
    ResourceNotFoundError,
    StateConflictError,
    UserToolCallWhileActionOpenError,
)
from handrail_schemas.events import hash_chain
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.frames import LiveProgressFrame
from handrail_schemas.events.hash_chain import (
    HashChainHeadsPage,
    HashChainHeadsQuery,
    HashChainVerificationResult,
    SignedHashChainHead,
)
from handrail_schemas.events.payloads import (
    RULES,
    ConversationCreatedPayload,
    ConversationDeletedPayload,
    EventPayload,
    SecretUpdatePayload,
)
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.rules.control import ACTION_STILL_OPEN
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import parent_of, settings_of
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.policy.secrets import checked_value
from handrail_schemas.rpc.queries import (
    ConversationListQuery,
    ConversationListResponse,
    CostQuery,
    CostReport,
    EventSearchResults,
    EventTextSearchQuery,
    RuntimeSharesClientFolderAnswer,
    RuntimeSharesClientFolderQuery,
    SecretEncryptionPublicKey,
)

BUFFERED = 256
BUFFERED_HEADS = 10_000
OBSERVED_STATES = 4096


class ConversationStore:
    """Creates, reads, posts to, forks, verifies and deletes one tenant's conversations."""

    def __init__(self, log: EventLog, secrets_key: Callable[[], bytes] | None = None) -> None:
        """Without the runtimes' private `secrets_key`, a runtime is asked for the public key."""
        self._secrets_key = secrets_key
        self.log = log
        self.blobs = log.blobs
        self.deleted_blobs = DeletedConversationBlobDenylist(log)
        self._recent = ConversationStateCache()

    async def create(self, settings: ConversationCreatedPayload, id: str | None = None) -> str:
        conversation = id or new_id()
        pinned = settings.model_copy(update={"rules": RULES, "version": __version__})
        await user_events.append(self.log, conversation, "created", pinned.model_dump(), "created")
        return conversation

    async def fork(self, conversation: str, at: str | None, changes: dict[str, Any]) -> str:
        """Create an idle conversation with the history and files of the point `at`."""
        if at is None:
            await save_late_changes(self.log.connection, await self.load(conversation))
        point = await inherited_history.find_point(self, conversation, at)
        fork = await self.create(await inherited_history.fork_of(self.blobs, point, changes))
        # Pruning spares the blobs of a fork that reached the log before the deletion did.
        try:
            await self.refuse_deleted(conversation)
        except ResourceNotFoundError:
            await self.post(
                fork,
                ConversationDeletedPayload(by="fork", reason="its parent was deleted meanwhile"),
            )
            raise
        return fork

    async def delete(
        self, conversation: str, deletion: ConversationDeletedPayload
    ) -> Sequence[str]:
        """Delete a conversation and its sub-agents, and return their ids.

        Their events and blobs stay on the bus until they are pruned.
        """
        from handrail_core.retention.pruner import is_running, post_deletion

        state = await self.load(conversation)
        if parent := parent_of(settings := settings_of(state)):
            root = settings.lineage.ancestors[0] if settings.lineage else parent
            raise StateConflictError(f"A sub-agent goes with its parent. Delete {root}.")
        if await is_running(self.log, state):
            raise StateConflictError(f"Conversation {conversation} is at work. Interrupt it first.")
        family = await self.with_descendants(state)
        for id in reversed(family):  # The root is last, so an interrupted deletion can be repeated.
            await post_deletion(self.log, id, deletion)
        return family

    async def with_descendants(
        self, state: ConversationState, above: Sequence[str] = ()
    ) -> Sequence[str]:
        """Return the ids of the conversation and of all its sub-agents, parents first."""
        found = [state.id]
        for child in state.children:
            with suppress(ResourceNotFoundError):
                below = await self.load(child)
                if parent_of(settings_of(below)) == state.id and child not in (*above, state.id):
                    found += await self.with_descendants(below, (*above, state.id))
        return found

    async def post(self, conversation: str, payload: EventPayload, key: str | None = None) -> None:
        exists = await self.log.last_seq(conversation)
        if not exists or await deletions.is_deleted(self.log, conversation):
            # `load` raises an error that says whether the conversation is unknown or deleted.
            await self.load(conversation)
        await self.append(conversation, payload, key)

    async def append(self, conversation: str, payload: EventPayload, key: str | None = None) -> int:
        """Append a user's event unchecked, and return its sequence."""
        return await user_events.post(self.log, conversation, payload, key)

    async def submit(
        self, conversation: str, payload: EventPayload, key: str | None = None
    ) -> Event:
        """Post an event and read it back. Raise StateConflictError if void and not a duplicate."""
        async with self._recent.borrow(conversation) as state:
            async for _ in deletions.read_visible(self.log, state):
                pass
            if state.deleted or state.settings is None:
                self._recent.forget(conversation)
            settings_of(state)
            if (seq := await self.append(conversation, payload, key)) <= state.seq:
                self._recent.forget(conversation)  # The bus was restored from a backup.
                state = ConversationState(conversation)
            async with aclosing(self.log.follow(conversation, state.seq)) as events:
                while (event := fold(state, await anext(events))).seq < seq:
                    pass
        if event.void not in (None, "duplicate"):
            error = (
                UserToolCallWhileActionOpenError
                if event.void == ACTION_STILL_OPEN
                else StateConflictError
            )
            raise error(f"The {event.kind} did not count: {event.void}.")
        return event

    async def sealing_key(self) -> bytes:
        from handrail_core import sealing

        if self._secrets_key:
            return sealing.public_key_of(self._secrets_key())
        subject = subjects.query(self.log.tenant, "key")
        key = await ask(
            self.log.connection, "runtime", subject, None, SecretEncryptionPublicKey, seconds=5
        )
        return b64decode(key.public)

    async def set_secret(self, conversation: str, name: str, value: str) -> Event:
        from handrail_core import sealing

        value, where = checked_value(name, value), (self.log.tenant, conversation, name)
        blob = await self.blobs.put(sealing.seal(await self.sealing_key(), value, *where))
        return await self.submit(conversation, SecretUpdatePayload(name=name, sealed=blob))

    async def read(self, state: ConversationState) -> AsyncGenerator[Event]:
        """Bring `state` up to the newest event, yielding each as it is folded.

        Raise ResourceNotFoundError at the end if the conversation does not exist or is deleted. A
        reader for which that is no error uses `deletions.read_visible`.
        """
        async with aclosing(deletions.read_visible(self.log, state)) as events:
            async for event in events:
                yield event
        if not state.too_new:  # A newer release's events can still be listed.
            settings_of(state)

    async def refuse_deleted(self, conversation: str) -> None:
        """Refuse a deleted conversation, without reading the log of most others."""
        if await self.log.last_seq(conversation, deletions.KIND):
            await self.load(conversation)  # Only the fold can say whether the deletion counted.

    async def load(self, conversation: str) -> ConversationState:
        state = ConversationState(conversation)
        async for _ in self.read(state):
            pass
        settings_of(state)
        return state

    async def watch(self, state: ConversationState) -> AsyncGenerator[Event | LiveProgressFrame]:
        """Like `read`, but endless and with live frames. A slow reader misses only frames."""
        queue: asyncio.Queue[Event | LiveProgressFrame | Exception] = asyncio.Queue(BUFFERED)

        def on_frame(message: Message) -> None:
            with suppress(ValidationError, asyncio.QueueFull):
                queue.put_nowait(LiveProgressFrame.model_validate_json(message.data))

        async def pump() -> None:
            try:
                async with aclosing(self.log.follow(state.id, state.seq)) as events:
                    async for event in events:
                        await queue.put(event)
            except Exception as error:
                await queue.put(error)

        is_deleted = not state.seq and await deletions.is_deleted(self.log, state.id)
        live = subjects.live(self.log.tenant, state.id)
        async with self.log.connection.subscribe(live, on_frame), background(pump()):
            while True:
                if isinstance(item := await queue.get(), Exception):
                    raise item
                is_deleted = is_deleted or state.deleted is not None
                if isinstance(item, Event):
                    item = fold(state, item)
                    if not is_deleted or deletions.is_record_of_deletion(item):
                        yield item
                elif not is_deleted:
                    yield item

    async def observe(self, after: int, kinds: Sequence[str] = ()) -> AsyncGenerator[Event]:
        """Yield the folded events of all conversations after the sequence `after`, for ever.

        `kinds` are patterns such as `security.*`. An observer only reads, so it delays nobody.
        For a deleted conversation, this yields only the record of the deletion.
        """
        states = LRUCache[str, ConversationState](OBSERVED_STATES)
        async with (
            deletions.watching_deletions(self.log, after) as watch,
            aclosing(self.log.follow(None, after)) as events,
        ):
            async for event in events:
                if not subjects.is_name(id := event.conversation_id):
                    continue
                states[id] = state = states.get(id) or await self._before(event)
                name, event = f"{event.actor}.{event.kind}", fold(state, event)
                is_deleted = state.deleted or await watch.is_deleted(id)
                if is_deleted and not deletions.is_record_of_deletion(event):
                    continue
                if not kinds or any(fnmatchcase(name, pattern) for pattern in kinds):
                    yield event

    async def _before(self, event: Event) -> ConversationState:
        state = ConversationState(event.conversation_id)
        async with aclosing(self.log.read(state.id)) as events:
            async for earlier in events:
                if earlier.seq >= event.seq:
                    break
                fold(state, earlier)
        return state

    async def last_seq(self, conversation: str) -> int:
        return await self.log.last_seq(conversation)

    async def resolve(self, prefix: str) -> str:
        """Return the id of the only conversation whose id is `prefix` or starts with it."""
        if not subjects.is_name(prefix):
            raise ResourceNotFoundError(
                f"{prefix[:80]!r} is not a conversation id. See `handrail list`."
            )
        if await self.log.last_seq(prefix):
            return prefix
        ids = await self.log.conversations()
        matches = sorted(each for each in ids if each.lower().startswith(prefix.lower()))
        if not matches:
            raise ResourceNotFoundError(f"There is no conversation {prefix}. See `handrail list`.")
        if len(matches) > 1:
            raise InvalidInputError(
                f"{prefix} could be {' or '.join(matches[:3])}. Type more of the id."
            )
        return matches[0]

    async def heads(self) -> AsyncGenerator[SignedHashChainHead]:
        """Yield chain heads as they are signed. If one is missed, the next one vouches for it."""
        queue: asyncio.Queue[SignedHashChainHead] = asyncio.Queue(BUFFERED_HEADS)

        def receive(message: Message) -> None:
            with suppress(ValidationError, asyncio.QueueFull):
                queue.put_nowait(SignedHashChainHead.model_validate_json(message.data))

        async with self.log.connection.subscribe(subjects.heads(self.log.tenant), receive):
            while True:
                yield await queue.get()

    async def fetch_signed_heads(self, conversation: str) -> HashChainHeadsPage:
        """Fetch a conversation's signed heads, and the digests of the persister's stored events."""
        subject, pages = subjects.query(self.log.tenant, "heads"), list[HashChainHeadsPage]()
        while not pages or pages[-1].more:
            after = pages[-1].heads[-1].seq if pages else 0
            query = HashChainHeadsQuery(conversation=conversation, after=after)
            pages.append(
                await ask(self.log.connection, "persister", subject, query, HashChainHeadsPage)
            )
        heads = [head for page in pages for head in page.heads]
        stored = [entry for page in pages for entry in page.stored]
        return pages[-1].model_copy(update={"heads": heads, "stored": stored})

    async def verify(
        self, conversation: str, kept: Sequence[SignedHashChainHead] = (), keys: Sequence[str] = ()
    ) -> HashChainVerificationResult:
        """Check the stream and the database against the heads. `keys` replace the persister's."""
        from handrail_core.attestation import verify_chain

        signed_heads, state = (
            await self.fetch_signed_heads(conversation),
            ConversationState(conversation),
        )
        entries, losses = list[hash_chain.Entry](), list[Event]()
        async for event in deletions.read_visible(self.log, state):
            entries.append(hash_chain.entry(event))
            if event.kind == "lost":
                losses.append(event)
        kept = [head for head in kept if head.conversation == conversation]
        if state.deleted or not (entries or signed_heads.heads or kept):
            settings_of(state)
        logs: dict[hash_chain.Where, tuple[Sequence[hash_chain.Entry], int]] = {
            "stream": (entries, signed_heads.position),
            "database": (signed_heads.stored, sys.maxsize),
        }
        found = await run_in_thread(
            verify_chain, conversation, logs, signed_heads.heads, kept, keys or [signed_heads.key]
        )
        fault = hash_chain.earliest([hash_chain.recorded_loss(losses, "stream"), found.fault])
        return found.model_copy(update={"fault": fault})

    async def list(self, query: ConversationListQuery) -> ConversationListResponse:
        subject = subjects.query(self.log.tenant, "list")
        return await ask(self.log.connection, "persister", subject, query, ConversationListResponse)

    async def cost(self, query: CostQuery) -> CostReport:
        subject = subjects.query(self.log.tenant, "cost")
        return await ask(self.log.connection, "persister", subject, query, CostReport)

    async def search(self, query: EventTextSearchQuery) -> EventSearchResults:
        subject = subjects.query(self.log.tenant, "search")
        return await ask(self.log.connection, "persister", subject, query, EventSearchResults)

    async def check_folder_access(
        self, query: RuntimeSharesClientFolderQuery
    ) -> RuntimeSharesClientFolderAnswer:
        subject = subjects.query(self.log.tenant, "folder")
        return await ask(
            self.log.connection,
            "runtime",
            subject,
            query,
            RuntimeSharesClientFolderAnswer,
            seconds=5,
        )
