"""Answers the gateway's queries about workspaces, beside the worker and without a lease."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.queries import Handler, answering
from handrail_bus.worker.session import WorkerConversationSession
from handrail_common.tasks import background
from handrail_core.conversations import ConversationStore
from handrail_core.history import inherited_history
from handrail_core.history.own_changes import own_changes_between
from handrail_core.retention.deletions import read_visible
from handrail_core.secrets.credential_registry import SecretsToMaskProvider
from handrail_runtime.protocol import supervisor_folder
from handrail_runtime.worker.config import RuntimeWorkerOperatorConfig
from handrail_runtime.worker.files import answers
from handrail_runtime.worker.files.access_rules import UserFileTransferDenylist, for_reading
from handrail_runtime.worker.files.comparison import compare
from handrail_runtime.worker.files.download_buffer import WorkspaceFileDownloadBuffer
from handrail_runtime.worker.files.views import CheckpointFileTreeReader, LiveWorkspaceFileReader
from handrail_runtime.worker.secret_resolver import ConversationSecretResolver
from handrail_runtime.worker.storage.host_storage import HostWorkspaceStorage
from handrail_runtime.worker.storage.workspace_locator import WorkspaceLocator
from handrail_schemas import subjects
from handrail_schemas.errors import (
    HandrailError,
    ServiceUnavailableError,
    StateConflictError,
    of_code,
)
from handrail_schemas.formats.json_values import new_id, well_formed
from handrail_schemas.limits import DOWNLOAD_SECONDS, DOWNLOADS
from handrail_schemas.rpc.files import (
    Source,
    WorkspaceFilesAnswerChunk,
    WorkspaceFilesAnswerChunkQuery,
    WorkspaceFilesAnswerFirstChunk,
    WorkspaceFilesQuery,
)
from handrail_workspace.checkpoints import transfer
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from handrail_workspace.checkpoints.store import CheckpointError, CheckpointGitTreeStore
from handrail_workspace.checkpoints.transfer import in_thread
from handrail_workspace.credentials.paths import format_of
from handrail_workspace.host_checks import read_policy
from handrail_workspace.masking.masker import SecretMasker

MAX_CONCURRENT_QUERIES = 4
ABANDONED_SECONDS = 5
"""A download that has been idle for this long may be dropped to make room for a new one."""
_ANSWERS = {"list": answers.listing, "file": answers.file, "archive": answers.archive}


@asynccontextmanager
async def serve_file_queries(
    log: EventLog,
    config: RuntimeWorkerOperatorConfig,
    storage: HostWorkspaceStorage,
    registry: SecretsToMaskProvider,
) -> AsyncIterator[None]:
    server = _FileQueryServer(log, config, storage, registry)
    listeners: dict[str, Handler] = {
        subjects.ANY_RUNTIME: server.answer,
        storage.id: server.answer,
        server.id: server.read_chunk,
    }
    async with AsyncExitStack() as exits:
        exits.callback(server.forget, older_than=-1)
        await exits.enter_async_context(background(server.expire_downloads_forever()))
        for runtime, answer in listeners.items():
            subject = subjects.files(log.tenant, runtime)
            await exits.enter_async_context(answering(log.connection, subject, answer))
        yield


@dataclass
class _PendingWorkspaceFileDownload:
    """An answer whose remaining pieces have yet to be fetched, and the time of its last use."""

    spool: WorkspaceFileDownloadBuffer
    used: float


class _FileQueryServer:
    """Answers file queries, and holds each large answer until its pieces have been fetched."""

    def __init__(
        self,
        log: EventLog,
        config: RuntimeWorkerOperatorConfig,
        storage: HostWorkspaceStorage,
        registry: SecretsToMaskProvider,
    ) -> None:
        self.id = new_id()
        self._log, self._config, self._storage = log, config, storage
        self._registry = registry
        self._semaphore = asyncio.Semaphore(MAX_CONCURRENT_QUERIES)
        self._held: dict[str, _PendingWorkspaceFileDownload] = {}

    async def answer(self, data: bytes) -> WorkspaceFilesAnswerFirstChunk:
        if not data:  # An empty query only asks whether a runtime is listening.
            return WorkspaceFilesAnswerFirstChunk()
        query, masker = WorkspaceFilesQuery.model_validate_json(data), SecretMasker()
        with ExitStack() as exits:
            out = exits.enter_context(
                closing(WorkspaceFileDownloadBuffer(supervisor_folder(self._config.data)))
            )
            try:
                async with asyncio.timeout(DOWNLOAD_SECONDS), self._semaphore:
                    session = WorkerConversationSession(self._log, query.conversation, "runtime")
                    async for _ in read_visible(self._log, session.state):
                        pass
                    # Mask with the current secrets, as an old checkpoint may hold one added later.
                    vault = ConversationSecretResolver(
                        session, self._log.blobs, self._config.vault, self._registry
                    )
                    masker = await vault.masker(self._folder(session))
                    if query.wants == "sensitivity":
                        return WorkspaceFilesAnswerFirstChunk(
                            masked=bool(masker or format_of(query.path))
                        )
                    if query.start or query.to:
                        span = query.conversation, query.start, query.to
                        session.state = await inherited_history.state_between(
                            ConversationStore(self._log), *span
                        )
                        query = query.model_copy(update={"live": query.live and not query.to})
                    source = await self._make(query, session, masker, out)
                first = out.read_chunk(0)
                ticket = self._hold(out) if len(first) < out.size else ""
            except (HandrailError, OSError) as error:
                message = _explained(error)
                raise of_code(message.code, masker.text(well_formed(str(message)))) from None
            if ticket:
                exits.pop_all()
        return WorkspaceFilesAnswerFirstChunk(
            data=first,
            size=out.size,
            source=source,
            masked=out.masked,
            runtime=self.id,
            ticket=ticket,
        )

    async def read_chunk(self, data: bytes) -> WorkspaceFilesAnswerChunk:
        request = WorkspaceFilesAnswerChunkQuery.model_validate_json(data)
        if (held := self._held.get(request.ticket)) is None:
            raise ServiceUnavailableError("The download was left waiting for too long. Ask again.")
        held.used, piece = time.monotonic(), held.spool.read_chunk(request.offset)
        if request.offset + len(piece) >= held.spool.size:
            self._held.pop(request.ticket).spool.close()
        return WorkspaceFilesAnswerChunk(data=piece)

    async def expire_downloads_forever(self) -> None:
        while True:
            await asyncio.sleep(DOWNLOAD_SECONDS)
            self.forget(DOWNLOAD_SECONDS)

    def forget(self, older_than: float) -> None:
        for ticket, held in list(self._held.items()):
            if time.monotonic() - held.used > older_than:
                self._held.pop(ticket).spool.close()

    def _hold(self, spool: WorkspaceFileDownloadBuffer) -> str:
        if len(self._held) >= DOWNLOADS:
            self.forget(ABANDONED_SECONDS)
        if len(self._held) >= DOWNLOADS:
            raise ServiceUnavailableError("Too many downloads at once. Try again shortly.")
        self._held[ticket := new_id()] = _PendingWorkspaceFileDownload(spool, time.monotonic())
        return ticket

    def _folder(self, session: WorkerConversationSession) -> Path | None:
        config = self._config
        return WorkspaceLocator(
            session, self._storage, config.data, config.roots, config.sandbox_limits.keep
        ).existing_folder

    async def _make(
        self,
        query: WorkspaceFilesQuery,
        session: WorkerConversationSession,
        masker: SecretMasker,
        out: WorkspaceFileDownloadBuffer,
    ) -> Source:
        config, state, workspace = self._config, session.state, session.settings.workspace
        folder = self._folder(session)
        rules = state.repository_policy
        if rules is None and folder:
            rules = await in_thread(read_policy, folder)
        forbidden = config.policy.tightened_by(rules).denied_paths(writing=False)
        checkpoint_filter = CheckpointPathFilter(forbidden, workspace, masker)
        access_rules = (
            await in_thread(for_reading, folder, checkpoint_filter, config)
            if folder
            else UserFileTransferDenylist(checkpoint_filter)
        )
        access_rules.check(query.path)
        live, answer = folder if query.live else None, _ANSWERS.get(query.wants)
        if live and answer:
            await in_thread(answer, LiveWorkspaceFileReader(live), access_rules, query, out)
            return "live"
        with closing(self._storage.store(folder or Path(workspace))) as store:
            if live:
                tracker = self._storage.tracker(live, checkpoint_filter)
                now = await asyncio.shield(self._storage.begin(tracker.record_tree()))
            elif state.files.snapshot:
                now = await self._tree(store, state.files.snapshot)
            else:
                why = "No runtime sees the folder" if query.live else "The key only observes"
                raise StateConflictError(
                    f"{why}, and the workspace has no checkpoint to answer from."
                )
            if answer:

                def from_the_tree() -> None:
                    with ExitStack() as exits:
                        answer(
                            CheckpointFileTreeReader(store, now, exits), access_rules, query, out
                        )

                await in_thread(from_the_tree)
            else:
                first = await self._first(store, session, query) or now
                if query.since == "start" and not query.start:
                    source, trees = ConversationStore(self._log), (first, now)
                    changes = await own_changes_between(source, state.id, store, trees, to=query.to)
                    first, now = changes.before, changes.after
                copied = bool(state.files.copy_id)
                await in_thread(compare, store, first, now, access_rules, query, out, copied)
        return "live" if live else "checkpoint"

    async def _first(
        self,
        store: CheckpointGitTreeStore,
        session: WorkerConversationSession,
        query: WorkspaceFilesQuery,
    ) -> str | None:
        """Returns the first checkpoint's tree. None if nothing has run, or `since` is HEAD."""
        state = session.state
        if query.since == "HEAD" or not (state.files.first or state.sandbox.id):
            return None
        if state.files.first is None or state.files.first_is_late:
            raise StateConflictError(
                "No checkpoint shows how the workspace began. Ask with since=HEAD."
            )
        return await self._tree(store, state.files.first)

    async def _tree(self, store: CheckpointGitTreeStore, snapshot: str) -> str:
        return transfer.tree_of(await transfer.fetch_snapshot(store, self._log.blobs, snapshot))


def _explained(error: HandrailError | OSError) -> HandrailError:
    if isinstance(error, TimeoutError):
        return ServiceUnavailableError(
            f"That took over {DOWNLOAD_SECONDS} s. Try again, or ask for less."
        )
    if isinstance(error, CheckpointError | OSError):
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        return StateConflictError(f"The workspace cannot be read: {cause}.")
    return error
