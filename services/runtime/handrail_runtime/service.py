"""The runtime's handler: it checks the verdict, claims the action and reports what happened.

An action starts at most once. The claim that counts on the log names one sandbox. No other sandbox
will take the action, and that one starts it only the first time that it is asked. So a worker that
finds an existing claim sends the same request as the claim's maker would, and gets either the real
result or "unknown".
"""

import asyncio
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from handrail_bus import sealing, telemetry
from handrail_bus.log import Log
from handrail_bus.queries import answering
from handrail_bus.session import Session
from handrail_bus.tasks import background
from handrail_bus.worker import Duty, Worker
from handrail_runtime import desk, hook_jobs, registered
from handrail_runtime.changesets.transaction import recover_all
from handrail_runtime.cleanup import keep_cleaning_up
from handrail_runtime.config import RuntimeConfig
from handrail_runtime.credentials.registry import CredentialRegistry
from handrail_runtime.custody import Custody, WorkspaceChanged
from handrail_runtime.delegation import Parent
from handrail_runtime.disk import Disk
from handrail_runtime.files.counter import counter
from handrail_runtime.files.placing import place
from handrail_runtime.gate import objection
from handrail_runtime.guests.terms import as_errand
from handrail_runtime.late_saver import LateSaver
from handrail_runtime.network.warden import Warden
from handrail_runtime.pictures import stored
from handrail_runtime.portals.opening import Opener
from handrail_runtime.portals.switchboard import switchboard
from handrail_runtime.quarters import Quarters
from handrail_runtime.rewind_previews import rewind_previews
from handrail_runtime.rewinder import Rewinder
from handrail_runtime.supervisor.client import Supervisor
from handrail_runtime.supervisor.protocol import Run, unknown
from handrail_runtime.take_changes import take_changes
from handrail_runtime.tools import viewed
from handrail_runtime.typed_text import mask_typed_text, saved_fingerprints
from handrail_runtime.vault import LookupFailed, Vault
from handrail_runtime.workspace import BadWorkspace, check_workspace, folder_id
from handrail_schemas import budgets, subjects, tools
from handrail_schemas.due import (
    Execute,
    OpenPortal,
    PlaceUpload,
    Revert,
    Save,
    StopCommand,
    Work,
    due,
)
from handrail_schemas.errors import HandrailError
from handrail_schemas.events import Event
from handrail_schemas.payloads import Observation, Started, Stopped
from handrail_schemas.routines import rights
from handrail_schemas.state import Action, Claim
from handrail_schemas.tools import Impossible
from handrail_schemas.transient import FolderAnswer, FolderQuery, SealingKey

NEW_SANDBOX = (
    "This ran in a new sandbox. The earlier shell, its variables and background jobs, and files "
    "outside the workspace are gone."
)


@asynccontextmanager
async def serve(log: Log, duty: Duty, config: RuntimeConfig) -> AsyncIterator[None]:
    async def folder(data: bytes) -> FolderAnswer:
        asked = FolderQuery.model_validate_json(data)
        with suppress(BadWorkspace):
            ours = check_workspace(asked.path, config.data, config.roots)
            return FolderAnswer(in_place=folder_id(ours) == asked.folder_id)
        return FolderAnswer(in_place=False)

    async def key(_: bytes) -> SealingKey:
        return SealingKey(public=_sealing_key(config))

    find_git = partial(config.find_program, "git")
    await asyncio.to_thread(recover_all, config.data)
    async with AsyncExitStack() as exits:
        supervisor = await exits.enter_async_context(Supervisor(config.data, config.terms))
        disk = await exits.enter_async_context(
            Disk(config.data, log.tenant, log.blobs, find_git, config.terms.idle_seconds)
        )
        registry = await exits.enter_async_context(
            CredentialRegistry(log, config.data, config.vault.key)
        )
        for answer in (folder, key) if duty.pool == subjects.SHARED_POOL else ():
            subject = subjects.query(log.tenant, answer.__name__)
            await exits.enter_async_context(answering(log.connection, subject, answer))
        if duty.pool == subjects.SHARED_POOL:
            await exits.enter_async_context(counter(log, config, disk, registry))
            subject = subjects.query(log.tenant, "mask")
            mask = partial(mask_typed_text, log, config.vault, registry)
            await exits.enter_async_context(answering(log.connection, subject, mask))
            subject = subjects.query(log.tenant, "fingerprints")
            fingerprints = partial(saved_fingerprints, config.vault, registry)
            await exits.enter_async_context(answering(log.connection, subject, fingerprints))
            await exits.enter_async_context(background(keep_cleaning_up(log, config.data)))
            await exits.enter_async_context(switchboard(log.connection, supervisor, disk.id))
        handler = partial(
            RuntimeHandler, config=config, supervisor=supervisor, disk=disk, registry=registry
        )
        late_saver = LateSaver(log, disk, handler)
        await exits.enter_async_context(late_saver.running(duty.pool == subjects.SHARED_POOL))
        previews = rewind_previews(log, duty.pool, disk.id, lambda each: handler(each).rewinder)
        await exits.enter_async_context(previews)
        async with Worker(log, "runtime", duty, handler, host=disk.id).running():
            yield


class RuntimeHandler:
    """Does the runtime's due work for one conversation."""

    def __init__(
        self,
        session: Session,
        config: RuntimeConfig,
        supervisor: Supervisor,
        disk: Disk,
        registry: CredentialRegistry,
    ) -> None:
        self._session = session
        self._config = config
        self._supervisor = supervisor
        self._disk, self._host = disk, disk.id
        self._custody = Custody(session, disk, config.data, config.roots, config.terms.keep)
        self._vault = Vault(session, session.log.blobs, config.vault, registry)
        self._quarters = Quarters(session, config, supervisor, self._custody, self._vault)
        self._parent = Parent(session, self._custody)
        self._portals = Opener(session, config, supervisor, self._quarters, self._custody, disk.id)
        self.rewinder = Rewinder(
            session, config.data, supervisor, disk, self._custody, self._quarters
        )

    @property
    def custody(self) -> Custody:
        return self._custody

    async def save_late_changes(self) -> str:
        return await self._custody.save_late_changes(self._quarters.screen)

    def see(self, event: Event) -> None:
        self._custody.see(event)
        self._quarters.see(event)
        self._parent.see(event)

    async def handle(self, work: Work) -> None:
        try:
            await self._handle(work)
        except WorkspaceChanged:
            await self._quarters.vacate()  # its jobs would write on in the folder that was moved
            raise

    async def _handle(self, work: Work) -> None:
        session = self._session
        if isinstance(work, Execute):
            async with self._portals.beside(work):
                observation = await self._execute(work)
            if observation:
                claim = work.action.claim
                parent = claim.event_id if claim else None
                blobs = [image.blob for image in observation.images]
                await session.append(
                    observation, f"observation:{work.action.id}", parent, blobs=blobs
                )
        elif isinstance(work, StopCommand):
            await self._supervisor.stop_command(self._quarters.name, work.command.sandbox_id)
            changed = self._custody.changed(await self._quarters.screen())
            await session.append(
                Stopped(action_id=work.command.action_id, changed=changed), work.id
            )
        elif isinstance(work, Save):
            while self._is_due(work):
                await self._custody.save(
                    await self._quarters.screen(), last=session.state.phase != "running"
                )
        elif isinstance(work, Revert):
            await self.rewinder.rewind(work.asked)
        elif isinstance(work, PlaceUpload):
            while self._is_due(work):
                await place(work, session, self._config, self._custody, self._quarters)
        elif isinstance(work, OpenPortal):
            await self._portals.open(work.action, work)
        elif session.state.repository_policy is None:
            await self._quarters.read_policy(work)
        elif session.state.guidance is None:
            await self._quarters.read_guidance(work)
        else:
            await self._quarters.ready(work)
            await asyncio.Future()  # this work stays due until the model's first reply

    def _is_due(self, work: Work) -> bool:
        return (now := due(self._session.state, "runtime")) is not None and now.id == work.id

    async def _execute(self, work: Execute) -> Observation | None:
        session, action = self._session, work.action
        if why := objection(action, session.tenant, session.state.id, self._config.verdict_key()):
            # If the action is claimed, another runtime accepted its verdict and may have run it.
            return (
                unknown(action.id, why).observation() if action.claim else _refused(action.id, why)
            )
        tool = tools.parse(action.call, session.state.registered)
        names = {"gen_ai.tool.name": tool.name, "gen_ai.tool.call.id": action.id}
        telemetry.describe(
            f"execute_tool {tool.name}", names | {"gen_ai.operation.name": "execute_tool"}
        )
        try:
            while action.claim is None and self._is_due(work):
                await self._claim(work, tool)
        except (LookupFailed, Impossible) as error:
            return _refused(action.id, str(error))
        if action.claim is None or action.result:
            return None
        try:
            with self._custody.watching(action, tool):
                if isinstance(tool, tools.TakeChanges):
                    return await self._take_changes(work, tool, action.claim)
                if tool.sandboxed:
                    return await self._run(work, tool, action.claim)
                if isinstance(tool, tools.Delegate):
                    return await self._delegate(action, tool)
                if isinstance(tool, tools.Function):
                    return await self._function(action)
            output = await desk.answer(session, tool)
        except Impossible as error:
            return Observation(action_id=action.id, outcome="failed", output=f"{error}.")
        return Observation(action_id=action.id, outcome="done", output=output)

    async def _claim(self, work: Execute, tool: tools.Tool) -> None:
        sandbox_id, copy_id = None, self._session.state.files.copy_id
        if tool.sandboxed:
            self._for_a_guest(work.action)  # this raises any configuration error before the claim
            await self._vault.look_up(tool)
            sandbox_id, copy_id = await self._quarters.ready(work)
        elif isinstance(tool, tools.Delegate | tools.Function):
            copy_id = (await self._quarters.ready(work))[1]
        if isinstance(tool, tools.Finish | tools.Delegate):
            await self._custody.take_last_look(await self._quarters.screen())
        elif isinstance(tool, tools.RunHooks):
            hook_jobs.check(self._session.state, tool, await self._custody.folder())
        self._parent.check(tool)
        started = Started(
            action_id=work.action.id,
            sandbox_id=sandbox_id,
            host=self._host,
            copy_id=copy_id,
            sealing_key=_sealing_key(self._config) if isinstance(tool, tools.Function) else "",
            image=self._quarters.image if sandbox_id else None,
        )
        await self._session.append(started, f"started:{work.action.id}")

    async def _delegate(self, action: Action, call: tools.Delegate) -> Observation:
        observation = await self._parent.delegate(action, call)
        screen = await self._quarters.screen()
        more = {
            "output": screen.masker.text(observation.output),
            "changed": self._custody.changed(screen),
        }
        return observation.model_copy(update=more)

    async def _take_changes(
        self, work: Execute, call: tools.TakeChanges, claim: Claim
    ) -> Observation:
        if (folder := self._custody.here) is None:
            return unknown(work.action.id, "its workspace was lost").observation()
        await self._parent.attachment(call)  # raises Impossible if there is nothing to take
        host = self._config, self._disk, self._quarters
        try:
            output = await take_changes(self._session, *host, folder, call.conversation)
        except HandrailError as error:
            failed = await self._run(work, call, claim)  # leaves the diff in the sandbox
            why = (await self._quarters.screen()).masker.text(str(error))
            return failed.model_copy(update={"output": f"{why}\n{failed.output}"})
        changed = self._custody.changed(await self._quarters.screen())
        return Observation(action_id=work.action.id, outcome="done", output=output, changed=changed)

    async def _function(self, action: Action) -> Observation:
        key = self._config.vault.key()
        observation = await registered.await_function(self._session, action, key, self._vault)
        changed = self._custody.changed(await self._quarters.screen())
        return observation.model_copy(update={"changed": changed})

    async def _run(self, work: Execute, tool: tools.Tool, claim: Claim) -> Observation:
        action, screen = work.action, await self._quarters.screen()
        run = Run(
            name=self._quarters.name,
            sandbox_id=claim.sandbox_id,
            claim=claim.seq,
            call=action.call,
            interrupted=action.interrupted,
            bound=self._vault.bound(tool),
            masked=list(screen.masker.secrets),
            folder=str(self._custody.here or ""),
            attachment=await self._parent.attachment(tool)
            or registered.server_for(self._session.state, tool)
            or hook_jobs.attachment(self._session.state, tool)
            or viewed.reply_of(self._session.state, tool),
            registered=[tool.spec] if isinstance(tool, tools.Registered) else [],
        )
        run = run.model_copy(update=self._for_a_guest(action))
        show = partial(self._session.show, work, "output")
        interrupt = partial(self._supervisor.interrupt, run)
        async with (
            self._session.beside(lambda: action.interrupted, interrupt),
            self._warden(run) as warden,
        ):
            report = await self._supervisor.run(run, show, warden.ask)
            self._quarters.after_action()
        if report.outcome == "running":
            self._custody.note_job()
        observation = await stored(report, self._session.log.blobs)
        notes = [*observation.notes, *map(screen.masker.text, warden.notes)]
        notes.append(claim.notice)
        if claim.replaces_sandbox:
            notes.append(NEW_SANDBOX)
        if ignored := tools.ignored_arguments(action.call):
            notes.append(f"{tool.name} has no {', '.join(ignored)}, so that was ignored.")
        more = {"notes": list(filter(None, notes)), "changed": self._custody.changed(screen)}
        return observation.model_copy(update=more)

    def _for_a_guest(self, action: Action) -> dict[str, object]:
        if not tools.is_a_guests(action.call, settings := self._session.settings):
            return {}
        seconds = budgets.left(self._session.state, self._session.now).seconds
        call, attachment = as_errand(action, str(settings.agent), self._config.agents, seconds)
        return {"call": call, "attachment": attachment, "bound": {}}

    def _warden(self, run: Run) -> Warden:
        """Make the authorizer for an action. Only the operator can allow a private address."""
        config = self._config
        named = [
            host for rule in config.policy.rules if rule.decision == "allow" for host in rule.host
        ]
        named += rights(self._session.state).allow_hosts if config.roots is None else []
        private = [host for host in named if host.partition(":")[0] != "*"]
        answer = partial(self._supervisor.grant, run.name)
        return Warden(self._session, config.verdict_key(), private, answer)


def _sealing_key(config: RuntimeConfig) -> str:
    return b64encode(sealing.public_half(config.vault.key())).decode()


def _refused(action_id: str, why: str) -> Observation:
    return Observation(action_id=action_id, outcome="refused", notes=[f"Not run: {why}."])
