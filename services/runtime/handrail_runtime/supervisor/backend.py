"""The interface of a sandbox backend, and the backend for bubblewrap and local sandboxes."""

import asyncio
import os
import shlex
import signal
import subprocess
from contextlib import suppress
from typing import Protocol

from handrail_runtime.backends.plan import SandboxLaunchPlan
from handrail_runtime.protocol import (
    OWN_PROCESSES,
    ObservationWithInlineImages,
    SandboxOperationError,
    SandboxResourceLimits,
)
from handrail_runtime.shared.processes import process_tree
from handrail_runtime.supervisor.confinement import confine
from handrail_runtime.supervisor.context import ToolContext
from handrail_runtime.supervisor.limit_monitors import (
    DiskLimitAndProtectedPathMonitor,
    ProcessTreeResourceLimitMonitor,
    is_running,
)
from handrail_runtime.supervisor.network.proxy import EgressProxy
from handrail_runtime.supervisor.shells.script_runner import SandboxHelperScriptRunner
from handrail_runtime.supervisor.shells.shell import ShellSession
from handrail_runtime.supervisor.shells.tty import HostPseudoTerminal
from handrail_schemas.errors import one_line
from handrail_schemas.limits import SANDBOX_START_SECONDS

CLOSE_SECONDS = 2
NO_NAMESPACES = (
    "This system does not let bubblewrap make namespaces. Allow unprivileged user namespaces "
    "(on Ubuntu, with an AppArmor profile for bwrap), or use --sandbox docker, or run unconfined "
    "with --sandbox local."
)


class SandboxBackend(Protocol):
    """Starts and ends a sandbox's processes, in a process tree on the host or in a container."""

    shell: ShellSession
    script_runner: SandboxHelperScriptRunner

    async def start(
        self, context: ToolContext, proxy: EgressProxy
    ) -> DiskLimitAndProtectedPathMonitor | None:
        """Return once the shell is at its prompt and the sandbox is confined."""

    async def extra_notes(self, seen: ObservationWithInlineImages) -> list[str]:
        """Return notes about the sandbox that the model should get with an action's result."""

    async def count_processes(self) -> int: ...

    async def kill(self) -> None:
        """Kill every process in the sandbox at once."""

    async def close(self) -> None: ...


def run_init_script(
    script_runner: SandboxHelperScriptRunner, plan: SandboxLaunchPlan, token: str, script: str
) -> None:
    names = {"control": plan.control, "scratch": plan.scratch, "workspace": plan.workspace}
    for name, value in (names | {"token": token}).items():
        script_runner.send(f"{name}={shlex.quote(value)}")
    script_runner.send(f'. "$control/{script}"')


async def wait_for_prompt(shell: ShellSession) -> str | None:
    """Wait for the shell's first prompt. Returns None, or the reason why it never came."""
    await shell.wait(lambda: shell.at_prompt, SANDBOX_START_SECONDS)
    output = one_line(shell.take_output().text()).rstrip(".")
    if shell.at_prompt:
        return None
    return output or ("it ended at once" if shell.ended else "it took too long")


class BubblewrapOrLocalSandboxBackend:
    """Runs a sandbox as child processes of the supervisor, under the plan's launcher."""

    def __init__(self, token: str, plan: SandboxLaunchPlan, limits: SandboxResourceLimits) -> None:
        self._plan, self._limits = plan, limits
        self.shell = ShellSession(token, pty := HostPseudoTerminal())
        try:
            self._process = subprocess.Popen(
                [*plan.launcher, "/bin/sh"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=pty.inner,
                env=plan.env,
                cwd="/",
                start_new_session=True,
            )
        except OSError:
            self.shell.close()
            raise
        assert self._process.stdin
        assert self._process.stdout
        self.script_runner = SandboxHelperScriptRunner(
            self._process.stdin, self._process.stdout, self.shell.end
        )
        run_init_script(self.script_runner, plan, token, "init.sh")

    async def start(
        self, context: ToolContext, proxy: EgressProxy
    ) -> DiskLimitAndProtectedPathMonitor | None:
        if output := await wait_for_prompt(self.shell):
            forbidden = output.startswith("bwrap") and (
                "namespace" in output or "not permitted" in output.lower() or "uid map" in output
            )
            remedy = NO_NAMESPACES if forbidden else "`handrail doctor` may say more."
            raise SandboxOperationError(f"The sandbox did not start: {output}. {remedy}")
        if not self._plan.metered:
            return None
        inside = list(process_tree(self._process.pid))[1:]
        confine(inside, self._plan, self._limits)
        (context.folder / OWN_PROCESSES).write_text(" ".join(map(str, inside)))
        if self._plan.proxy_port:
            await proxy.listen(inside[0], self._plan.proxy_port)
        return ProcessTreeResourceLimitMonitor(inside[0], self._plan, self._limits)

    async def extra_notes(self, seen: ObservationWithInlineImages) -> list[str]:
        return []

    async def count_processes(self) -> int:
        return sum(map(is_running, process_tree(self._process.pid)))

    async def kill(self) -> None:
        self._process.kill()

    async def close(self) -> None:
        try:
            await asyncio.to_thread(self._process.wait, CLOSE_SECONDS)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            await asyncio.to_thread(self._process.wait)
