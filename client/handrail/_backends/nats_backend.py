"""The client backend that talks directly to NATS.

On an external bus the backend is only a client. On the embedded bus it also runs workers, in a pool
of its own, so that two simultaneous runs each keep to their own conversation and settings.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from handrail._backends.worker_settings import worker_settings
from handrail._launch import services
from handrail._launch.bus import OpenBusConnection, open_bus
from handrail._launch.in_process import local_calls
from handrail._launch.service_context import ServiceContext
from handrail._launch.storage import keys
from handrail._settings import Settings
from handrail_bus.log import positions
from handrail_bus.nats import queries
from handrail_common.disk_space import is_using_reserve
from handrail_common.tasks import background, stop, wait_for_event
from handrail_core.api import ConversationPruneResult
from handrail_core.control.wind_down import wind_down
from handrail_core.conversations import ConversationStore
from handrail_core.creation import create_conversation
from handrail_core.exports.exporter import ConversationExporterImporter
from handrail_core.secrets.saved_fingerprints import SecretFingerprintCache
from handrail_core.secrets.saved_secrets import SavedSecretValues
from handrail_core.secrets.secret_guard import (
    InProcessMessageSecretMasker,
    SecretMaskingConversationStore,
)
from handrail_schemas.errors import HandrailError
from handrail_schemas.events.payloads import (
    WORKERS,
    ConversationCreatedPayload,
    ConversationDeletedPayload,
    ResumePayload,
    RewindRequestPayload,
)
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.rpc.secret_masks import SecretsToExcludeFromUpload
from handrail_schemas.subjects import SHARED_POOL

if TYPE_CHECKING:
    from handrail_schemas.rpc.rewinds import RewindFileChangesPreview

WIND_DOWN_SECONDS = 4
PERSISTER_DELAY_SECONDS = 1.0  # it is slow to load, and the first steps should not wait for it

T = TypeVar("T")


@asynccontextmanager
async def open_nats_backend(settings: Settings) -> AsyncIterator["NatsBackend"]:
    async with (
        open_bus(settings) as bus,
        background(bus.watchdog()) as watchdog,
        AsyncExitStack() as exits,
    ):
        backend = NatsBackend(settings, bus, watchdog, exits)
        if bus.server and await _may_have_lost_events(bus, settings):
            await backend.start_persister()  # It first stops the conversations that lost events.
        yield backend


async def _may_have_lost_events(bus: OpenBusConnection, settings: Settings) -> bool:
    if position := await positions.saved_position(bus.log.connection):
        return await positions.is_lost(bus.log.connection, position)
    # With no saved position, as in a data folder of the first release, only the database can tell.
    database = services.database(settings)
    has_database = not isinstance(database, Path) or database.exists()
    return has_database and await bus.log.last_seq() > 0


class NatsBackend:
    """Reaches conversations over NATS, and starts workers for them on the embedded bus."""

    def __init__(
        self,
        settings: Settings,
        bus: OpenBusConnection,
        watchdog: asyncio.Task[None],
        exits: AsyncExitStack,
    ) -> None:
        self.settings = settings
        local = InProcessMessageSecretMasker(
            partial(keys.secrets_key, settings), partial(local_calls.mask_text, settings, bus.log)
        )
        self.conversations: ConversationStore = SecretMaskingConversationStore(
            bus.log, local if bus.server else None
        )
        self.exporter = ConversationExporterImporter(
            self.conversations, settings.home, self._for_an_import
        )
        self.runs_workers = False
        self._persisting = False
        self._bus = bus
        self._watchdog = watchdog
        self._exits = exits

    async def known_secrets(self, given: Mapping[str, str]) -> SecretsToExcludeFromUpload:
        """Add the saved secrets: their values on the embedded bus, or else their fingerprints."""
        if not self._bus.server:
            known = await SecretFingerprintCache(self._bus.log).current()
            return SecretsToExcludeFromUpload(given, known.fingerprints)
        saved = SavedSecretValues(self._bus.log, partial(keys.secrets_key, self.settings))
        await saved.refresh()
        opened = {f"{name}_{n}": value for n, (name, value) in enumerate(saved.values, 1)}
        return SecretsToExcludeFromUpload({**given, **opened})

    async def with_watchdog(self, work: Awaitable[T]) -> T:
        """Await `work`, but raise if the embedded server fails first."""
        task = asyncio.ensure_future(work)
        try:
            await asyncio.wait([task, self._watchdog], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                self._watchdog.result()
            return task.result()
        finally:
            await stop(task)

    async def create(self, created: ConversationCreatedPayload, secrets: Mapping[str, str]) -> str:
        if self._bus.server:
            created = created.model_copy(update={"pool": await self.new_pool()})
        conversation = await create_conversation(self.conversations, created, secrets)
        if self.runs_workers:
            self._exits.push_async_callback(self._wind_down, conversation)
        return conversation

    async def new_pool(self) -> str:
        """Return the pool for new conversations. On the embedded bus, this starts its workers."""
        return await self._start_workers(self.settings, None) if self._bus.server else SHARED_POOL

    async def is_served(self, state: ConversationState) -> bool:
        return len(await self.missing_services(state)) < len(WORKERS)

    async def missing_services(self, state: ConversationState) -> list[str]:
        return await queries.missing_services(
            self._bus.log.connection, settings_of(state).pool, WORKERS
        )

    async def is_orphan(self, state: ConversationState) -> bool:
        """Whether the process that served the conversation has ended, so this one may adopt it."""
        private = settings_of(state).pool != SHARED_POOL
        return private and not await self.is_served(state)

    async def ensure_workers(self, conversation: str) -> None:
        """Make sure that a conversation has workers, without resuming it."""
        if pool := await self.adopt(await self.conversations.load(conversation)):
            await self.conversations.post(conversation, ResumePayload(pool=pool, hold=True))

    async def adopt(self, state: ConversationState) -> str | None:
        if self._bus.server and not await self.is_served(state):
            pool = await self._start_workers(*worker_settings(state, self.settings))
            self._exits.push_async_callback(self._wind_down, state.id)
            return pool
        return SHARED_POOL if await self.is_orphan(state) else None

    async def interrupt_orphan(self, state: ConversationState) -> None:
        pool = settings_of(state).pool
        context = ServiceContext(self._bus.log, self.settings, pool, together=True)
        await self._exits.enter_async_context(services.runtime(context))
        lease_seconds = self._bus.log.connection.lease_seconds
        await self._wind_down(state.id, WIND_DOWN_SECONDS + 2 * lease_seconds)

    async def preview_rewind(
        self, state: ConversationState, rewind: RewindRequestPayload
    ) -> "RewindFileChangesPreview":
        from handrail_core.history.rewinds import preview

        log = self._bus.log
        if self.settings.nats_url or await self.is_served(state):
            return await self.with_watchdog(preview(log, state, rewind))
        # A preview must not move the conversation to a new pool, so a temporary runtime answers it.
        settings, roots = worker_settings(state, self.settings)
        context = ServiceContext(log, settings, new_id(), roots, together=True)
        async with services.runtime(context):
            return await self.with_watchdog(preview(log, state, rewind, context.pool))

    async def start_persister(self) -> None:
        """Start a persister to answer queries. An external bus has its own."""
        if self._bus.server and not self._persisting:
            self._persisting = True
            context = ServiceContext(self._bus.log, self.settings)
            await self._exits.enter_async_context(services.persister(context))

    async def delete(
        self, conversation: str, deletion: ConversationDeletedPayload
    ) -> Sequence[str]:
        deleted = await self.conversations.delete(conversation, deletion)
        if not self.settings.nats_url:  # A runtime that is a separate service cleans up by itself.
            await local_calls.remove_files(self.settings, deleted)
        return deleted

    async def prune(self) -> ConversationPruneResult | None:
        from handrail_core.retention.pruner import prune

        settings, log = self.settings, self._bus.log
        if log.connection.has_limited_permissions:
            return None
        is_disk_full = not settings.nats_url and is_using_reserve(settings.home)
        pruned = await prune(log, settings.retention, spare=not is_disk_full)
        await local_calls.remove_files(settings, pruned.conversations)
        return pruned

    async def _for_an_import(self, given: dict[str, Any]) -> ConversationCreatedPayload:
        return self.settings.for_conversation(**given)

    async def _start_workers(self, settings: Settings, roots: Sequence[Path] | None) -> str:
        context = ServiceContext(self._bus.log, settings, new_id(), roots, together=True)
        leaving = asyncio.Event()

        async def persist() -> None:
            await wait_for_event(leaving, PERSISTER_DELAY_SECONDS)
            async with services.persister(context):
                await leaving.wait()

        async def flush(task: asyncio.Task[None]) -> None:
            leaving.set()
            await asyncio.wait([task], timeout=WIND_DOWN_SECONDS)
            await stop(task)

        self._exits.push_async_callback(flush, asyncio.create_task(persist()))
        for start in (services.security, services.runtime, services.agent):
            await self._exits.enter_async_context(start(context))
        self.runs_workers = True
        return context.pool

    async def _wind_down(self, conversation: str, seconds: float = WIND_DOWN_SECONDS) -> None:
        with suppress(HandrailError, TimeoutError):
            async with asyncio.timeout(seconds):
                await wind_down(self.conversations, conversation)
