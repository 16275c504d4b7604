"""Runs one cell at a time, in a kernel that is started when it is first needed."""

import asyncio
import shlex
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.context import ExecutorResult, SandboxDiedError, ToolContext
from handrail_runtime.supervisor.shells.capture import LongToolOutputFileStore, plain_text
from handrail_runtime.supervisor.tools.python.kernel import FOLDER, IPythonKernelClient
from handrail_runtime.supervisor.tools.python.kernel_files import has_ipython, install_kernel_files
from handrail_runtime.supervisor.tools.registry import executes
from handrail_runtime.supervisor.tools.terminal import EARLIER_OUTPUT_CHARS, GLANCE_SECONDS
from handrail_schemas import limits, tools
from handrail_schemas.errors import one_line

LOST = "Its variables, imports and background work are gone. Files are as it left them."
NO_PYTHON = "The sandbox has no Python. Install python3 there, or choose an image that has it."
NO_IPYTHON = "IPython is not installed. The user can add it with `pip install ipython`."

_FIND = """
    for python in "$1/.venv/bin/python" "$1/venv/bin/python"; do
        [ -x "$python" ] && { echo "$python"; exit; }
    done
    "$3" -c '. "$0" 2>/dev/null; command -v python3 || command -v python' "$2/saved"
"""

Stop = Literal["done", "interrupted", "timeout"]


@executes(tools.PythonTool)
class PythonExecutor:
    """Executes the `python` tool in a kernel that lasts from one call to the next."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._kernel: IPythonKernelClient | None = None
        self._outputs = LongToolOutputFileStore(context.folder, context.plan.control, "cell")
        context.exits.push_async_callback(self._discard)

    async def __call__(self, call: tools.PythonTool) -> ExecutorResult:
        notes: list[str] = []
        if kernel := self._kernel:
            if earlier := kernel.take_output().text(EARLIER_OUTPUT_CHARS).strip():
                notes.append(f"Earlier code wrote meanwhile:\n{earlier}")
            if kernel.ended:
                notes.append(f"Since the last call, the kernel died{_how(kernel.status)}. {LOST}")
                await self._discard()
        if (kernel := self._kernel or await self._start(notes)) is None:
            return ExecutorResult("interrupted", notes=[*notes, "Not run: the user interrupted."])
        kernel.output = self._outputs.capture()
        kernel.run(call.code)
        stop = await self._wait(kernel, lambda: kernel.status is not None, call.timeout, live=True)
        if stop != "done":
            await kernel.stop_cell()
        return await self._report(kernel, stop, call, notes)

    async def _start(self, notes: list[str]) -> IPythonKernelClient | None:
        """Start a kernel on the project's Python, or else Handrail's. None means interrupted."""
        context, plan = self._context, self._context.plan
        found = await context.run(
            _FIND, plan.workspace, plan.scratch, context.shell_name, interruptible=False
        )
        pythons = dict.fromkeys(filter(None, [found.text.strip("\n"), plan.own_python]))
        try:
            await asyncio.to_thread(install_kernel_files, context.folder / FOLDER)
        except OSError as error:
            raise ToolExecutionError(f"The kernel did not start: {one_line(str(error))}") from None
        problem = ""
        for python in pythons:
            kernel = self._kernel = await IPythonKernelClient.start(context, python)
            stop = await self._until_ready(kernel)
            output = kernel.take_output().text().strip().rpartition("\n")[2]
            if kernel.version:
                if problem:
                    notes.append(problem)
                notes.append(f"This is a new kernel, on Python {kernel.version} at {python}.")
                return kernel
            await self._discard()
            if stop == "interrupted":
                return None
            why = "it took too long" if stop == "timeout" else one_line(output, 200) or "it ended"
            problem = problem or (
                f"IPython does not start on {python} ({why}). "
                f"Install it there with `{shlex.quote(python)} -m pip install ipython`."
            )
        raise ToolExecutionError(
            NO_PYTHON if not pythons else problem if has_ipython() else NO_IPYTHON
        )

    async def _until_ready(self, kernel: IPythonKernelClient) -> Stop:
        return await self._wait(kernel, lambda: kernel.version, limits.KERNEL_START_SECONDS)

    async def _wait(
        self,
        kernel: IPythonKernelClient,
        condition: Callable[[], object],
        seconds: float,
        live: bool = False,
    ) -> Stop:
        """Wait for the kernel's signal, polling meanwhile for output and for an interrupt."""
        context, now = self._context, asyncio.get_running_loop().time
        deadline = now() + seconds
        while True:
            met = await kernel.wait(condition, min(GLANCE_SECONDS, deadline - now()))
            if context.shell.ended:
                raise SandboxDiedError
            if met or kernel.ended:
                return "done"
            if context.interrupted.is_set():
                return "interrupted"
            if now() >= deadline:
                return "timeout"
            if live and kernel.recent:
                context.live(plain_text(kernel.recent))
                kernel.recent = b""

    async def _report(
        self, kernel: IPythonKernelClient, stop: Stop, call: tools.PythonTool, notes: list[str]
    ) -> ExecutorResult:
        capture, status, ended = kernel.take_output(), kernel.status, kernel.ended
        output, cut = capture.view()
        if cut:
            notes.append(self._outputs.truncation_note(capture))
        if stop == "interrupted":
            notes.append("Interrupted by the user.")
        elif stop == "timeout":
            notes.append(f"Interrupted at the time-out of {call.timeout:g} s.")
        if ended:
            ending = "exited" if kernel.asked_to_leave else f"died{_how(status)}"
            ending = ending if stop == "done" else "had to be killed"
            notes.append(f"The kernel {ending}. {LOST} The next call gets a new one.")
            await self._discard()
            if self._context.shell.ended:
                raise SandboxDiedError
        elif stop != "done":
            notes.append("What it started was killed. The kernel keeps its variables.")
        images = [await self._image(number) for number in range(kernel.images)]
        return ExecutorResult(stop, output, status, notes, images=images)

    async def _image(self, number: int) -> bytes:
        """Read and delete an image. An oversized one is read only far enough to show that it is."""
        path = f"{self._context.plan.scratch}/{FOLDER}/{number}"
        read = await self._context.run(
            '[ -f "$1" ] && head -c "$2" "$1"; rm -f "$1"',
            *(path, str(limits.IMAGE_BYTES + 1)),
            limit=limits.IMAGE_BYTES + 1,
            interruptible=False,
            masked=False,
        )
        return read.output

    async def _discard(self) -> None:
        kernel, self._kernel = self._kernel, None
        if kernel:
            await kernel.close()


def _how(status: int | None) -> str:
    with suppress(ValueError):
        return f" of {signal.Signals((status or 0) - 128).name}"
    return "" if status is None else f" with exit code {status}"
