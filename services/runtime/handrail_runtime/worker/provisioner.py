"""Makes a conversation's sandbox ready, with the right files and the right mount policy."""

import asyncio
import os
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from handrail_bus.worker.session import WorkerConversationSession
from handrail_common.tasks import background
from handrail_runtime.backends import BACKENDS, mount_policy, path_in_sandbox
from handrail_runtime.backends.mount_policy import SandboxPathAndNetworkPolicy
from handrail_runtime.backends.plan import SandboxLaunchPlan, SandboxSpec
from handrail_runtime.project_config import InstructionFileReader, bundles, load_project_config
from handrail_runtime.project_config.hooks import pins
from handrail_runtime.protocol import sandbox_folder
from handrail_runtime.worker.config import RuntimeWorkerOperatorConfig
from handrail_runtime.worker.image_pull import ensure_image
from handrail_runtime.worker.sandbox_assets import SandboxPluginAndGitHookInstaller
from handrail_runtime.worker.secret_resolver import ConversationSecretResolver
from handrail_runtime.worker.storage.workspace_sync import WorkspaceCheckpointSynchronizer
from handrail_runtime.worker.supervisor_client import HostSandboxSupervisorClient
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import RepositorySecurityPolicyPayload
from handrail_schemas.fold.due_work import Work
from handrail_schemas.fold.system_actions import effective_settings
from handrail_schemas.limits import GUIDE_WARNINGS
from handrail_schemas.policy.policy_file import SecurityPolicy, repository_warnings
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from handrail_workspace.host_checks import check_image, check_sandbox, read_policy

SLOW_SECONDS = 1.0


class SandboxProvisioner:
    """Finds or starts one conversation's sandbox, and reads its project's configuration."""

    def __init__(
        self,
        session: WorkerConversationSession,
        config: RuntimeWorkerOperatorConfig,
        supervisor: HostSandboxSupervisorClient,
        workspace_sync: WorkspaceCheckpointSynchronizer,
        vault: ConversationSecretResolver,
    ) -> None:
        self._session, self._state, self._config = session, session.state, config
        self._supervisor, self._workspace_sync, self._secret_resolver = (
            supervisor,
            workspace_sync,
            vault,
        )
        self._assets = SandboxPluginAndGitHookInstaller(
            session.state, session.log.blobs, config.data, session.tenant
        )
        self._mount_policy: SandboxPathAndNetworkPolicy | None = None
        self._outdated = True
        self._guarded: Path | None = None
        """The user's own folder, if the sandbox works in that folder."""
        self._had_repository = False
        self.image: str | None = None
        """The digest of the image that the sandbox was last known to run."""

    def on_event(self, event: Event) -> None:
        self._outdated |= event.actor in ("user", "parent") or event.kind == "restored"
        self._outdated |= self._state.cloning  # the sandbox of a clone has more rights

    @property
    def name(self) -> str:
        return self._workspace_sync.locator.sandbox_name

    @property
    def policy(self) -> SecurityPolicy:
        return self._config.policy.tightened_by(self._state.repository_policy)

    async def checkpoint_filter(self, folder: Path | None = None) -> CheckpointPathFilter:
        """A caller that has just found the workspace's `folder` can spare a second search."""
        masker = await self._secret_resolver.masker(
            folder or self._workspace_sync.locator.existing_folder
        )
        seen_at = self._session.settings.workspace
        return CheckpointPathFilter(self.policy.denied_paths(writing=False), seen_at, masker)

    async def read_policy(self, work: Work) -> None:
        text = await asyncio.to_thread(read_policy, (await self._folder(work))[0])
        await self._session.append(RepositorySecurityPolicyPayload(text=text), "policy")

    async def read_guidance(self, work: Work) -> None:
        folder = (await self._folder(work))[0]  # first, so that its credentials are masked
        checkpoint_filter = await self.checkpoint_filter()
        reader = InstructionFileReader(folder, self._config.data, checkpoint_filter)
        await self._assets.fetch()
        plugins = await asyncio.to_thread(self._assets.plugins, checkpoint_filter.masker)
        home, settings = self._config.guidance_home, self._session.settings
        guidance = await asyncio.to_thread(
            load_project_config, reader, home, checkpoint_filter.masker, settings, plugins
        )
        if ignored := repository_warnings(self._state.repository_policy or "")[:GUIDE_WARNINGS]:
            guidance = guidance.model_copy(update={"warnings": [*guidance.warnings, *ignored]})
        await self._session.append(guidance, "guidance")

    async def ready(self, work: Work) -> tuple[str, str | None]:
        """Make sure that the files are here and recorded, and that a sandbox is running.

        Returns the ids of the sandbox and of the workspace's copy.
        """
        folder, name, copy_id = await self._folder(work)
        checkpoint_filter = await self.checkpoint_filter(folder)
        if current_policy := self._current_mount_policy(folder):
            found = await self._supervisor.find(name, current_policy.mark)
            if found.sandbox_id:
                self.image = found.image
                await self._workspace_sync.record_outside_changes(checkpoint_filter)
                return found.sandbox_id, copy_id
        async with background(
            self._workspace_sync.record_outside_changes(checkpoint_filter)
        ) as recording:
            if self._image_name:
                await ensure_image(self._image_name, partial(self._session.show, work, "status"))
            async with self._status_if_slow(work, "Waiting for the sandbox to start"):
                sandbox_id = await self._open(name, folder, self._workspace_sync.locator.in_a_copy)
            async with self._status_if_slow(work, "Recording the workspace"):
                await recording
        return sandbox_id, copy_id

    async def end_sandbox(self) -> None:
        """End the sandbox and every process in it."""
        await self._supervisor.find(self.name, mark="vacated")

    def after_action(self) -> None:
        self._had_repository = bool(self._guarded and os.path.lexists(self._guarded / ".git"))

    @property
    def _image_name(self) -> str:
        return check_image(self._session.settings, self._config.images)

    def _current_mount_policy(self, folder: Path) -> SandboxPathAndNetworkPolicy | None:
        if self._outdated or not self._mount_policy or not self._mount_policy.is_current():
            return None
        made_by_the_user = self._guarded and not self._had_repository and (folder / ".git").exists()
        return None if made_by_the_user else self._mount_policy

    async def _folder(self, work: Work) -> tuple[Path, str, str | None]:
        check_sandbox(self._session.settings.sandbox, self._config.allow_local)
        check_image(self._session.settings, self._config.images)
        async with self._status_if_slow(
            work, "Restoring the workspace", self._workspace_sync.locator.located
        ):
            return (
                await self._workspace_sync.locator.ensure_folder(),
                self.name,
                self._state.files.copy_id,
            )

    async def _open(self, name: str, folder: Path, copied: bool) -> str:
        self._mount_policy, self._outdated = None, False
        await self._assets.fetch()
        built, plan = await asyncio.to_thread(self._plan, name, folder, copied)
        found = await self._supervisor.find(name, built.mark)
        if found.replaced:  # a process in the old sandbox may have moved files meanwhile
            built, plan = await asyncio.to_thread(self._plan, name, folder, copied)
        since = self._state.created_at.timestamp() if self._state.created_at else 0
        sandbox_id = found.sandbox_id or await self._supervisor.open(name, plan, since)
        self.image = found.image or (plan.container.digest if plan.container else None)
        self._mount_policy, self._guarded = built, folder if plan.defuse else None
        self._had_repository = os.path.lexists(folder / ".git")
        return sandbox_id

    def _plan(
        self, name: str, folder: Path, copied: bool
    ) -> tuple[SandboxPathAndNetworkPolicy, SandboxLaunchPlan]:
        settings, config = effective_settings(self._state), self._config
        guarding = pins.read_only_paths(self._state.guidance, folder)
        since = self._state.created_at.timestamp() if self._state.created_at else 0
        git = config.find_program("git", folder)
        built = mount_policy.build_mount_policy(
            folder, settings, self.policy, config.policy_file, not copied, guarding, since, git
        )
        spec = SandboxSpec(
            folder,
            sandbox_folder(config.data, name),
            config.data,
            config.find_program,
            mount_policy=built,
        )
        checkpoint_filter = CheckpointPathFilter(
            self.policy.denied_paths(writing=False), settings.workspace
        )
        shown = bundles(
            InstructionFileReader(folder, config.data, checkpoint_filter),
            config.guidance_home,
            self._state.guidance,
        )
        spec = replace(spec, bundles=shown, image=self._image_name)
        if copied:
            seen_at = path_in_sandbox(settings.sandbox, settings.workspace, folder)
            spec = replace(spec, workspace=seen_at, copy=folder)
        return built, self._assets.add_to(BACKENDS[settings.sandbox](spec))

    def _status_if_slow(
        self, work: Work, what: str, needless: bool = False
    ) -> AbstractAsyncContextManager[object]:
        async def report_delay() -> None:
            await asyncio.sleep(SLOW_SECONDS)
            await self._session.show(work, "status", what)

        return nullcontext() if needless else background(report_delay())
