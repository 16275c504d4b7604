"""Starts the runtime service: its worker, its queries and its background tasks."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from pydantic import BaseModel

from handrail_bus.log.event_log import EventLog
from handrail_bus.nats.queries import answering
from handrail_bus.worker.placement import ConversationHostAffinity
from handrail_bus.worker.worker import Worker, WorkerPoolAndCapacityConfig
from handrail_common.tasks import background
from handrail_core.secrets.credential_registry import SecretsToMaskProvider
from handrail_runtime.worker.cleanup import keep_cleaning_up
from handrail_runtime.worker.config import RuntimeWorkerOperatorConfig
from handrail_runtime.worker.files.query_server import serve_file_queries
from handrail_runtime.worker.handler import SandboxRuntimeWorkHandler
from handrail_runtime.worker.mask_queries import mask_typed_text, saved_fingerprints
from handrail_runtime.worker.portals.tunnel_relay import tunnel_relay
from handrail_runtime.worker.rewinds.previews import rewind_previews
from handrail_runtime.worker.storage.background_checkpointer import BackgroundChangeCheckpointer
from handrail_runtime.worker.storage.host_storage import HostWorkspaceStorage
from handrail_runtime.worker.supervisor_client import HostSandboxSupervisorClient
from handrail_schemas import subjects
from handrail_schemas.rpc.queries import (
    RuntimeSharesClientFolderAnswer,
    RuntimeSharesClientFolderQuery,
    SecretEncryptionPublicKey,
)
from handrail_workspace.changesets.atomic.transaction import recover_all
from handrail_workspace.host_checks import InvalidWorkspaceError, check_workspace, folder_id


@asynccontextmanager
async def serve(
    log: EventLog, worker_config: WorkerPoolAndCapacityConfig, config: RuntimeWorkerOperatorConfig
) -> AsyncIterator[None]:
    async def folder(data: bytes) -> RuntimeSharesClientFolderAnswer:
        request = RuntimeSharesClientFolderQuery.model_validate_json(data)
        with suppress(InvalidWorkspaceError):
            ours = check_workspace(request.path, config.data, config.roots)
            return RuntimeSharesClientFolderAnswer(in_place=folder_id(ours) == request.folder_id)
        return RuntimeSharesClientFolderAnswer(in_place=False)

    async def key(_: bytes) -> SecretEncryptionPublicKey:
        return SecretEncryptionPublicKey(public=config.sealing_key())

    find_git = partial(config.find_program, "git")
    await asyncio.to_thread(recover_all, config.data)
    async with AsyncExitStack() as exits:
        supervisor = await exits.enter_async_context(
            HostSandboxSupervisorClient(config.data, config.sandbox_limits)
        )
        storage = await exits.enter_async_context(
            HostWorkspaceStorage(
                config.data, log.tenant, log.blobs, find_git, config.sandbox_limits.idle_seconds
            )
        )
        registry = await exits.enter_async_context(
            SecretsToMaskProvider(log, config.data, config.vault.key)
        )
        if worker_config.pool == subjects.SHARED_POOL:
            queries: dict[str, Callable[[bytes], Awaitable[BaseModel]]] = {
                "folder": folder,
                "key": key,
                "mask": partial(mask_typed_text, log, config.vault, registry),
                "fingerprints": partial(saved_fingerprints, config.vault, registry),
            }
            for name, answer in queries.items():
                subject = subjects.query(log.tenant, name)
                await exits.enter_async_context(answering(log.connection, subject, answer))
            await exits.enter_async_context(serve_file_queries(log, config, storage, registry))
            await exits.enter_async_context(background(keep_cleaning_up(log, config.data)))
            await exits.enter_async_context(tunnel_relay(log.connection, supervisor, storage.id))
        handler = partial(
            SandboxRuntimeWorkHandler,
            config=config,
            supervisor=supervisor,
            storage=storage,
            registry=registry,
        )
        checkpointer = BackgroundChangeCheckpointer(log, storage, handler)
        await exits.enter_async_context(
            checkpointer.running(worker_config.pool == subjects.SHARED_POOL)
        )
        previews = rewind_previews(
            log, worker_config.pool, storage.id, lambda each: handler(each).rewinder
        )
        await exits.enter_async_context(previews)
        affinity = ConversationHostAffinity(
            storage.id,
            preferred_host=lambda state: state.sandbox.host,
            must_stay=lambda state: state.is_tied_to_host,
        )
        async with Worker(log, "runtime", worker_config, handler, affinity).running():
            yield
