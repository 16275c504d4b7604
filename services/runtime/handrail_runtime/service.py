"""The runtime's handler: check the verdict, claim the action, report what happened.

An action starts at most once. The claim that counts on the log names one sandbox. No other will
take the action, and that one starts it only the first time that it is asked. So a worker that
finds a claim already made asks just as its maker would, and gets the real result or "unknown".
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from handrail_bus import telemetry
from handrail_bus.log import Log
from handrail_bus.session import Session
from handrail_bus.tasks import background
from handrail_bus.worker import Duty, Worker
from handrail_runtime.gate import objection
from handrail_runtime.sandboxes import BACK_ENDS
from handrail_runtime.sandboxes.plan import Plan, Site
from handrail_runtime.supervisor.client import Supervisor
from handrail_runtime.supervisor.protocol import Run, sandbox_folder, unknown
from handrail_runtime.workspace import check_sandbox, check_workspace
from handrail_schemas import tools
from handrail_schemas.due import Execute, Work
from handrail_schemas.events import Event
from handrail_schemas.payloads import Observation, Started

SLOW_START_SECONDS = 1.0
NEW_SANDBOX = (
    "This ran in a new sandbox. The workspace is as it was, but the earlier shell, its variables "
    "and background jobs, and files outside the workspace are gone."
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
    """Leave sandboxes for the next worker when this one stops."""
    idle_seconds: float


@asynccontextmanager
async def serve(log: Log, duty: Duty, config: RuntimeConfig) -> AsyncIterator[None]:
    async with Supervisor(config.data, config.keep_sandboxes, config.idle_seconds) as supervisor:
        handler = partial(RuntimeHandler, config=config, supervisor=supervisor)
        async with Worker(log, "runtime", duty, handler).running():
            yield


class RuntimeHandler:
    def __init__(self, session: Session, config: RuntimeConfig, supervisor: Supervisor) -> None:
        self._session = session
        self._config = config
        self._supervisor = supervisor
        self._name = f"{session.tenant}.{session.state.id}"
        self._opened = False

    def see(self, event: Event) -> None:
        pass

    async def handle(self, work: Work) -> None:
        if isinstance(work, Execute):
            if observation := await self._execute(work):
                claim = work.action.claim
                parent = claim.event_id if claim else None
                await self._session.append(observation, f"observation:{work.action.id}", parent)
        else:
            await self._open_sandbox(work)
            await asyncio.Future()  # being ready is due until the model's first reply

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
        if action.claim is None:
            sandbox = None if isinstance(tool, tools.Finish) else await self._open_sandbox(work)
            started = Started(action_id=action.id, sandbox_id=sandbox)
            await session.append(started, f"started:{action.id}")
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
        notes = observation.notes + [NEW_SANDBOX] * action.claim.replaces_sandbox
        if ignored := tools.ignored_arguments(action.call):
            notes.append(f"{tool.name} has no {', '.join(ignored)}, so that was ignored.")
        return observation.model_copy(update={"notes": notes})

    async def _pass_on_interrupt(self, work: Execute, run: Run) -> None:
        await self._session.until(lambda: work.action.interrupted)
        await self._supervisor.interrupt(run)

    async def _open_sandbox(self, work: Work) -> str:
        async def report_delay() -> None:
            await asyncio.sleep(SLOW_START_SECONDS)
            await self._session.show(work, "status", "Waiting for the sandbox to start")

        if self._opened and (sandbox_id := await self._supervisor.find(self._name)):
            return sandbox_id
        async with background(report_delay()):
            plan = await asyncio.to_thread(self._make_plan)
            self._opened = True
            return await self._supervisor.open(self._name, plan)

    def _make_plan(self) -> Plan:
        settings, config = self._session.settings, self._config
        check_sandbox(settings.sandbox, config.allow_local)
        site = Site(
            workspace=check_workspace(settings.workspace, config.data, config.roots),
            folder=sandbox_folder(config.data, self._name),
            data=config.data,
            find_program=config.find_program,
        )
        return BACK_ENDS[settings.sandbox](site)
