"""Tells an evaluation what this host's sandboxes can see, and releases the ones it has used."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from handrail._settings import Settings
from handrail_core.conversations import ConversationStore
from handrail_runtime.backends import bwrap
from handrail_runtime.backends.environment import clean_environment
from handrail_runtime.backends.toolchains import toolchains
from handrail_runtime.protocol import SandboxResourceLimits
from handrail_runtime.worker.storage.host_storage import discard_copies
from handrail_runtime.worker.supervisor_client import HostSandboxSupervisorClient
from handrail_schemas.events.payloads import DEFAULT_WORKSPACE
from handrail_schemas.fold.state import ConversationState


def exposing_folder(path: Path, home: Path) -> Path | None:
    """Return the host's folder through which a bubblewrap sandbox can read `path`, if any."""
    if (real := path.resolve()).is_relative_to(home):  # No sandbox sees the data folder.
        return None
    programs = toolchains(clean_environment(), Path.home(), Path(DEFAULT_WORKSPACE))
    shown = (*map(Path, bwrap.SYSTEM), *programs)
    return next((folder for folder in shown if real.is_relative_to(folder.resolve())), None)


def can_mount_workspace_at(path: str) -> bool:
    """Whether a sandbox can show its workspace at `path`, and not at the default path instead."""
    return Path(path).is_absolute() and bwrap.can_show_at(path)


@dataclass(frozen=True)
class FinishedEvalTrialSandboxCleaner:
    """The sandboxes and workspace copies that this host keeps for one tenant."""

    settings: Settings
    conversations: ConversationStore
    supervisor: HostSandboxSupervisorClient

    async def release(self, state: ConversationState) -> None:
        """End the sandboxes of a conversation and its sub-agents, and remove their copies."""
        home, tenant = self.settings.home, self.settings.tenant
        family = await self.conversations.with_descendants(state)
        for each in [state, *[await self.conversations.load(id) for id in family[1:]]]:
            if each.sandbox.id or each.files.copy_id:
                name = ".".join(filter(None, [tenant, each.id, each.files.copy_id]))
                await self.supervisor.find(name, mark="vacated")
        await discard_copies(home, tenant, family)


@asynccontextmanager
async def open_host_sandboxes(
    settings: Settings, conversations: ConversationStore
) -> AsyncIterator[FinishedEvalTrialSandboxCleaner]:
    async with HostSandboxSupervisorClient(
        settings.home, SandboxResourceLimits(keep=False)
    ) as supervisor:
        yield FinishedEvalTrialSandboxCleaner(settings, conversations, supervisor)
