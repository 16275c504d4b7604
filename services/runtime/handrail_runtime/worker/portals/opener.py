"""Opens the portals that have been allowed. Opening one twice does no harm."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass

from handrail_bus.worker.session import WorkerConversationSession
from handrail_common.retry import RETRY_SECONDS
from handrail_runtime.protocol import SandboxOperationError
from handrail_runtime.worker.config import RuntimeWorkerOperatorConfig
from handrail_runtime.worker.provisioner import SandboxProvisioner
from handrail_runtime.worker.storage.workspace_sync import WorkspaceCheckpointSynchronizer
from handrail_runtime.worker.supervisor_client import HostSandboxSupervisorClient
from handrail_runtime.worker.verdict_check import verify_verdict
from handrail_schemas.errors import HandrailError, ServiceUnavailableError, StateConflictError
from handrail_schemas.events.payloads import SandboxPortalDestination, SandboxPortalOpenedPayload
from handrail_schemas.fold.due_work import ExecuteActionWork, OpenSandboxPortalWork
from handrail_schemas.fold.state import ToolCallState
from handrail_schemas.formats.json_values import well_formed


@dataclass(frozen=True)
class SandboxPortalOpener:
    """Checks the verdict on each portal of a conversation, and has the supervisor open it."""

    session: WorkerConversationSession
    config: RuntimeWorkerOperatorConfig
    supervisor: HostSandboxSupervisorClient
    provisioner: SandboxProvisioner
    workspace_sync: WorkspaceCheckpointSynchronizer
    host: str

    def open_during_action(self, work: ExecuteActionWork) -> AbstractAsyncContextManager[None]:
        """Keep opening portals for as long as the action runs."""
        state = self.session.state

        def wanted() -> object:
            return state.portals and state.claimed and state.next_portal

        async def keep_opening() -> None:
            while True:
                await self.session.until(wanted)
                assert state.next_portal
                await self.open(state.next_portal, work)

        return self.session.run_when(wanted, keep_opening)

    async def open(
        self, portal: ToolCallState, work: ExecuteActionWork | OpenSandboxPortalWork
    ) -> None:
        while portal.id in self.session.state.portals:
            try:
                sandbox_id = await self._open(portal, work)
                opened = SandboxPortalOpenedPayload(
                    portal_id=portal.id, sandbox_id=sandbox_id, host=self.host
                )
                self.workspace_sync.note_job()
            except ServiceUnavailableError:
                await asyncio.sleep(RETRY_SECONDS)
                continue
            except HandrailError as error:
                opened = SandboxPortalOpenedPayload(
                    portal_id=portal.id, problem=well_formed(str(error))
                )
            await self.session.append(opened, f"opened:{portal.id}", portal.id)

    @property
    def _can_spare_jobs(self) -> bool:
        """Whether to reuse the last sandbox: it has jobs, and a new one would protect no more."""
        policy = self.provisioner.policy
        fenced = policy.denied_paths(writing=False) or policy.denied_paths(writing=True)
        plans = policy.restrict(self.session.settings).mode == "plan"
        if fenced or plans or not self.workspace_sync.locator.is_where_last_recorded:
            return False
        return self.workspace_sync.may_have_jobs()

    async def _open(
        self, portal: ToolCallState, work: ExecuteActionWork | OpenSandboxPortalWork
    ) -> str:
        session = self.session
        if why := verify_verdict(
            portal, session.tenant, session.state.id, self.config.verdict_key()
        ):
            raise StateConflictError(f"It was not opened: {why}.")
        destination = SandboxPortalDestination.model_validate(portal.call.arguments)
        if (last := session.state.sandbox.id) and (destination.port or self._can_spare_jobs):
            # `ready` replaces a sandbox whose mount policy is out of date, which would end the
            # server.
            with suppress(SandboxOperationError):
                await self.supervisor.open_portal(self.provisioner.name, last, destination)
                return last
        running = session.state.claimed
        if running and running.claim and running.claim.sandbox_id:
            sandbox_id = running.claim.sandbox_id
        else:
            sandbox_id, _ = await self.provisioner.ready(work)
        masked = (await self.provisioner.checkpoint_filter()).masker
        try:
            await self.supervisor.open_portal(self.provisioner.name, sandbox_id, destination)
        except HandrailError as error:
            raise StateConflictError(masked.text(str(error))) from None
        return sandbox_id
