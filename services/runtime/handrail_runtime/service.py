"""The runtime's handler: check the verdict, claim the action, report what happened.

An action starts at most once. The claim that counts on the log names one sandbox. No other will
take the action, and that one starts it only the first time that it is asked. So a worker that
finds a claim already made asks just as its maker would, and gets the real result or "unknown".
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from handrail_bus import telemetry
from handrail_bus.log import Log
from handrail_bus.queries import answering
from handrail_bus.session import Session
from handrail_bus.tasks import background
from handrail_bus.worker import Duty, Worker
from handrail_runtime.custody import Custody
from handrail_runtime.disk import Disk
from handrail_runtime.gate import objection
from handrail_runtime.sandboxes import BACK_ENDS, where_seen
from handrail_runtime.sandboxes.plan import Plan, Site
from handrail_runtime.supervisor.client import Supervisor
from handrail_runtime.supervisor.protocol import Run, sandbox_folder, unknown
from handrail_runtime.workspace import BadWorkspace, check_sandbox, check_workspace, folder_id
from handrail_schemas import subjects, tools
from handrail_schemas.due import Execute, Save, Work, due
from handrail_schemas.events import Event
from handrail_schemas.payloads import Observation, Started
from handrail_schemas.transient import FolderAnswer, FolderQuery

SLOW_START_SECONDS = 1.0
NEW_SANDBOX = (
    "This ran in a new sandbox. The earlier shell, its variables and background jobs, and files "
    "outside the workspace are gone."
)


@dataclass(frozen=True)
class RuntimeConfig:
    data: Path
    verdict_key: Callable[[], bytes]
    """Gives the security service's public key."""
    find_program: Callable[[str, Path], str]
    roots: Sequence[Path] | None
    """The folders that conversations may use. None allows any."""
    allow_local: bool
    keep_sandboxes: bool
    """Other workers come after this one: leave them its sandboxes, and take over their files."""
    idle_seconds: float


@asynccontextmanager
async def serve(log: Log, duty: Duty, config: RuntimeConfig) -> AsyncIterator[None]:
    async def can_use(data: bytes) -> FolderAnswer:
        asked = FolderQuery.model_validate_json(data)
        with suppress(BadWorkspace):
            folder = check_workspace(asked.path, config.data, config.roots)
            return FolderAnswer(in_place=folder_id(folder) == asked.folder_id)
        return FolderAnswer(in_place=False)

    find_git = partial(config.find_program, "git")
    async with AsyncExitStack() as exits:
        supervisor = await exits.enter_async_context(
            Supervisor(config.data, config.keep_sandboxes, config.idle_seconds)
        )
        disk = await exits.enter_async_context(
            Disk(config.data, log.tenant, log.blobs, find_git, config.idle_seconds)
        )
        if duty.pool == subjects.SHARED_POOL:
            subject = subjects.query(log.tenant, "folder")
            await exits.enter_async_context(answering(log.connection, subject, can_use))
        handler = partial(RuntimeHandler, config=config, supervisor=supervisor, disk=disk)
        async with Worker(log, "runtime", duty, handler, host=disk.id).running():
            yield


class RuntimeHandler:
    def __init__(
        self, session: Session, config: RuntimeConfig, supervisor: Supervisor, disk: Disk
    ) -> None:
        self._session = session
        self._config = config
        self._supervisor = supervisor
        self._host = disk.id
        self._custody = Custody(session, disk, config.data, config.roots, config.keep_sandboxes)
        self._opened = False

    def see(self, event: Event) -> None:
        self._custody.see(event)

    async def handle(self, work: Work) -> None:
        session = self._session
        if isinstance(work, Execute):
            if observation := await self._execute(work):
                claim = work.action.claim
                parent = claim.event_id if claim else None
                await session.append(observation, f"observation:{work.action.id}", parent)
        elif isinstance(work, Save):
            while self._is_due(work):
                await self._custody.save()
        else:
            await self._get_ready(work)
            await asyncio.Future()  # being ready is due until the model's first reply

    @property
    def _name(self) -> str:
        """Of the sandbox. Each copy of the workspace has its own."""
        state = self._session.state
        return ".".join(filter(None, [self._session.tenant, state.id, state.files.copy_id]))

    def _is_due(self, work: Work) -> bool:
        return (now := due(self._session.state, "runtime")) is not None and now.id == work.id

    async def _execute(self, work: Execute) -> Observation | None:
        session, action = self._session, work.action
        if why := objection(action, session.tenant, session.state.id, self._config.verdict_key()):
            if action.claim:  # by a runtime that saw no objection
                return unknown(action.id, why)
            return Observation(action_id=action.id, outcome="refused", notes=[f"Not run: {why}."])
        tool = tools.parse(action.call)
        names = {"gen_ai.tool.name": tool.name, "gen_ai.tool.call.id": action.id}
        telemetry.describe(
            f"execute_tool {tool.name}", names | {"gen_ai.operation.name": "execute_tool"}
        )
        while action.claim is None and self._is_due(work):
            await self._claim(work, needs_sandbox=not isinstance(tool, tools.Finish))
        if action.claim is None or action.result:
            return None
        if isinstance(tool, tools.Finish):
            return Observation(action_id=action.id, outcome="done", output=tool.message)

        run = Run(
            name=self._name,
            sandbox_id=action.claim.sandbox_id,
            claim=action.claim.seq,
            call=action.call,
            interrupted=action.interrupted,
        )
        async with background(self._pass_on_interrupt(work, run)):
            observation = await self._supervisor.run(run, partial(session.show, work, "output"))
        notes = [
            *observation.notes,
            action.claim.notice,
            NEW_SANDBOX * action.claim.replaces_sandbox,
        ]
        if ignored := tools.ignored_arguments(action.call):
            notes.append(f"{tool.name} has no {', '.join(ignored)}, so that was ignored.")
        more = {"notes": list(filter(None, notes)), "changed": self._custody.changed()}
        return observation.model_copy(update=more)

    async def _claim(self, work: Execute, needs_sandbox: bool) -> None:
        if needs_sandbox:
            sandbox_id, copy_id = await self._get_ready(work)
        else:
            await self._custody.take_last_look()
            sandbox_id, copy_id = None, self._session.state.files.copy_id
        started = Started(
            action_id=work.action.id, sandbox_id=sandbox_id, host=self._host, copy_id=copy_id
        )
        await self._session.append(started, f"started:{work.action.id}")

    async def _pass_on_interrupt(self, work: Execute, run: Run) -> None:
        await self._session.until(lambda: work.action.interrupted)
        await self._supervisor.interrupt(run)

    async def _get_ready(self, work: Work) -> tuple[str, str | None]:
        """Have the files here and recorded. Gives their sandbox, and which copy they are."""
        check_sandbox(self._session.settings.sandbox, self._config.allow_local)
        async with self._saying(work, "Restoring the workspace", self._custody.located):
            folder = await self._custody.folder()
            name, copy_id = self._name, self._session.state.files.copy_id
        if self._opened and (sandbox_id := await self._supervisor.find(name)):
            await self._custody.survey()
            return sandbox_id, copy_id
        async with background(self._custody.survey()) as survey:
            async with self._saying(work, "Waiting for the sandbox to start"):
                plan = await asyncio.to_thread(self._make_plan, name, folder, bool(copy_id))
                self._opened = True
                sandbox_id = await self._supervisor.open(name, plan)
            async with self._saying(work, "Recording the workspace"):
                await survey
        return sandbox_id, copy_id

    def _saying(
        self, work: Work, what: str, needless: bool = False
    ) -> AbstractAsyncContextManager[object]:
        async def report_delay() -> None:
            await asyncio.sleep(SLOW_START_SECONDS)
            await self._session.show(work, "status", what)

        return nullcontext() if needless else background(report_delay())

    def _make_plan(self, name: str, folder: Path, copied: bool) -> Plan:
        settings, config = self._session.settings, self._config
        site = Site(
            workspace=where_seen(settings.sandbox, settings.workspace, folder)
            if copied
            else folder,
            folder=sandbox_folder(config.data, name),
            data=config.data,
            find_program=config.find_program,
            copy=folder if copied else None,
        )
        return BACK_ENDS[settings.sandbox](site)
