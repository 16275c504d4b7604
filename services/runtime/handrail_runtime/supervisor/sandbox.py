"""One running sandbox: its processes, and the one action that it is on."""

import asyncio
import os
import shlex
import shutil
import signal
import subprocess
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from handrail_runtime.sandboxes.plan import Plan
from handrail_runtime.supervisor.protocol import Run, SandboxFailed, unknown
from handrail_runtime.tools import EXECUTORS
from handrail_runtime.tools.context import Context, Result, SandboxEnded, ToolError
from handrail_runtime.tools.helper import Helper
from handrail_runtime.tools.shell import Shell
from handrail_schemas import tools
from handrail_schemas.errors import one_line
from handrail_schemas.limits import SANDBOX_START_SECONDS
from handrail_schemas.payloads import Observation
from handrail_schemas.values import new_id

CLOSE_SECONDS = 2
NO_NAMESPACES = (
    "This system does not let bubblewrap make namespaces. Allow unprivileged user namespaces "
    "(on Ubuntu, with an AppArmor profile for bwrap), or run unconfined with --sandbox local."
)


class Sandbox:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self.id = new_id()
        self.claim = 0
        self._interrupted_claim = 0
        self._folder = folder
        self._write_control_files(plan)
        self._shell = Shell(self.id)
        try:
            self._process = subprocess.Popen(
                [*plan.launcher, "/bin/sh"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._shell.terminal,
                env=plan.env,
                cwd="/",
                start_new_session=True,
            )
        except OSError:
            self._shell.close()
            raise
        self._helper = Helper(self._process, on_end=self._shell.end)
        names = {"control": plan.control, "scratch": plan.scratch, "workspace": plan.workspace}
        for name, value in (names | {"token": self.id}).items():
            self._helper.send(f"{name}={shlex.quote(value)}")
        self._helper.send('. "$control/init.sh"')
        self._context = Context(plan, folder, self._shell, self._helper)
        self._executors = {tool: make(self._context) for tool, make in EXECUTORS.items()}
        self._start = asyncio.create_task(self._wait_for_shell())
        self._action: asyncio.Task[Observation] | None = None
        self._closing: asyncio.Task[None] | None = None

    @property
    def alive(self) -> bool:
        return not self._shell.ended

    @property
    def busy(self) -> bool:
        return any(task and not task.done() for task in (self._start, self._action))

    async def started(self) -> None:
        await asyncio.shield(self._start)

    async def run(self, run: Run, live: Callable[[str], None]) -> Observation:
        """Start the action if its claim is new, or else join it."""
        if self._action is None or run.claim > self.claim:
            self._context.interrupt()  # of an action that the log has given up on
            self.claim = run.claim
            self._action = asyncio.create_task(self._perform(run, after=self._action))
        self._context.live = live
        if run.interrupted:
            self.interrupt(run.claim)
        return await asyncio.shield(self._action)

    def interrupt(self, claim: int) -> None:
        self._interrupted_claim = max(self._interrupted_claim, claim)
        if claim == self.claim:
            self._context.interrupt()

    async def close(self) -> None:
        self._shell.end()
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    def _write_control_files(self, plan: Plan) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        for script in ("init.sh", "shell.bash"):
            source = files("handrail_runtime") / "inside" / script
            (self._folder / script).write_bytes(source.read_bytes())
        for name, text in plan.files.items():
            (self._folder / name).write_text(text, encoding="utf-8")

    async def _wait_for_shell(self) -> None:
        await self._shell.wait(lambda: self._shell.at_prompt, SANDBOX_START_SECONDS)
        if self._shell.at_prompt:
            self._shell.take_output()
            return
        said = one_line(self._shell.take_output().text())
        cause = said or ("it ended at once" if self._shell.ended else "it took too long")
        await self.close()
        forbidden = said.startswith("bwrap") and (
            "namespace" in said or "not permitted" in said.lower() or "uid map" in said
        )
        remedy = NO_NAMESPACES if forbidden else "`handrail doctor` may say more."
        raise SandboxFailed(f"The sandbox did not start: {cause.rstrip('.')}. {remedy}")

    async def _perform(self, run: Run, after: asyncio.Task[Observation] | None) -> Observation:
        if after:
            await after
        action_id = run.call.action_id
        self._context.interrupted.clear()
        try:
            if self._interrupted_claim >= run.claim:
                result = Result("cancelled", notes=["Not run: the user interrupted."])
            else:
                tool = tools.parse(run.call)
                result = await self._executors[type(tool)](tool)
        except ToolError as error:
            result = Result("failed", str(error))
        except SandboxEnded:
            return unknown(action_id, "the sandbox ended while it ran")
        except Exception as error:
            if not isinstance(error, OSError):
                traceback.print_exc()
            return unknown(action_id, f"the tool broke ({one_line(str(error) or repr(error))})")
        return Observation(action_id=action_id, **vars(result))

    async def _close(self) -> None:
        self._helper.close()
        try:
            await asyncio.to_thread(self._process.wait, CLOSE_SECONDS)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            await asyncio.to_thread(self._process.wait)
        self._shell.close()
        shutil.rmtree(self._folder, ignore_errors=True)
