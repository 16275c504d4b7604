"""The `terminal` tool: one command at a time, in a shell that lasts."""

import asyncio
import math
import re
import shlex
from typing import Literal

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.context import ExecutorResult, ToolContext
from handrail_runtime.supervisor.processes.termination import stop_command
from handrail_runtime.supervisor.shells.capture import LongToolOutputFileStore, plain_text
from handrail_runtime.supervisor.tools.registry import executes
from handrail_schemas import limits, tools

GLANCE_SECONDS = 0.1
PROMPT_SECONDS = 0.25
LINE_EDITOR_SECONDS = 1.5
CTRL_C_SECONDS = 5
NEW_SHELL_SECONDS = 10
EARLIER_OUTPUT_CHARS = 2000

HOW_TO_GO_ON = (
    "With is_input, send it a line, C-d or C-c (twice to kill it), "
    "or an empty command to wait for more."
)
SHELL_LOST = (
    "The shell exited. A new one has the same folder and exported variables; "
    "other variables, functions, aliases and options were lost."
)
STOPPED_BY_USER = "The user interrupted the command that was still running."
SANDBOX_LOST = "The sandbox ended while this ran, so how far it got is unknown."

Stop = Literal["done", "interrupted", "timeout", "input", "quiet"]


@executes(tools.TerminalTool)
class TerminalExecutor:
    """Runs commands in the sandbox's shell, and sends input to one that is still running."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._shell = context.shell
        self._loop = asyncio.get_running_loop()
        self._unreported = False
        """The model was told that a command is still running, and has not heard the end."""
        self._deadline = math.inf
        self._sent_ctrl_c = False
        self._stopped_by_user = False
        self._exits = 0
        self._outputs = LongToolOutputFileStore(context.folder, context.plan.control, "output")

    async def __call__(self, call: tools.TerminalTool) -> ExecutorResult:
        notes = [STOPPED_BY_USER] if self._stopped_by_user else []
        self._stopped_by_user = False
        ctrl_c = _keys(call.command) == b"\x03"
        is_repeated_ctrl_c, self._sent_ctrl_c = ctrl_c and self._sent_ctrl_c, ctrl_c
        stop: Stop
        if is_repeated_ctrl_c and self._still_running:
            await stop_command(self._context)
            stop = "done"
        elif call.is_input or (self._unreported and call.command.strip() in ("", "C-c", "C-d")):
            await self._type(call.command, notes)
            grace_seconds = CTRL_C_SECONDS if ctrl_c else None
            stop = await self._wait(call.timeout or grace_seconds, typed=bool(call.command))
            stop = "quiet" if stop == "timeout" else stop
        else:
            await self._start(call.command, notes)
            self._deadline = self._loop.time() + (call.timeout or math.inf)
            stop = await self._wait(call.timeout, typed=True)
        if stop in ("interrupted", "timeout"):
            await stop_command(self._context)
        return self._report(stop, call, notes)

    async def stop(self) -> None:
        """End the command that came back as still running, as the user has interrupted."""
        if self._still_running:
            self._stopped_by_user = True
            await stop_command(self._context)

    @property
    def _still_running(self) -> bool:
        return self._unreported and self._shell.status is None

    async def _start(self, command: str, notes: list[str]) -> None:
        shell, context = self._shell, self._context
        # A command that asked for input may be answered past its time-out, but not block others.
        if self._still_running and self._loop.time() > self._deadline:
            await stop_command(context)
            notes.append("The previous command was past its time-out, and was killed.")
        elif self._still_running:
            raise ToolExecutionError(
                f"Not run: the previous command is still running. {HOW_TO_GO_ON}"
            )
        elif self._unreported:
            notes.append(f"The previous command has ended, with exit code {shell.status}.")
        if not await shell.wait(lambda: shell.at_prompt, NEW_SHELL_SECONDS):
            shell.end()
            raise ToolExecutionError(
                "Not run: the shell is gone. The next call gets a new sandbox."
            )
        (context.folder / f"command-{shell.number}").unlink(missing_ok=True)
        name = f"command-{shell.number + 1}"
        try:
            (context.folder / name).write_bytes(_as_one_command(command).encode())
        except OSError as error:
            raise ToolExecutionError(f"Not run: {error.strerror}.") from None
        await self._bind_secrets()
        shell.start(shlex.quote(f"{context.plan.control}/{name}"), self._outputs.capture())

    async def _bind_secrets(self) -> None:
        """Pass secrets through the sandbox's memory, so no value is on a disk or a command line."""
        for name, value in self._context.bound.items():
            escaped = "".join(f"\\{byte:03o}" for byte in value.encode())
            line = shlex.quote(f"__hr_bind {name} '{escaped}'")
            self._context.script_runner.send(
                f"""(umask 77; printf '%s\\n' {line} >>"$scratch/secrets")"""
            )
            await self._context.run(":", interruptible=False)

    async def _type(self, text: str, notes: list[str]) -> None:
        if not self._unreported:
            raise ToolExecutionError("No command is running, so there is nothing to send input to.")
        if self._shell.status is not None:
            notes += ["The command had already ended, so nothing was sent."] if text else []
            return
        keys = _keys(text)
        too_long = max(map(len, keys.split(b"\n"))) > limits.INPUT_LINE_BYTES
        if too_long and not self._shell.tty.takes_single_keys():
            raise ToolExecutionError(
                f"Not sent: a line of input holds {limits.INPUT_LINE_BYTES} bytes."
            )
        if left := await self._shell.type(keys):
            notes.append(f"The program is not reading: the last {left} bytes were not sent.")

    async def _wait(self, timeout: float | None, typed: bool) -> Stop:
        """Wait for the shell to signal the command's end, polling meanwhile for its progress."""
        shell, interrupted = self._shell, self._context.interrupted
        began, seemed_to_ask = self._loop.time(), False
        deadline = began + (timeout or limits.WAIT_SECONDS)
        while True:
            poll_seconds = min(GLANCE_SECONDS, deadline - self._loop.time())
            await shell.wait(lambda: shell.status is not None or interrupted.is_set(), poll_seconds)
            if shell.status is not None or shell.ended:
                return "done"
            if interrupted.is_set():
                return "interrupted"
            if shell.begun and shell.recent:
                self._context.live(plain_text(shell.recent))
                shell.recent = b""
            now = self._loop.time()
            quiet = now - max(began, shell.last_output_at)
            asks = shell.begun and now - began > PROMPT_SECONDS and shell.tty.reader_is_blocked()
            # A line editor waits in `select`, which cannot be seen, so this much is a guess.
            if (
                typed
                and not timeout
                and quiet > LINE_EDITOR_SECONDS
                and shell.tty.takes_single_keys()
            ):
                asks = True
            if asks and seemed_to_ask:
                return "input"
            seemed_to_ask = asks
            if now >= deadline:
                return "timeout" if timeout else "quiet"
            if not timeout and quiet > limits.QUIET_SECONDS:
                return "quiet"

    def _report(self, stop: Stop, call: tools.TerminalTool, notes: list[str]) -> ExecutorResult:
        shell = self._shell
        capture = shell.take_output()
        status = shell.status
        self._unreported = status is None and not shell.ended
        if self._unreported:
            shell.output = self._outputs.capture()
        shell.recent = b""
        output, cut = capture.view()
        if cut:
            notes.append(self._outputs.truncation_note(capture))
        earlier = shell.take_earlier_output()
        text, cut = earlier.view(EARLIER_OUTPUT_CHARS)
        if text.strip():
            notes.append(f"Earlier commands wrote meanwhile:\n{text.strip()}")
        if cut and earlier.path:
            notes.append(self._outputs.truncation_note(earlier))
        if shell.exits > self._exits:
            self._exits = shell.exits
            notes.append(SHELL_LOST)
            output = re.sub(r"(?m)exit\n\Z", "", output)  # what bash says as it leaves

        if stop == "interrupted":
            return ExecutorResult(
                "interrupted", output, status, [*notes, "Interrupted by the user."]
            )
        if stop == "timeout":
            killed = f"Killed, with its children, at the time-out of {call.timeout:g} s."
            return ExecutorResult("timeout", output, status, [*notes, killed])
        if status is not None:
            return ExecutorResult("done", output, status, notes)
        if shell.ended:
            return ExecutorResult("unknown", output, None, [*notes, SANDBOX_LOST])
        state = "Still running, and waiting for input." if stop == "input" else "Still running."
        return ExecutorResult("running", output, None, [*notes, f"{state} {HOW_TO_GO_ON}"])


def _keys(text: str) -> bytes:
    if key := re.fullmatch(r"(?:C-|\^|ctrl[-+])([a-z\\])", text.strip(), re.IGNORECASE):
        return bytes([ord(key[1].upper()) & 0x1F])
    return text.removesuffix("\n").encode() + b"\n" if text else b""


def _as_one_command(text: str) -> str:
    """At a prompt, a failed `${name:?}` drops only its own line. In a group it drops the rest."""
    # A group may not be empty, and is parsed before any shopt or alias in it takes effect.
    if not re.search(r"(?m)^[ \t]*[^\s#]", text) or re.search(r"(?m)^\s*(shopt|alias) ", text):
        return text + "\n"
    return f"{{ {text}\n\n}}\n"
