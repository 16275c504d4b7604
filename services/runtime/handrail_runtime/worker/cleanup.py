"""Ends a deleted conversation's sandboxes on this host, and removes its copies and last result."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path

from handrail_bus.log.event_log import EventLog
from handrail_common.logger import logger
from handrail_core.retention import deletions
from handrail_runtime.protocol import SandboxResourceLimits, supervisor_folder
from handrail_runtime.worker.storage.host_storage import LOCAL_COPIES, discard_copies
from handrail_runtime.worker.supervisor_client import HostSandboxSupervisorClient
from handrail_schemas.errors import HandrailError
from handrail_schemas.subjects import is_name

RETRY_SECONDS = 5
_FOLDERS = ("sandboxes", "copies", LOCAL_COPIES, "journal")
"""Each entry in these folders has a name that begins with a tenant and a conversation."""


async def clean_up(data: Path, tenant: str, conversations: Sequence[str]) -> None:
    for id in conversations:
        await HostSandboxSupervisorClient(data, SandboxResourceLimits(keep=False)).discard(
            name := f"{tenant}.{id}"
        )
        journal = supervisor_folder(data) / "journal"
        for entry in (journal / name, *journal.glob(f"{name}.*")):
            entry.unlink(missing_ok=True)
    await discard_copies(data, tenant, conversations)


async def keep_cleaning_up(log: EventLog, data: Path) -> None:
    """Clean up after each deletion, first after those that this runtime was not running for."""
    while True:
        try:
            after = await log.last_seq(None, deletions.KIND)
            for id in _conversations_on_disk(data, log.tenant) if after else ():
                await _clean_up_if_deleted(log, data, id)
            async with aclosing(deletions.follow_candidates(log, after)) as candidates:
                async for _, id in candidates:
                    await _clean_up_if_deleted(log, data, id)
        except (HandrailError, OSError) as error:
            logger.warning("could not clean up after a deleted conversation", error=str(error))
            await asyncio.sleep(RETRY_SECONDS)


async def _clean_up_if_deleted(log: EventLog, data: Path, id: str) -> None:
    if is_name(id) and await deletions.is_deleted(log, id):
        await clean_up(data, log.tenant, [id])


def _conversations_on_disk(data: Path, tenant: str) -> set[str]:
    folders = (supervisor_folder(data) / name for name in _FOLDERS)
    return {entry.name.split(".")[1] for folder in folders for entry in folder.glob(f"{tenant}.*")}
