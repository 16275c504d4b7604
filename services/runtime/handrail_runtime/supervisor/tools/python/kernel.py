"""The supervisor's end of one kernel: its output, masked as it comes, and its signals."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from handrail_runtime.supervisor.context import ToolContext
from handrail_runtime.supervisor.processes.sandbox_process import SandboxProcess
from handrail_runtime.supervisor.processes.termination import kill_processes, signal_processes
from handrail_runtime.supervisor.shells.capture import OutputBuffer
from handrail_runtime.supervisor.shells.shell import LIVE_BYTES, READ_BYTES
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import IMAGES
from handrail_workspace.masking.masker import StreamMasker

FOLDER = "python"
"""The kernel's program is in this subfolder of control, and its output in that of scratch."""
GRACE_SECONDS = 1.0
SIGNAL_BYTES = 4096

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


class KernelClient:
    """Sends cells to a kernel in the sandbox, and follows its output and state."""

    def __init__(self, context: ToolContext, process: SandboxProcess, token: str) -> None:
        self.version = ""
        """The version of the kernel's Python, once the kernel is ready."""
        self.status: int | None = None
        """The status of the latest cell, or of the process if that has ended."""
        self.images = 0
        self.ended = self.asked_to_leave = False
        self.output = OutputBuffer()
        self.recent = b""
        """The end of the output, until somebody shows it and empties this."""
        self._context, self._process, self._token = context, process, token
        self._cells = 0
        self._spared: list[int] = []
        """The pids of the kernel and of its older children, once the cell has begun."""
        self._masking = StreamMasker(context.masker)
        self._changed = asyncio.Event()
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

    async def wait(self, condition: Callable[[], object], seconds: float) -> bool:
        """Wait for a signal that makes `condition` true. Output alone does not wake this."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition() and not self.ended:
                    await self._changed.wait()
        return bool(condition())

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

    def take_output(self) -> OutputBuffer:
        self._add(b"", final=True)
        taken, self.output, self.recent = self.output, OutputBuffer(), b""
        return taken

    async def close(self) -> None:
        self.ended = True
        self._reader.cancel()
        await self._process.close()

    @property
    def _mark(self) -> str:
        return f"{self._token}-{self._cells}"

    async def _read(self) -> None:
        opening, held = b"\x1b_" + self._token.encode() + b" ", b""
        signal = re.compile(re.escape(opening) + rb"([a-z]+)([ \w.+]*)\a")
        while piece := await self._process.stdout.read(READ_BYTES):
            data, at = held + piece, 0
            for found in signal.finditer(data):
                self._add(data[at : found.start()], final=True)
                self._on_signal(found[1], found[2].decode().split())
                at = found.end()
            # Hold back what may be the first part of a signal.
            start = data.rfind(b"\x1b", max(at, len(data) - SIGNAL_BYTES))
            partial = start >= 0 and opening.startswith(data[start:][: len(opening)])
            held = data[start:] if partial else b""
            self._add(data[at : len(data) - len(held)])
        self._on_signal(b"exit", [])

    def _add(self, data: bytes, final: bool = False) -> None:
        self._masking.masker = self._context.masker
        if data := self._masking.feed(data, final):
            self.output.add(data)
            self.recent = (self.recent + data)[-LIVE_BYTES:]

    def _on_signal(self, word: bytes, words: list[str]) -> None:
        numbers = [int(each) for each in words if each.isdecimal() and len(each) < 10]
        match word, numbers:
            case b"ready", _ if words:
                self.version = words[0][:20]
            case b"begin", [pid, *_] if pid > 1:
                self._spared = numbers
            case b"done", [status, images]:
                self.status, self.images = status, min(images, IMAGES + 1)
            case b"leaving", _:
                self.asked_to_leave = True
            case b"exit", _ if not self.ended:
                self.ended, self.status = True, next(iter(numbers), None)
        self._changed.set()
        self._changed.clear()
