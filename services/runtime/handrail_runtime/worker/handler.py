"""The runtime's handler: it checks the verdict, claims the action and reports what happened.

An action starts at most once. The claim that counts on the log names one sandbox. No other sandbox
will take the action, and that one starts it only the first time that it is asked. So a worker that
finds an existing claim sends the same request as the claim's maker would, and gets either the real
result or "unknown".
"""

import asyncio
from base64 import b64encode
from contextlib import suppress
from functools import partial

from handrail_bus.worker.session import WorkerConversationSession
from handrail_common import telemetry
from handrail_core.secrets.credential_registry import SecretsToMaskProvider
from handrail_runtime.external_agent import external_agent_call
from handrail_runtime.protocol import RunActionRequest, unknown_outcome
from handrail_runtime.worker.config import RuntimeWorkerOperatorConfig
from handrail_runtime.worker.egress import EgressAuthorizer
from handrail_runtime.worker.files.upload_handler import write_upload
from handrail_runtime.worker.portals.opener import SandboxPortalOpener
from handrail_runtime.worker.provisioner import SandboxProvisioner
from handrail_runtime.worker.result_images import store_images
from handrail_runtime.worker.rewinds.rewinder import ConversationRewinder
from handrail_runtime.worker.secret_resolver import ConversationSecretResolver, SecretLookupError
from handrail_runtime.worker.storage.host_storage import HostWorkspaceStorage
from handrail_runtime.worker.storage.workspace_locator import (
    WorkspaceLocator,
    WorkspaceReplacedError,
)
from handrail_runtime.worker.storage.workspace_restorer import RestoreBlockedError
from handrail_runtime.worker.storage.workspace_sync import WorkspaceCheckpointSynchronizer
from handrail_runtime.worker.subagents import DelegateToolCallHandler
from handrail_runtime.worker.supervisor_client import HostSandboxSupervisorClient
from handrail_runtime.worker.tools import hook_jobs, log_tools, registered_tools
from handrail_runtime.worker.tools.take_changes import take_changes
from handrail_runtime.worker.verdict_check import verify_verdict
from handrail_schemas import tools
from handrail_schemas.errors import HandrailError
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import (
    ActionStartedPayload,
    CommandStoppedPayload,
    ObservationPayload,
)
from handrail_schemas.fold import budgets
from handrail_schemas.fold.due_work import (
    ApplyRewindWork,
    ExecuteActionWork,
    OpenSandboxPortalWork,
    SaveCheckpointWork,
    StopRunningCommandWork,
    Work,
    WriteUploadedFileWork,
    due,
)
from handrail_schemas.fold.state import ActionClaim, ConversationState, ToolCallState
from handrail_schemas.fold.system_actions import effective_settings
from handrail_schemas.tools import UnrunnableToolCallError

NEW_SANDBOX = (
    "This ran in a new sandbox. The earlier shell, its variables and background jobs, and files "
    "outside the workspace are gone."
)


class SandboxRuntimeWorkHandler:
    """Does the runtime's due work for one conversation."""

    def __init__(
        self,
        session: WorkerConversationSession,
        config: RuntimeWorkerOperatorConfig,
        supervisor: HostSandboxSupervisorClient,
        storage: HostWorkspaceStorage,
        registry: SecretsToMaskProvider,
    ) -> None:
        self._session = session
        self._config = config
        self._supervisor = supervisor
        self._storage, self._host = storage, storage.id
        self._locator = WorkspaceLocator(
            session, storage, config.data, config.roots, config.sandbox_limits.keep
        )
        self._workspace_sync = WorkspaceCheckpointSynchronizer(
            session, storage, config.data, self._locator
        )
        self._secret_resolver = ConversationSecretResolver(
            session, session.log.blobs, config.vault, registry
        )
        self._provisioner = SandboxProvisioner(
            session, config, supervisor, self._workspace_sync, self._secret_resolver
        )
        self._delegator = DelegateToolCallHandler(session, self._workspace_sync)
        self._portals = SandboxPortalOpener(
            session, config, supervisor, self._provisioner, self._workspace_sync, storage.id
        )
        self.rewinder = ConversationRewinder(
            session, config.data, supervisor, storage, self._workspace_sync, self._provisioner
        )

    @property
    def workspace_sync(self) -> WorkspaceCheckpointSynchronizer:
        return self._workspace_sync

    async def save_late_changes(self) -> str:
        return await self._workspace_sync.save_late_changes(self._provisioner.checkpoint_filter)

    def on_event(self, event: Event) -> None:
        self._workspace_sync.on_event(event)
        self._provisioner.on_event(event)
        self._delegator.on_event(event)

    async def handle(self, work: Work) -> None:
        try:
            await self._handle(work)
        except WorkspaceReplacedError:
            # The sandbox's jobs would go on writing in the folder that was moved.
            await self._provisioner.end_sandbox()
            raise

    async def _handle(self, work: Work) -> None:
        session = self._session
        if isinstance(work, ExecuteActionWork):
            async with self._portals.open_during_action(work):
                observation = await self._execute(work)
            if observation:
                claim = work.action.claim
                parent = claim.event_id if claim else None
                blobs = [image.blob for image in observation.images]
                await session.append(
                    observation, f"observation:{work.action.id}", parent, blobs=blobs
                )
        elif isinstance(work, StopRunningCommandWork):
            await self._supervisor.stop_command(self._provisioner.name, work.command.sandbox_id)
            changed = self._workspace_sync.changed(await self._provisioner.checkpoint_filter())
            await session.append(
                CommandStoppedPayload(action_id=work.command.action_id, changed=changed), work.id
            )
        elif isinstance(work, SaveCheckpointWork):
            while self._is_due(work):
                await self._workspace_sync.save(
                    await self._provisioner.checkpoint_filter(),
                    last=session.state.phase != "running",
                )
        elif isinstance(work, ApplyRewindWork):
            await self.rewinder.rewind(work.request)
        elif isinstance(work, WriteUploadedFileWork):
            while self._is_due(work):
                await write_upload(
                    work, session, self._config, self._workspace_sync, self._provisioner
                )
        elif isinstance(work, OpenSandboxPortalWork):
            await self._portals.open(work.action, work)
        elif session.state.repository_policy is None:
            await self._provisioner.read_policy(work)
        elif session.state.guidance is None:
            await self._provisioner.read_guidance(work)
        else:
            await self._provisioner.ready(work)
            await asyncio.Future()  # this work stays due until the model's first reply

    def _is_due(self, work: Work) -> bool:
        return (now := due(self._session.state, "runtime")) is not None and now.id == work.id

    async def _execute(self, work: ExecuteActionWork) -> ObservationPayload | None:
        session, action = self._session, work.action
        if why := verify_verdict(
            action, session.tenant, session.state.id, self._config.verdict_key()
        ):
            # If the action is claimed, another runtime accepted its verdict and may have run it.
            return (
                unknown_outcome(action.id, why).observation()
                if action.claim
                else _refused(action.id, why)
            )
        tool = tools.parse(action.call, session.state.tools.registered)
        names = {"gen_ai.tool.name": tool.name, "gen_ai.tool.call.id": action.id}
        telemetry.describe(
            f"execute_tool {tool.name}", names | {"gen_ai.operation.name": "execute_tool"}
        )
        try:
            while action.claim is None and self._is_due(work):
                with suppress(RestoreBlockedError):  # it is now claimed, or no longer due
                    await self._claim(work, tool)
        except (SecretLookupError, UnrunnableToolCallError) as error:
            return _refused(action.id, str(error))
        if action.claim is None or action.result:
            return None
        try:
            with self._workspace_sync.watching(action, tool):
                if isinstance(tool, tools.ApplySubagentChangesTool):
                    return await self._take_changes(work, tool, action.claim)
                if tool.sandboxed:
                    return await self._run(work, tool, action.claim)
                if isinstance(tool, tools.DelegateTool):
                    return await self._delegate(action, tool)
                if isinstance(tool, tools.UserFunctionTool):
                    return await self._function(action)
            output = await log_tools.answer(session, tool)
        except UnrunnableToolCallError as error:
            return ObservationPayload(action_id=action.id, outcome="failed", output=f"{error}.")
        return ObservationPayload(action_id=action.id, outcome="done", output=output)

    async def _claim(self, work: ExecuteActionWork, tool: tools.Tool) -> None:
        sandbox_id, copy_id = None, self._session.state.files.copy_id
        if tool.sandboxed:
            # This raises any configuration error before the claim.
            self._external_agent_fields(work.action)
            await self._secret_resolver.look_up(tool)
            sandbox_id, copy_id = await self._provisioner.ready(work)
        elif isinstance(tool, tools.DelegateTool | tools.UserFunctionTool):
            copy_id = (await self._provisioner.ready(work))[1]
        if isinstance(tool, tools.FinishTool | tools.DelegateTool):
            await self._workspace_sync.save_before_finish(
                await self._provisioner.checkpoint_filter()
            )
        elif isinstance(tool, tools.RunHooksSystemAction):
            hook_jobs.check(self._session.state, tool, await self._locator.ensure_folder())
        self._delegator.check(tool)
        started = ActionStartedPayload(
            action_id=work.action.id,
            sandbox_id=sandbox_id,
            host=self._host,
            copy_id=copy_id,
            sealing_key=self._config.sealing_key()
            if isinstance(tool, tools.UserFunctionTool)
            else "",
            image=self._provisioner.image if sandbox_id else None,
        )
        await self._session.append(started, f"started:{work.action.id}")

    async def _delegate(
        self, action: ToolCallState, call: tools.DelegateTool
    ) -> ObservationPayload:
        observation = await self._delegator.delegate(action, call)
        checkpoint_filter = await self._provisioner.checkpoint_filter()
        more = {
            "output": checkpoint_filter.masker.text(observation.output),
            "changed": self._workspace_sync.changed(checkpoint_filter),
        }
        return observation.model_copy(update=more)

    async def _take_changes(
        self, work: ExecuteActionWork, call: tools.ApplySubagentChangesTool, claim: ActionClaim
    ) -> ObservationPayload:
        if (folder := self._locator.existing_folder) is None:
            return unknown_outcome(work.action.id, "its workspace was lost").observation()
        await self._delegator.attachment(call)  # This raises if there is nothing to take.
        host = self._config, self._storage, self._provisioner
        try:
            output = await take_changes(self._session, *host, folder, call.conversation)
        except HandrailError as error:
            failed = await self._run(work, call, claim)  # leaves the diff in the sandbox
            why = (await self._provisioner.checkpoint_filter()).masker.text(str(error))
            return failed.model_copy(update={"output": f"{why}\n{failed.output}"})
        changed = self._workspace_sync.changed(await self._provisioner.checkpoint_filter())
        return ObservationPayload(
            action_id=work.action.id, outcome="done", output=output, changed=changed
        )

    async def _function(self, action: ToolCallState) -> ObservationPayload:
        key = self._config.vault.key()
        observation = await registered_tools.await_function(
            self._session, action, key, self._secret_resolver
        )
        changed = self._workspace_sync.changed(await self._provisioner.checkpoint_filter())
        return observation.model_copy(update={"changed": changed})

    async def _run(
        self, work: ExecuteActionWork, tool: tools.Tool, claim: ActionClaim
    ) -> ObservationPayload:
        action, folder = work.action, self._locator.existing_folder
        checkpoint_filter = await self._provisioner.checkpoint_filter(folder)
        run = RunActionRequest(
            name=self._provisioner.name,
            sandbox_id=claim.sandbox_id,
            claim=claim.seq,
            call=action.call,
            interrupted=action.interrupted,
            bound=self._secret_resolver.secrets_for(tool),
            masked=list(checkpoint_filter.masker.secrets),
            folder=str(folder or ""),
            attachment=await self._delegator.attachment(tool)
            or registered_tools.server_for(self._session.state, tool)
            or hook_jobs.attachment(self._session.state, tool)
            or _editor_attachment(self._session.state, tool),
            registered=[tool.spec] if isinstance(tool, tools.UserFunctionOrMcpTool) else [],
        )
        run = run.model_copy(update=self._external_agent_fields(action))
        show = partial(self._session.show, work, "output")
        interrupt = partial(self._supervisor.interrupt, run)
        async with (
            self._session.run_when(lambda: action.interrupted, interrupt),
            self._authorizer(run) as authorizer,
        ):
            report = await self._supervisor.run(run, show, authorizer.ask)
            self._provisioner.after_action()
        if report.outcome == "running":
            self._workspace_sync.note_job()
        observation = await store_images(report, self._session.log.blobs)
        notes = [*observation.notes, *map(checkpoint_filter.masker.text, authorizer.notes)]
        notes.append(claim.notice)
        if claim.replaces_sandbox:
            notes.append(NEW_SANDBOX)
        if ignored := tools.ignored_arguments(action.call):
            notes.append(f"{tool.name} has no {', '.join(ignored)}, so that was ignored.")
        more = {
            "notes": list(filter(None, notes)),
            "changed": self._workspace_sync.changed(checkpoint_filter),
        }
        return observation.model_copy(update=more)

    def _external_agent_fields(self, action: ToolCallState) -> dict[str, object]:
        if not tools.is_external_agent_call(action.call, settings := self._session.settings):
            return {}
        seconds = budgets.remaining(self._session.state, self._session.now).seconds
        call, attachment = external_agent_call(
            action, str(settings.agent), self._config.agents, seconds
        )
        return {"call": call, "attachment": attachment, "bound": {}}

    def _authorizer(self, run: RunActionRequest) -> EgressAuthorizer:
        """Make the authorizer for an action. Only the operator can allow a private address."""
        config = self._config
        named = [
            host for rule in config.policy.rules if rule.decision == "allow" for host in rule.host
        ]
        named += effective_settings(self._session.state).allow_hosts if config.roots is None else []
        private = [host for host in named if host.partition(":")[0] != "*"]
        answer = partial(self._supervisor.grant, run.name)
        return EgressAuthorizer(self._session, config.verdict_key(), private, answer)


def _refused(action_id: str, why: str) -> ObservationPayload:
    return ObservationPayload(action_id=action_id, outcome="refused", notes=[f"Not run: {why}."])


def _editor_attachment(state: ConversationState, tool: tools.Tool) -> str:
    """Return an editor call's attachment, which identifies the model reply that it is part of."""
    if not isinstance(tool, tools.FileEditorTool) or not state.actions:
        return ""
    return b64encode(state.actions[0].id.encode()).decode()
