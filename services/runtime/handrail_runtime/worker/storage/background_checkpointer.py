"""Records the changes that no action accounts for: those of a job, or of a person in a portal.

Workers release an idle conversation, so this code runs beside them and holds no lease. That is safe
because the fold voids a checkpoint if an action has started since it was made.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol

from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.queries import answering
from handrail_bus.worker.session import WorkerConversationSession
from handrail_common.logger import logger
from handrail_common.tasks import background
from handrail_core.history.checkpoint_requests import (
    CheckpointNowAnswer,
    CheckpointNowQuery,
    save_subject,
)
from handrail_core.retention.deletions import read_visible
from handrail_runtime.worker.storage.host_storage import HostWorkspaceStorage
from handrail_runtime.worker.storage.workspace_sync import WorkspaceCheckpointSynchronizer
from handrail_schemas.errors import HandrailError, one_line
from handrail_schemas.events.envelope import Event
from handrail_schemas.fold.due_work import due

POLL_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30
"""A job that writes all the time gets a checkpoint this often."""
EXIT_SECONDS = 10


class BackgroundCheckpointerDependencies(Protocol):
    """The part of the runtime's handler that the background checkpointer uses."""

    @property
    def workspace_sync(self) -> WorkspaceCheckpointSynchronizer: ...

    def on_event(self, event: Event) -> None: ...

    async def save_late_changes(self) -> str:
        """Returns why the changes could not be recorded, or an empty string."""


class _PollingConversationSession(WorkerConversationSession):
    """A session that reads the log on demand. A worker's session follows the log instead."""

    on_event: Callable[[Event], None]

    async def catch_up(self) -> None:
        async with aclosing(read_visible(self.log, self.state)) as events:
            async for event in events:
                if not (event.void or self.state.deleted):
                    self.on_event(event)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.catch_up()


@dataclass
class _ConversationPolledForFileChanges:
    """A conversation that is being polled for late changes."""

    session: _PollingConversationSession
    handler: BackgroundCheckpointerDependencies
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    stale: bool = True
    """The conversation may have a job or a copy that the session has not yet read about."""
    pause: float = POLL_SECONDS
    not_before: float = 0


class BackgroundChangeCheckpointer:
    """Polls the conversations that have jobs on this host, and records their files' changes."""

    def __init__(
        self,
        log: EventLog,
        storage: HostWorkspaceStorage,
        handler: Callable[[WorkerConversationSession], BackgroundCheckpointerDependencies],
    ) -> None:
        self._log, self._storage, self._handler = log, storage, handler
        self._watched: dict[str, _ConversationPolledForFileChanges] = {}
        self._wanted = asyncio.Event()

    @asynccontextmanager
    async def running(self, adopt: bool) -> AsyncIterator[None]:
        """Run in the background.

        `adopt` adds the sandboxes that an earlier runtime left running.
        """
        self._storage.watch_jobs, self._storage.save_copy = self.watch, self._save_before_removal
        for conversation in self._storage.conversations_with_jobs() if adopt else ():
            self.watch(conversation)
        subject = save_subject(self._log.tenant, self._storage.id)
        async with AsyncExitStack() as exits:
            exits.push_async_callback(self._save_all)
            if adopt:
                await exits.enter_async_context(
                    answering(self._log.connection, subject, self._answer)
                )
            await exits.enter_async_context(background(self._keep_saving()))
            yield

    def watch(self, conversation: str) -> None:
        """Poll a conversation for as long as it has jobs on this host."""
        if conversation not in self._watched:
            self._watched[conversation] = self._load(conversation)
            self._wanted.set()
        watched = self._watched[conversation]
        watched.stale, watched.pause, watched.not_before = True, POLL_SECONDS, 0

    async def save(self, conversation: str) -> str:
        """Returns why the changes could not be recorded, or an empty string."""
        return await self._save(self._watched.get(conversation) or self._load(conversation))

    async def _save_before_removal(self, conversation: str) -> str:
        problem = await self._save(watched := self._load(conversation))
        state = watched.session.state
        if problem or state.deleted:
            return problem
        return "it is in use again" if due(state, "runtime") else state.why_files_cannot_be_recorded

    def _load(self, conversation: str) -> _ConversationPolledForFileChanges:
        session = _PollingConversationSession(self._log, conversation, "runtime")
        handler = self._handler(session)
        session.on_event = handler.on_event
        return _ConversationPolledForFileChanges(session, handler)

    async def _answer(self, data: bytes) -> CheckpointNowAnswer:
        if not data:  # an empty query only asks whether a runtime is here
            return CheckpointNowAnswer()
        return CheckpointNowAnswer(
            problem=await self.save(CheckpointNowQuery.model_validate_json(data).conversation)
        )

    async def _save(self, watched: _ConversationPolledForFileChanges) -> str:
        async with watched.lock:
            try:
                await watched.session.catch_up()
                return await watched.handler.save_late_changes()
            except (HandrailError, OSError) as error:
                return one_line(str(error)).rstrip(".")

    async def _keep_saving(self) -> None:
        while True:
            await self._wanted.wait()
            await asyncio.sleep(POLL_SECONDS)
            for conversation, watched in list(self._watched.items()):
                try:
                    over = time.monotonic() >= watched.not_before and await self._poll(watched)
                except Exception:
                    logger.exception("a job's changes were not recorded")
                    over = True
                if over:
                    del self._watched[conversation]
            if not self._watched:
                self._wanted.clear()

    async def _poll(self, watched: _ConversationPolledForFileChanges) -> bool:
        """Returns True if there is nothing left to watch."""
        workspace_sync = watched.handler.workspace_sync
        stale, watched.stale = watched.stale, False
        had_jobs = stale or workspace_sync.may_have_jobs()
        if not (stale or workspace_sync.has_late_changes()):
            watched.pause = POLL_SECONDS
            return not had_jobs
        await self._save(watched)
        watched.not_before = time.monotonic() + watched.pause
        watched.pause = min(LONGEST_PAUSE_SECONDS, 2 * watched.pause)
        return not (had_jobs or watched.stale) and watched.session.state.is_idle

    async def _save_all(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(EXIT_SECONDS):
                for watched in list(self._watched.values()):
                    await self._save(watched)
