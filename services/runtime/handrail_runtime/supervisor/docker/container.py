"""The sandbox backend for Docker."""

import asyncio
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from handrail_common.tasks import AsyncioTaskSet, stop
from handrail_runtime.backends.engine import DockerEngineError
from handrail_runtime.backends.mount_policy import inode
from handrail_runtime.backends.plan import SandboxLaunchPlan
from handrail_runtime.protocol import (
    ObservationWithInlineImages,
    SandboxOperationError,
    SandboxResourceLimits,
)
from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.backend import run_init_script, wait_for_prompt
from handrail_runtime.supervisor.confinement import check_mounts
from handrail_runtime.supervisor.context import OnStderr, SandboxDiedError, ToolContext
from handrail_runtime.supervisor.docker import container_records, engine_calls, streams
from handrail_runtime.supervisor.docker.engine_calls import DID_NOT_START
from handrail_runtime.supervisor.docker.proxy_bridge import ContainerProxyBridge
from handrail_runtime.supervisor.docker.tty import ContainerTty
from handrail_runtime.supervisor.limit_monitors import DiskLimitAndProtectedPathMonitor
from handrail_runtime.supervisor.network.proxy import EgressProxy
from handrail_runtime.supervisor.shells.script_runner import SandboxHelperScriptRunner
from handrail_runtime.supervisor.shells.shell import ShellSession
from handrail_runtime.supervisor.shells.tty import COLUMNS, ROWS
from handrail_schemas.errors import one_line
from handrail_schemas.limits import MIB, SANDBOX_START_SECONDS

LAYER_LOOK_SECONDS = 15
PATHS_AT_ONCE = 40
NO_BASH = "This image has no bash. Commands run in a POSIX sh, which `set -e` ends."
NOT_SHARED = (
    "The engine must see the workspace and Handrail's data folder at the paths that they have here."
)
_INODES = """
    for path; do
        inode=$(ls -di "$path" 2>/dev/null) && set -- $inode && echo "$1" || echo 0
    done
"""
_OUT_OF_MEMORY = """
    grep -hs '^oom_kill ' /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control
"""


class DockerBackend:
    """Starts, inspects and removes the container that holds one sandbox."""

    def __init__(self, token: str, plan: SandboxLaunchPlan, limits: SandboxResourceLimits) -> None:
        assert plan.container
        self._token, self._plan, self._container, self._limits = token, plan, plan.container, limits
        self._name = f"handrail-{token}"
        self._entry: Path | None = None
        self._proxy_bridge: ContainerProxyBridge | None = None
        self._relays = AsyncioTaskSet()
        self._being_made = asyncio.Lock()
        self._stderr = b""
        self._pending_notes: list[str] = []
        self._memory_kills = "oom_kill 0"
        keys, self._terminal_end = streams.pair()
        self._tty = ContainerTty(keys)
        self.shell = ShellSession(token, self._tty)
        lines, self._helper_end = streams.pair()
        stdin, stdout = open(lines.dup().detach(), "wb", 0), open(lines.detach(), "rb", 0)  # noqa: SIM115
        self.script_runner = SandboxHelperScriptRunner(stdin, stdout, self.shell.end)
        run_init_script(self.script_runner, plan, token, "container.sh")

    async def start(
        self, context: ToolContext, proxy: EgressProxy
    ) -> DiskLimitAndProtectedPathMonitor:
        self._tty.context, context.execute = context, self._execute
        try:
            await self._make()
            async with asyncio.timeout(SANDBOX_START_SECONDS):
                await self._set_up(context, proxy)
        except TimeoutError:
            raise SandboxOperationError(f"{DID_NOT_START}: it took too long. Try again.") from None
        except DockerEngineError as error:
            unseen = "bind source path" in str(error) or "Mounts denied" in str(error)
            raise SandboxOperationError(f"{error} {NOT_SHARED}" if unseen else str(error)) from None
        return _ContainerDiskLimitMonitor(self._name, self._plan, self._limits)

    async def extra_notes(self, seen: ObservationWithInlineImages) -> list[str]:
        if seen.exit_code is None and seen.outcome != "running":
            return []
        notes, self._pending_notes = self._pending_notes, []
        if seen.exit_code and self._tty.context:
            with suppress(ToolExecutionError, SandboxDiedError):
                found = await self._tty.context.run(_OUT_OF_MEMORY, interruptible=False)
                if found.text.strip() not in ("", self._memory_kills):
                    self._memory_kills, limit = found.text.strip(), self._limits.memory_bytes // MIB
                    notes.append(
                        f"A process was killed, as the sandbox had used its {limit:,} MiB of "
                        "memory, /tmp included."
                    )
        return notes

    async def count_processes(self) -> int:
        assert self._tty.context
        listed = await self._tty.context.run("echo /proc/[0-9]*", interruptible=False)
        return len(listed.output.split())

    async def kill(self) -> None:
        async with self._being_made:
            await asyncio.to_thread(container_records.sweep, [self._entry] if self._entry else [])

    async def close(self) -> None:
        await self.kill()
        if self._proxy_bridge:
            await self._proxy_bridge.close()
        await stop(*self._relays)
        self._terminal_end.close()
        self._helper_end.close()

    async def _make(self) -> None:
        def keep(data: bytes) -> None:
            self._stderr = (self._stderr + data)[-1000:]

        async with self._being_made:
            if self.shell.ended:
                raise SandboxOperationError(f"{DID_NOT_START}: it was ended first.")
            self._entry = container_records.record_container(self._container, self._token)
            stream = await asyncio.to_thread(
                engine_calls.start,
                self._name,
                self._token,
                self._plan,
                self._container,
                self._limits,
            )
            self._relay(stream, self._helper_end, keep)

    async def _set_up(self, context: ToolContext, proxy: EgressProxy) -> None:
        steps = [self._examine(context), self._open_terminal()]
        if self._plan.proxy_port:
            self._proxy_bridge = ContainerProxyBridge(self._plan, self._execute, proxy)
            steps.append(self._proxy_bridge.listen())
        # If the first process has failed, so have the other steps, and only the first knows why.
        for outcome in await asyncio.gather(*steps, return_exceptions=True):
            if outcome:
                raise outcome

    async def _examine(self, context: ToolContext) -> None:
        async def output(script: str, *arguments: str) -> bytes:
            return (await context.run(script, *arguments, interruptible=False)).output

        plan, binds = self._plan, self._container.binds
        paths = [path for path, number in plan.mounts.items() if number]
        try:
            table = await output("command -v bash || echo; cat /proc/self/mountinfo")
            found = {path: inode(Path(binds[path].source)) for path in paths}
            inspected = len(paths) if self._container.same_kernel else 0
            for at in range(0, inspected, PATHS_AT_ONCE):
                batch = paths[at : at + PATHS_AT_ONCE]
                found |= zip(batch, map(int, (await output(_INODES, *batch)).split()), strict=True)
        except (ToolExecutionError, SandboxDiedError):
            output_text = one_line(self._stderr.decode(errors="replace")) or "it ended at once"
            cause = (
                "the image has no /bin/sh"
                if "exec /bin/sh failed: No such" in output_text
                else output_text
            )
            raise SandboxOperationError(f"{DID_NOT_START}: {cause}. Use another image.") from None
        bash, _, table = table.partition(b"\n")
        if not bash:
            context.shell_name, self._pending_notes = "sh", [NO_BASH]
        check_mounts(plan, table, found.get)

    async def _open_terminal(self) -> None:
        plan = self._plan
        names = {"MARK": self._token, "CONTROL": plan.control, "SCRATCH": plan.scratch}
        env = {f"_HANDRAIL_{name}": value for name, value in names.items()}
        arguments = [str(ROWS), str(COLUMNS), plan.workspace]
        stream = await self._spawn(f". {plan.control}/terminal.sh", arguments, env, tty=True)
        relay = self._relay(stream, self._terminal_end, None)
        relay.add_done_callback(lambda _: self.shell.end())
        if output := await wait_for_prompt(self.shell):
            raise SandboxOperationError(f"{DID_NOT_START}: {output}. Use another image.")

    async def _execute(
        self, script: str, arguments: Sequence[str], on_stderr: OnStderr
    ) -> socket.socket:
        stream = await self._spawn(script, arguments, {}, tty=False)
        theirs, ours = streams.pair()
        self._relay(stream, ours, on_stderr)
        return theirs

    async def _spawn(
        self, script: str, arguments: Sequence[str], env: Mapping[str, str], tty: bool
    ) -> socket.socket:
        command = ["/bin/sh", "-c", f"read -r _ || exit; {script}", "sh", *arguments]
        stream = await asyncio.to_thread(
            engine_calls.execute, self._name, self._container, command, env, tty
        )
        with suppress(OSError):
            stream.send(b"\n")
        return stream

    def _relay(
        self, remote: socket.socket, local: socket.socket, on_stderr: OnStderr | None
    ) -> asyncio.Task[None]:
        return self._relays.start(streams.relay(remote, local, on_stderr))


class _ContainerDiskLimitMonitor(DiskLimitAndProtectedPathMonitor):
    """Also limits writes to the container's own layer. The kernel limits memory and processes."""

    def __init__(self, name: str, plan: SandboxLaunchPlan, limits: SandboxResourceLimits) -> None:
        assert plan.container
        super().__init__(plan.container.binds[plan.workspace].source, plan, limits)
        self._name, self._container, self._looked_at = name, plan.container, time.monotonic()

    def violation(self) -> str | None:
        if time.monotonic() - self._looked_at > LAYER_LOOK_SECONDS:
            self._looked_at, limit = time.monotonic(), self._limits.disk_bytes
            with suppress(DockerEngineError):
                if engine_calls.bytes_written(self._name, self._container) > limit:
                    return f"it had written over {limit // MIB:,} MiB outside the workspace"
        return super().violation()
