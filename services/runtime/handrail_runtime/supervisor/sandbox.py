"""One running sandbox, with its processes and its current action."""

import asyncio
import os
import shutil
import traceback
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from handrail_common.tasks import wait_for_event
from handrail_runtime.backends.plan import NO_FILE, NO_FOLDER, SandboxLaunchPlan
from handrail_runtime.protocol import (
    HostAndPort,
    ObservationWithInlineImages,
    RunActionRequest,
    SandboxResourceLimits,
    data_folder_of,
    unknown_outcome,
)
from handrail_runtime.shared import images
from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.backend import BubblewrapOrLocalSandboxBackend, SandboxBackend
from handrail_runtime.supervisor.context import ExecutorResult, SandboxDiedError, ToolContext
from handrail_runtime.supervisor.docker.container import DockerBackend
from handrail_runtime.supervisor.external_agents.executor import ExternalAgentExecutor
from handrail_runtime.supervisor.guards.committed_credentials import (
    credentials_in_history,
    may_show_history,
)
from handrail_runtime.supervisor.guards.credential_repair import restore_values
from handrail_runtime.supervisor.guards.git_guard import GitHookAndConfigTamperGuard
from handrail_runtime.supervisor.limit_monitors import (
    DiskLimitAndProtectedPathMonitor,
    replaced_path_reason,
)
from handrail_runtime.supervisor.mcp import McpExecutor
from handrail_runtime.supervisor.network.proxy import EgressProxy
from handrail_runtime.supervisor.portals.port_forwarder import TunnelToSandboxPortConnector
from handrail_runtime.supervisor.tools.registry import load_executors
from handrail_runtime.supervisor.tools.terminal import TerminalExecutor
from handrail_schemas import tools
from handrail_schemas.errors import one_line
from handrail_schemas.formats.json_values import new_id

LOOK_SECONDS, IDLE_LOOK_SECONDS = 0.2, 3
EXECUTORS = load_executors()


class Sandbox:
    """Runs one sandbox's actions one at a time, and ends the sandbox if it exceeds a limit."""

    def __init__(
        self, plan: SandboxLaunchPlan, folder: Path, limits: SandboxResourceLimits | None = None
    ) -> None:
        self.id = new_id()
        self.mark = plan.mark
        self.image = plan.container.digest if plan.container else None
        self.proxy = EgressProxy()
        self._limits = limits or SandboxResourceLimits(keep=False)
        self._killed_as: str | None = None
        self._watch: asyncio.Task[None] | None = None
        self._action_started = asyncio.Event()
        self.claim = 0
        self._interrupted_claim = 0
        self._searched_history = False
        self._folder = folder
        self._write_control_files(plan)
        self._backend: SandboxBackend = (
            DockerBackend if plan.container else BubblewrapOrLocalSandboxBackend
        )(self.id, plan, self._limits)
        self._shell, self._script_runner = self._backend.shell, self._backend.script_runner
        self._context = ToolContext(plan, folder, self._shell, self._script_runner, self.id)
        self._context.proxy = self.proxy
        self.proxy.masker = self._context.masker
        self.port_forwarder = TunnelToSandboxPortConnector(self._context)
        self._executors = {tool: make(self._context) for tool, make in EXECUTORS.items()}
        self._executors |= dict.fromkeys(
            (tools.ListMcpToolsSystemAction, tools.McpTool), McpExecutor(self._context)
        )
        self._executors[tools.AdvanceExternalAgentAction] = ExternalAgentExecutor(self._context)
        self._git_guard: GitHookAndConfigTamperGuard | None = None
        if plan.defuse:
            data = data_folder_of(folder)
            self._git_guard = GitHookAndConfigTamperGuard(
                data, self.id, plan, self._has_jobs, self._end_for_replaced_path
            )
        self._idle_processes = 0
        self._start = asyncio.create_task(self._start_up())
        self._action: asyncio.Task[ObservationWithInlineImages] | None = None
        self._closing: asyncio.Task[None] | None = None

    @property
    def alive(self) -> bool:
        return not self._shell.ended

    @property
    def busy(self) -> bool:
        return any(task and not task.done() for task in (self._start, self._action))

    @property
    def is_running_action(self) -> bool:
        return bool(self._action and not self._action.done())

    async def started(self) -> None:
        await asyncio.shield(self._start)

    async def run(
        self,
        run: RunActionRequest,
        live: Callable[[str], None],
        ask: Callable[[HostAndPort], None] = lambda _: None,
    ) -> ObservationWithInlineImages:
        """Start the action if its claim is new, or else join it."""
        self.proxy.set_asker(ask, new_action=run.claim > self.claim)
        if self._action is None or run.claim > self.claim:
            self._action_started.set()
            self._context.interrupt()  # stop any earlier action, which the log has given up on
            self.claim = run.claim
            self._action = asyncio.create_task(self._perform(run, after=self._action))
        self._context.live = lambda text: live(self._context.masker.text(text))
        if run.interrupted:
            self.interrupt(run.claim)
        return await asyncio.shield(self._action)

    def interrupt(self, claim: int) -> None:
        self._interrupted_claim = max(self._interrupted_claim, claim)
        if claim == self.claim:
            self._context.interrupt()

    async def stop_command(self) -> None:
        """End the command that the terminal has left running. An action in progress is spared."""
        terminal = self._executors[tools.TerminalTool]
        assert isinstance(terminal, TerminalExecutor)
        if self.alive and not self.is_running_action:
            with suppress(SandboxDiedError):
                await terminal.stop()

    async def close(self) -> None:
        self._shell.end()
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    def _write_control_files(self, plan: SandboxLaunchPlan) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        for script in ("init.sh", "shell.bash"):
            source = files("handrail_runtime") / "in_sandbox/scripts" / script
            (self._folder / script).write_bytes(source.read_bytes())
        for name, text in plan.files.items():
            (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            path.chmod(0o755 if text.startswith("#!") else 0o644)
        for name, tree in plan.trees.items():
            shutil.rmtree(self._folder / name, ignore_errors=True)
            shutil.copytree(tree, self._folder / name, copy_function=os.link)
        (self._folder / NO_FILE).touch(mode=0)
        (self._folder / NO_FOLDER).mkdir(mode=0, exist_ok=True)

    async def _start_up(self) -> None:
        try:
            monitor = await self._backend.start(self._context, self.proxy)
            if self._git_guard:
                self._idle_processes = await self._backend.count_processes()
                await self._git_guard.start()
        except BaseException:
            await self.close()
            raise
        self._watch = asyncio.create_task(self._keep_within_limits(monitor))

    async def _has_jobs(self) -> bool:
        """Whether anything runs in the sandbox besides a shell that waits for a command."""
        try:
            processes = await self._backend.count_processes()
        except (ToolExecutionError, SandboxDiedError):
            return True
        return processes > self._idle_processes or not self._shell.at_prompt

    async def _end_for_replaced_path(self, path: str) -> None:
        self._killed_as = self._killed_as or replaced_path_reason(path)
        await self._backend.kill()

    async def _keep_within_limits(self, monitor: DiskLimitAndProtectedPathMonitor | None) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._limits.seconds
        while self.alive and not self._killed_as:
            self._action_started.clear()
            await wait_for_event(
                self._action_started, 0 if self.is_running_action else IDLE_LOOK_SECONDS
            )
            await asyncio.sleep(LOOK_SECONDS)
            if loop.time() > deadline:
                self._killed_as = f"it had run for {self._limits.seconds:,.0f} seconds"
            elif monitor and not monitor.is_unchanged():
                self._killed_as = await asyncio.to_thread(monitor.violation) or self._killed_as
            if self._git_guard:
                await self._git_guard.poll()
        if self._killed_as and monitor:
            await self._backend.kill()
        self._script_runner.close()

    async def _perform(
        self, run: RunActionRequest, after: asyncio.Task[ObservationWithInlineImages] | None
    ) -> ObservationWithInlineImages:
        if after:
            await after
        context = self._context
        context.bound, context.attachment = run.bound, b64decode(run.attachment)
        if self._git_guard:
            await self._git_guard.before_action()
        seen = await self._use_tool_with_masking(run)
        if self._killed_as:
            note = f"The sandbox was ended, with all that ran in it, as {self._killed_as}."
            seen = seen.model_copy(update={"outcome": "killed", "notes": [note]})
        seen.notes.extend(await self._backend.extra_notes(seen))
        if self._git_guard:
            seen.notes.extend(await self._git_guard.after_action())
        # Each tool masked its raw output before cutting it. This masks the text built from that.
        mask = context.masker.text
        texts = {"output": mask(seen.output), "diff": seen.diff and mask(seen.diff)}
        return seen.model_copy(update=texts | {"notes": list(map(mask, seen.notes))})

    async def _use_tool_with_masking(self, run: RunActionRequest) -> ObservationWithInlineImages:
        context, masker = self._context, self._context.masker
        root = Path(os.path.realpath(run.folder or context.plan.workspace))
        index = masker.watch(root, data_folder_of(self._folder))
        masker.include_paths_in(str(run.call.arguments), context.plan.workspace)
        await masker.catch_up(run.masked)
        before, index.with_marks = dict(index.contents), set()
        seen = await self._use_tool(run)
        await masker.catch_up(run.masked)
        if index.with_marks:
            # the action is over, and an interrupt must not stop the masked values from being
            # restored
            context.interrupted.clear()
        seen.notes.extend(await restore_values(context, index, before))
        seen.notes.extend(masker.new_notes(seen.output))
        return seen

    async def _search_history_before(self, run: RunActionRequest) -> None:
        """Find credentials in git's history before the first call that may show it.

        Once is enough, because whatever is committed later is in the workspace's files first.
        """
        index, text = self._context.masker.index, f"{run.call.tool} {run.call.arguments}"
        if self._searched_history or run.call.tool == tools.FileEditorTool.name:
            return
        if index and may_show_history(text) and os.path.lexists(index.root / ".git"):
            index.add(await credentials_in_history(self._context))
            self._searched_history = True

    async def _use_tool(self, run: RunActionRequest) -> ObservationWithInlineImages:
        action_id = run.call.action_id
        self._context.interrupted.clear()
        try:
            if self._interrupted_claim >= run.claim:
                result = ExecutorResult("cancelled", notes=["Not run: the user interrupted."])
            else:
                tool = tools.parse(run.call, run.registered)
                await self._search_history_before(run)
                result = await self._executors[type(tool)](tool)
        except ToolExecutionError as error:
            result = ExecutorResult("failed", str(error))
        except SandboxDiedError:
            return unknown_outcome(action_id, "the sandbox ended while it ran")
        except Exception as error:
            if not isinstance(error, OSError):
                traceback.print_exc()
            return unknown_outcome(
                action_id, f"the tool broke ({one_line(str(error) or repr(error))})"
            )
        return self._report(action_id, result)

    def _report(self, action_id: str, result: ExecutorResult) -> ObservationWithInlineImages:
        kept, notes = images.showable_images(result.images, self._context.masker)
        fields = vars(result) | {
            "action_id": action_id,
            "images": [image for image, _ in kept],
            "pictures": [b64encode(data).decode() for _, data in kept],
            "notes": result.notes + notes,
        }
        return ObservationWithInlineImages.model_validate(fields)

    async def _close(self) -> None:
        if self._watch:
            self._watch.cancel()
        if self._git_guard:
            await self._git_guard.before_close()
        await self.proxy.close()
        self._script_runner.close()
        with suppress(Exception):
            await self._context.exits.aclose()
        await self._backend.close()
        if self._git_guard:
            await self._git_guard.close()
        self._context.masker.close()
        self._shell.close()
        with suppress(OSError):
            (self._folder / NO_FOLDER).rmdir()
        shutil.rmtree(self._folder, ignore_errors=True)
