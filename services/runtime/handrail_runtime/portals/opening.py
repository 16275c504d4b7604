"""Opens the portals that have been allowed. Opening one twice does no harm."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass

from handrail_bus.session import Session
from handrail_runtime.config import RuntimeConfig
from handrail_runtime.custody import Custody
from handrail_runtime.gate import objection
from handrail_runtime.outages import RETRY_SECONDS
from handrail_runtime.quarters import Quarters
from handrail_runtime.supervisor.client import Supervisor
from handrail_runtime.supervisor.protocol import SandboxFailed
from handrail_schemas.due import Execute, OpenPortal
from handrail_schemas.errors import HandrailError, Refused, Unavailable
from handrail_schemas.payloads import Destination, Opened
from handrail_schemas.state import Action
from handrail_schemas.values import well_formed


@dataclass(frozen=True)
class Opener:
    """Checks the verdict on each portal of a conversation, and has the supervisor open it."""

    session: Session
    config: RuntimeConfig
    supervisor: Supervisor
    quarters: Quarters
    custody: Custody
    host: str

    def beside(self, work: Execute) -> AbstractAsyncContextManager[None]:
        """Keep opening portals for as long as the action runs."""
        state = self.session.state

        def wanted() -> object:
            return state.portals and state.claimed and state.next_portal

        async def keep_opening() -> None:
            while True:
                await self.session.until(wanted)
                assert state.next_portal
                await self.open(state.next_portal, work)

        return self.session.beside(wanted, keep_opening)

    async def open(self, portal: Action, work: Execute | OpenPortal) -> None:
        while portal.id in self.session.state.portals:
            try:
                sandbox_id = await self._open(portal, work)
                opened = Opened(portal_id=portal.id, sandbox_id=sandbox_id, host=self.host)
                self.custody.note_job()
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)
                continue
            except HandrailError as error:
                opened = Opened(portal_id=portal.id, problem=well_formed(str(error)))
            await self.session.append(opened, f"opened:{portal.id}", portal.id)

    @property
    def _can_spare_jobs(self) -> bool:
        """Whether to reuse the last sandbox: it has jobs, and a new one would protect no more."""
        policy = self.quarters.policy
        fenced = policy.denied_paths(writing=False) or policy.denied_paths(writing=True)
        plans = policy.bound(self.session.settings).mode == "plan"
        if fenced or plans or not self.custody.is_where_last_recorded:
            return False
        return self.custody.may_have_jobs()

    async def _open(self, portal: Action, work: Execute | OpenPortal) -> str:
        session = self.session
        if why := objection(portal, session.tenant, session.state.id, self.config.verdict_key()):
            raise Refused(f"It was not opened: {why}.")
        destination = Destination.model_validate(portal.call.arguments)
        if (last := session.state.sandbox_id) and (destination.port or self._can_spare_jobs):
            # `ready` replaces a sandbox whose mount policy is out of date, which would end the
            # server.
            with suppress(SandboxFailed):
                await self.supervisor.unlock(self.quarters.name, last, destination)
                return last
        running = session.state.claimed
        if running and running.claim and running.claim.sandbox_id:
            sandbox_id = running.claim.sandbox_id
        else:
            sandbox_id, _ = await self.quarters.ready(work)
        masked = (await self.quarters.screen()).masker
        try:
            await self.supervisor.unlock(self.quarters.name, sandbox_id, destination)
        except HandrailError as error:
            raise Refused(masked.text(str(error))) from None
        return sandbox_id
