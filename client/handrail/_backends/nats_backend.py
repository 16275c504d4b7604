"""The client backend that talks directly to NATS, and the functions that open either backend.

On an external bus the backend is only a client. On the embedded bus it also runs workers, in a pool
of its own, so that two simultaneous runs each keep to their own conversation and settings.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from handrail._backends.operations import resume_settings
from handrail._backends.tools import functions
from handrail._launch import local_calls, plugin_sources, security_config, services
from handrail._launch.bus import ConnectedBus, open_bus
from handrail._launch.storage import keys
from handrail._settings import Settings
from handrail_bus.log import positions
from handrail_bus.nats import queries
from handrail_bus.nats.streams import LEASE_SECONDS
from handrail_common.tasks import background, stop
from handrail_core import creation
from handrail_core.changes.recovery import recover
from handrail_core.conversations import Conversations
from handrail_core.exports.exporter import Exporter
from handrail_core.secrets.saved_fingerprints import SecretFingerprintCache
from handrail_core.secrets.saved_secrets import SavedSecretValues
from handrail_core.secrets.secret_guard import LocalSecrets, SecretMaskingConversations
from handrail_schemas.errors import HandrailError, Invalid
from handrail_schemas.events.payloads import WORKERS, Created, Interrupt, Pause, Resume
from handrail_schemas.events.snapshots import NO_FILES, describe
from handrail_schemas.fold.state import RESUMABLE, State
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.formats.json_values import new_id, well_formed
from handrail_schemas.policy.secrets import checked_value, refuse_values_in_check
from handrail_schemas.rpc.secret_masks import KnownSecrets
from handrail_schemas.subjects import SHARED_POOL
from handrail_schemas.tools import is_among

if TYPE_CHECKING:
    from handrail._backends.http_backend import HttpBackend
    from handrail_core.retention.pruner import PruneResult

Backend: TypeAlias = "NatsBackend | HttpBackend"

WIND_DOWN_SECONDS = 4
PERSISTER_DELAY_SECONDS = 1.0  # it is slow to load, and the first steps should not wait for it

T = TypeVar("T")


def prepare_conversation(
    settings: Settings,
    workspace: str | os.PathLike[str],
    unattended: bool,
    upload: bool | None,
    repo: str | None = None,
    branch: str | None = None,
) -> Created:
    """Build a new conversation's settings. Evident mistakes are refused before it is created."""
    path = os.path.abspath(os.path.expanduser(workspace))
    if well_formed(path) != path:
        raise Invalid("The workspace's path is not valid UTF-8. Rename the folder.")
    created = settings.for_conversation(workspace=path, unattended=unattended)
    if own := functions.load(settings.functions):
        if barred := [name for name in own if not is_among(name, created.tools)]:
            raise Invalid(f"The list of tools leaves out the function {barred[0]}. Add that name.")
        created = created.model_copy(update={"registered": [each.spec for each in own.values()]})
    if created.mode == "plan" and created.sandbox == "local":
        raise Invalid("Plan mode needs a sandbox to hold it. Use --sandbox bwrap.")
    if repo is not None or branch is not None:
        created = creation.with_repository(created, repo, branch)
        if os.fspath(workspace) != "." or upload is not None:
            raise Invalid("A repository is cloned into a new folder. Leave out the workspace.")
    if settings.nats_url or settings.url:
        if upload is None and not os.path.exists(path) and not os.path.isabs(workspace):
            raise Invalid(f"The workspace {path} does not exist. Create it, or choose another.")
        return created
    from handrail_workspace.host_checks import check_folder, check_workspace, read_policy

    if not created.repo:
        real = (check_folder if upload else check_workspace)(path, settings.home, None)
        read_policy(real)
        created = created.model_copy(update={"workspace": str(real)})
    security_config.load_policy(settings)
    if created.sandbox == "docker":
        local_calls.find_engine(settings.home)
    if not created.agent:
        local_calls.check_model(settings, created)
    elif created.agent not in settings.agents:
        raise Invalid(
            f"There is no agent {created.agent}. Add [agents.{created.agent}] to config.toml."
        )
    return created


async def create_conversation(
    backend: "Backend",
    created: Created,
    upload: bool | None,
    secrets: Mapping[str, str],
    say: Callable[[str], None] = lambda _: None,
) -> str:
    """Create a conversation, after uploading its folder if that is asked for or needed."""
    settings, source = backend.settings, backend.conversations
    secrets = {name: checked_value(name, value) for name, value in secrets.items()}
    refuse_values_in_check(created.check, secrets.values())
    if settings.plugins:
        known = await backend.known_secrets(secrets)
        plugins = await plugin_sources.store_plugins(settings, source.blobs, say, known)
        created = created.model_copy(update={"plugins": plugins})
    if created.repo:
        await source.blobs.put(NO_FILES)
    elif upload or (upload is None and (settings.url or settings.nats_url)):
        from handrail._backends import uploads

        if upload or await uploads.needs_upload(source, created.workspace):
            say(f"Uploading {created.workspace}, for the agent to work on a copy.")
            known = await backend.known_secrets(secrets)
            snapshot = await uploads.upload(settings, source.blobs, created.workspace, *known)
            if snapshot.left_out:
                say(f"Left out: {describe(snapshot.left_out, snapshot.left_out_count)}.")
            created = created.model_copy(update={"upload": snapshot.digest})
    conversation = await backend.create(created)
    for name, value in secrets.items():
        await source.set_secret(conversation, name, value)
    return conversation


@asynccontextmanager
async def open_backend(settings: Settings) -> AsyncIterator["Backend"]:
    await recover(settings.home)
    if settings.url:
        from handrail._backends.http_backend import open_http_backend

        async with open_http_backend(settings, settings.url) as http_backend:
            yield http_backend
        return
    async with (
        open_bus(settings) as bus,
        background(bus.watchdog()) as watchdog,
        AsyncExitStack() as exits,
    ):
        backend = NatsBackend(settings, bus, watchdog, exits)
        if bus.server and await _may_have_lost_events(bus, settings):
            await backend.start_persister()  # It first stops the conversations that lost events.
        yield backend


async def _may_have_lost_events(bus: ConnectedBus, settings: Settings) -> bool:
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
        bus: ConnectedBus,
        watchdog: asyncio.Task[None],
        exits: AsyncExitStack,
    ) -> None:
        self.settings = settings
        local = LocalSecrets(
            partial(keys.secrets_key, settings), partial(local_calls.mask_text, settings, bus.log)
        )
        self.conversations: Conversations = SecretMaskingConversations(
            bus.log, local if bus.server else None
        )
        self.exporter = Exporter(self.conversations, settings.home, self._for_an_import)
        self.runs_workers = False
        self._persisting = False
        self._bus = bus
        self._watchdog = watchdog
        self._exits = exits

    async def known_secrets(self, given: Mapping[str, str]) -> KnownSecrets:
        """Add the saved secrets: their values on the embedded bus, or else their fingerprints."""
        if not self._bus.server:
            known = await SecretFingerprintCache(self._bus.log).current()
            return KnownSecrets(given, known.fingerprints)
        saved = SavedSecretValues(self._bus.log, partial(keys.secrets_key, self.settings))
        await saved.refresh()
        opened = {f"{name}_{n}": value for n, (name, value) in enumerate(saved.values, 1)}
        return KnownSecrets({**given, **opened})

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

    async def create(self, created: Created) -> str:
        if self._bus.server:
            created = created.model_copy(update={"pool": await self.new_pool()})
        conversation = await self.conversations.create(created)
        if self.runs_workers:
            self._exits.push_async_callback(self._wind_down, conversation)
        return conversation

    async def new_pool(self) -> str:
        """Return the pool for new conversations. On the embedded bus, this starts its workers."""
        return await self._start_workers(self.settings, None) if self._bus.server else SHARED_POOL

    async def is_served(self, state: State) -> bool:
        return len(await self.missing_services(state)) < len(WORKERS)

    async def missing_services(self, state: State) -> list[str]:
        return await queries.missing_services(
            self._bus.log.connection, settings_of(state).pool, WORKERS
        )

    async def is_orphan(self, state: State) -> bool:
        """Whether the process that served the conversation has ended, so this one may adopt it."""
        private = settings_of(state).pool != SHARED_POOL
        return private and not await self.is_served(state)

    async def resume(self, conversation: str, flags: dict[str, Any]) -> None:
        """Set a conversation going again, with workers of our own if it has none."""
        state = await self.conversations.load(conversation)
        if (change := resume_settings.changes(state, self.settings, flags)).model_fields_set:
            await self.conversations.post(conversation, change)
            state = await self.conversations.load(conversation)
        if pool := await self._other_pool(state):
            await self.conversations.post(conversation, Resume(pool=pool))
        elif state.status in RESUMABLE:
            await self.conversations.post(conversation, Resume())

    async def ensure_workers(self, conversation: str) -> None:
        """Make sure that a conversation has workers, without resuming it."""
        if pool := await self._other_pool(await self.conversations.load(conversation)):
            await self.conversations.post(conversation, Resume(pool=pool, hold=True))

    async def _other_pool(self, state: State) -> str | None:
        if self._bus.server and not await self.is_served(state):
            pool = await self._start_workers(*resume_settings.worker_settings(state, self.settings))
            self._exits.push_async_callback(self._wind_down, state.id)
            return pool
        return SHARED_POOL if await self.is_orphan(state) else None

    async def interrupt_orphan(self, state: State) -> None:
        """Stand in for a run that was killed, for as long as it takes to stop its command."""
        pool = settings_of(state).pool
        context = services.ServiceContext(self._bus.log, self.settings, pool, together=True)
        await self._exits.enter_async_context(services.runtime(context))
        await self._wind_down(state.id, WIND_DOWN_SECONDS + 2 * LEASE_SECONDS)

    async def start_persister(self) -> None:
        """Start a persister to answer queries. An external bus has its own."""
        if self._bus.server and not self._persisting:
            self._persisting = True
            context = services.ServiceContext(self._bus.log, self.settings)
            await self._exits.enter_async_context(services.persister(context))

    async def prune(self) -> "PruneResult | None":
        """Prune the bus. Returns None if only the operator's NATS user may do so."""
        from handrail_core.retention.pruner import prune

        if self._bus.log.connection.limited:
            return None
        return await prune(self._bus.log, self.settings.retention)

    async def _for_an_import(self, given: dict[str, Any]) -> Created:
        return self.settings.for_conversation(**given)

    async def _start_workers(self, settings: Settings, roots: Sequence[Path] | None) -> str:
        context = services.ServiceContext(self._bus.log, settings, new_id(), roots, together=True)
        leaving = asyncio.Event()

        async def persist() -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(leaving.wait(), PERSISTER_DELAY_SECONDS)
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
        """Before this process's workers stop, record an interrupt and let a running command end."""
        with suppress(HandrailError, TimeoutError):
            async with asyncio.timeout(seconds):
                state = await self.conversations.load(conversation)
                if state.is_idle and not state.claimed:
                    return
                if state.delegating and (state.is_idle or state.phase == "paused"):
                    await self._pause_children(state)
                    return
                await self.conversations.post(conversation, Interrupt())
                async with aclosing(self.conversations.watch(state)) as items:
                    while state.claimed or not state.is_idle:
                        await anext(items)

    async def _pause_children(self, state: State) -> None:
        """Pause the sub-agents, which wait for a person, so that a later `resume` can continue."""
        if any(child.status in ("running", "queued") for child in state.current_children):
            await self.conversations.post(state.id, Pause())
            async with aclosing(self.conversations.watch(state)) as items:
                while state.delegating and not state.children_are_stopped:
                    await anext(items)
