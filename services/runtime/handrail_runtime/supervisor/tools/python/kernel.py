"""The supervisor's end of one kernel: its output, masked as it comes, and its signals."""

import asyncio
import json
from typing import Self

from handrail_runtime.supervisor.context import ToolContext
from handrail_runtime.supervisor.processes.sandbox_process import SandboxProcess
from handrail_runtime.supervisor.processes.termination import (
    kill_processes,
    numbers_in,
    signal_processes,
)
from handrail_runtime.supervisor.shells.capture import HeadAndTailOutputBuffer
from handrail_runtime.supervisor.shells.output_reader import (
    READ_BYTES,
    ShellOutputReader,
    signal_pattern,
)
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import IMAGES

FOLDER = "python"
"""The kernel's program is in this subfolder of control, and its output in that of scratch."""
GRACE_SECONDS = 1.0

# The kernel inherits what the terminal has exported. Its children may keep the pipe open, so its
# exit is signalled too.
_RUN = """
    exec 2>&1
    python=$1 program=$2 token=$3 folder=$4 here=$PWD
    [ ! -f "$5" ] || . "$5" 2>/dev/null
    cd "$here" && unset _HANDRAIL_ACTION
    if [ -f "${python%/bin/*}/pyvenv.cfg" ]; then
        export VIRTUAL_ENV="${python%/bin/*}" PATH="${python%/*}:$PATH"
    fi
    exec 3>&2 2>/dev/null
    (exec "$python" "$program" "$token" "$folder" 2>&3 3>&-)
    printf '\\033_%s exit %s\\a' "$token" "$?"
"""


class IPythonKernelClient(ShellOutputReader):
    """Sends cells to a kernel in the sandbox, and follows its output and state."""

    SIGNAL = signal_pattern(rb"[ \w.+]*")
    SIGNAL_BYTES = 4096

    def __init__(self, context: ToolContext, process: SandboxProcess, token: str) -> None:
        super().__init__(token, context.masker)
        self.version = ""
        """The version of the kernel's Python, once the kernel is ready."""
        self.status: int | None = None
        """The status of the latest cell, or of the process if that has ended."""
        self.images = 0
        self.asked_to_leave = False
        self._context, self._process = context, process
        self._cells = 0
        self._spared: list[int] = []
        """The pids of the kernel and of its older children, once the cell has begun."""
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def start(cls, context: ToolContext, python: str) -> Self:
        plan, token = context.plan, new_id()
        program, folder = f"{plan.control}/{FOLDER}/handrail_kernel.py", f"{plan.scratch}/{FOLDER}"
        command = [context.shell_name, "-c", _RUN, "sh", python, program, token, folder]
        return cls(
            context, await SandboxProcess.start(context, [*command, f"{plan.scratch}/saved"]), token
        )

    def run(self, code: str) -> None:
        self._cells += 1
        self.status, self.images, self._spared = None, 0, []
        environment = self._context.bound | {"_HANDRAIL_ACTION": f"{self._mark}."}
        # Allow one image too many, so that the model is told that some were left out.
        cell = {"code": code, "environment": environment, "images": IMAGES + 1}
        self._process.write(json.dumps(cell).encode() + b"\n")

    async def stop_cell(self) -> None:
        """Send Ctrl-C, then SIGKILL to what the cell started, and last of all to the kernel."""
        context = self._context

        def over() -> bool:
            return self.status is not None

        await self.wait(lambda: self._spared, GRACE_SECONDS)
        if spared := self._spared:
            await context.run('kill -s INT "$1"', str(spared[0]), interruptible=False)
            await signal_processes(context, spared, self._mark, "INT")
            await self.wait(over, GRACE_SECONDS)
            await kill_processes(context, spared, self._mark)
        if not await self.wait(over, GRACE_SECONDS):
            await self.close()

    def take_output(self) -> HeadAndTailOutputBuffer:
        taken = super().take_output()
        self.recent = b""
        return taken

    async def close(self) -> None:
        self.ended = True
        self._reader.cancel()
        await self._process.close()

    @property
    def _mark(self) -> str:
        return f"{self.token}-{self._cells}"

    async def _read(self) -> None:
        while piece := await self._process.stdout.read(READ_BYTES):
            self._feed(piece)
        self._on_signal(b"exit", [])

    def _add(self, data: bytes, final: bool = False) -> None:
        self.masking.masker = self._context.masker
        super()._add(data, final)

    def _on_signal(self, word: bytes, arguments: list[str]) -> None:
        numbers = numbers_in(arguments)
        match word, numbers:
            case b"ready", _ if arguments:
                self.version = arguments[0][:20]
            case b"begin", [pid, *_] if pid > 1:
                self._spared = numbers
            case b"done", [status, images]:
                self.status, self.images = status, min(images, IMAGES + 1)
            case b"leaving", _:
                self.asked_to_leave = True
            case b"exit", _ if not self.ended:
                self.ended, self.status = True, next(iter(numbers), None)
        self.notify()
