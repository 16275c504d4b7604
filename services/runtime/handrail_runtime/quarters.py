"""Makes a conversation's sandbox ready, with the right files and the right mount policy."""

import asyncio
import os
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from handrail_bus.session import Session
from handrail_bus.tasks import background
from handrail_runtime import fence
from handrail_runtime.checkpoints.screen import Screen
from handrail_runtime.config import RuntimeConfig
from handrail_runtime.custody import Custody
from handrail_runtime.fence import Fence
from handrail_runtime.fittings import Fittings
from handrail_runtime.guidance import Shelves, bundles, gather, pins
from handrail_runtime.sandboxes import BACK_ENDS, where_seen
from handrail_runtime.sandboxes.plan import Plan, Site
from handrail_runtime.sandboxes.pulling import have_image
from handrail_runtime.supervisor.client import Supervisor
from handrail_runtime.supervisor.protocol import sandbox_folder
from handrail_runtime.vault import Vault
from handrail_runtime.workspace import check_image, check_sandbox, read_policy
from handrail_schemas.due import Work
from handrail_schemas.events import Event
from handrail_schemas.limits import GUIDE_WARNINGS
from handrail_schemas.payloads import RepositoryPolicy
from handrail_schemas.policy import Policy, repository_warnings
from handrail_schemas.routines import rights

SLOW_SECONDS = 1.0


class Quarters:
    """Finds or starts one conversation's sandbox, and reads its project's configuration."""

    def __init__(
        self,
        session: Session,
        config: RuntimeConfig,
        supervisor: Supervisor,
        custody: Custody,
        vault: Vault,
    ) -> None:
        self._session, self._state, self._config = session, session.state, config
        self._supervisor, self._custody, self._vault = supervisor, custody, vault
        self._fittings = Fittings(session.state, session.log.blobs, config.data, session.tenant)
        self._fence: Fence | None = None
        self._outdated = True
        self._guarded: Path | None = None
        """The user's own folder, if the sandbox works in that folder."""
        self._had_repository = False
        self.image: str | None = None
        """The digest of the image that the sandbox was last known to run."""

    def see(self, event: Event) -> None:
        self._outdated |= event.actor in ("user", "parent") or event.kind == "restored"
        self._outdated |= self._state.cloning  # the sandbox of a clone has more rights

    @property
    def name(self) -> str:
        return self._custody.sandbox_name

    @property
    def policy(self) -> Policy:
        return self._config.policy.tightened_by(self._state.repository_policy)

    async def screen(self) -> Screen:
        masker = await self._vault.masker(self._custody.here)
        seen_at = self._session.settings.workspace
        return Screen(self.policy.denied_paths(writing=False), seen_at, masker)

    async def read_policy(self, work: Work) -> None:
        text = await asyncio.to_thread(read_policy, (await self._folder(work))[0])
        await self._session.append(RepositoryPolicy(text=text), "policy")

    async def read_guidance(self, work: Work) -> None:
        folder = (await self._folder(work))[0]  # first, so that its credentials are masked
        screen = await self.screen()
        shelves = Shelves(folder, self._config.data, screen)
        await self._fittings.fetch()
        plugins = await asyncio.to_thread(self._fittings.plugins, screen.masker)
        home, settings = self._config.guidance_home, self._session.settings
        guidance = await asyncio.to_thread(gather, shelves, home, screen.masker, settings, plugins)
        if ignored := repository_warnings(self._state.repository_policy or "")[:GUIDE_WARNINGS]:
            guidance = guidance.model_copy(update={"warnings": [*guidance.warnings, *ignored]})
        await self._session.append(guidance, "guidance")

    async def ready(self, work: Work) -> tuple[str, str | None]:
        """Make sure that the files are here and recorded, and that a sandbox is running.

        Returns the ids of the sandbox and of the workspace's copy.
        """
        folder, name, copy_id = await self._folder(work)
        screen = await self.screen()
        if standing := self._standing_fence(folder):
            found = await self._supervisor.find(name, standing.mark)
            if found.sandbox_id:
                self.image = found.image
                await self._custody.survey(screen)
                return found.sandbox_id, copy_id
        async with background(self._custody.survey(screen)) as recording:
            if self._image_name:
                await have_image(self._image_name, partial(self._session.show, work, "status"))
            async with self._saying(work, "Waiting for the sandbox to start"):
                sandbox_id = await self._open(name, folder, self._custody.in_a_copy)
            async with self._saying(work, "Recording the workspace"):
                await recording
        return sandbox_id, copy_id

    async def vacate(self) -> None:
        """End the sandbox and every process in it."""
        await self._supervisor.find(self.name, mark="vacated")

    def after_action(self) -> None:
        self._had_repository = bool(self._guarded and os.path.lexists(self._guarded / ".git"))

    @property
    def _image_name(self) -> str:
        return check_image(self._session.settings, self._config.images)

    def _standing_fence(self, folder: Path) -> Fence | None:
        if self._outdated or not self._fence or not self._fence.stands():
            return None
        made_by_the_user = self._guarded and not self._had_repository and (folder / ".git").exists()
        return None if made_by_the_user else self._fence

    async def _folder(self, work: Work) -> tuple[Path, str, str | None]:
        check_sandbox(self._session.settings.sandbox, self._config.allow_local)
        check_image(self._session.settings, self._config.images)
        async with self._saying(work, "Restoring the workspace", self._custody.located):
            return await self._custody.folder(), self.name, self._state.files.copy_id

    async def _open(self, name: str, folder: Path, copied: bool) -> str:
        self._fence, self._outdated = None, False
        await self._fittings.fetch()
        built, plan = await asyncio.to_thread(self._plan, name, folder, copied)
        found = await self._supervisor.find(name, built.mark)
        if found.replaced:  # a process in the old sandbox may have moved files meanwhile
            built, plan = await asyncio.to_thread(self._plan, name, folder, copied)
        since = self._state.created_at.timestamp() if self._state.created_at else 0
        sandbox_id = found.sandbox_id or await self._supervisor.open(name, plan, since)
        self.image = found.image or (plan.container.digest if plan.container else None)
        self._fence, self._guarded = built, folder if plan.defuse else None
        self._had_repository = os.path.lexists(folder / ".git")
        return sandbox_id

    def _plan(self, name: str, folder: Path, copied: bool) -> tuple[Fence, Plan]:
        settings, config = rights(self._state), self._config
        guarding = pins.frozen(self._state.guidance, folder)
        since = self._state.created_at.timestamp() if self._state.created_at else 0
        git = config.find_program("git", folder)
        built = fence.survey(
            folder, settings, self.policy, config.policy_file, not copied, guarding, since, git
        )
        site = Site(
            folder, sandbox_folder(config.data, name), config.data, config.find_program, fence=built
        )
        screen = Screen(self.policy.denied_paths(writing=False), settings.workspace)
        shown = bundles(
            Shelves(folder, config.data, screen), config.guidance_home, self._state.guidance
        )
        site = replace(site, bundles=shown, image=self._image_name)
        if copied:
            seen_at = where_seen(settings.sandbox, settings.workspace, folder)
            site = replace(site, workspace=seen_at, copy=folder)
        return built, self._fittings.fit(BACK_ENDS[settings.sandbox](site))

    def _saying(
        self, work: Work, what: str, needless: bool = False
    ) -> AbstractAsyncContextManager[object]:
        async def report_delay() -> None:
            await asyncio.sleep(SLOW_SECONDS)
            await self._session.show(work, "status", what)

        return nullcontext() if needless else background(report_delay())
