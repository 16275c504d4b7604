"""Runs a long script in the sandbox, beside the agent's shell and untouched by its state.

Its text and variables go in through a pipe, so that a secret is on no disk and in no command line.
What it leaves in the background lives on, unless it is stopped.
"""

import asyncio
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from handrail_common.tasks import AsyncioTaskSet, stop
from handrail_runtime.supervisor.context import SandboxDiedError, ToolContext
from handrail_runtime.supervisor.processes.sandbox_process import STDERR_BYTES, SandboxProcess
from handrail_runtime.supervisor.shells.capture import HeadAndTailOutputBuffer, plain_text
from handrail_schemas.formats.json_values import new_id
from handrail_schemas.limits import HOOK_OUTPUT_BYTES
from handrail_workspace.masking.masker import StreamingSecretMasker

_BEST_SHELL = 'shell=$(command -v bash || command -v sh); exec "$shell" -c "$1" "$shell" "$2"'
_READ_AND_RUN = """
    while IFS= read -r __line && [ "$__line" != "$1" ]; do __script="$__script$__line
"; done
    eval "$__script"
"""
_draining = AsyncioTaskSet()


@dataclass
class HookOrCloneScriptResult:
    """The exit status and masked output of a long script."""

    status: int | None = None
    """None if it was stopped, or killed."""
    timed_out: bool = False
    stdout: bytearray = field(default_factory=bytearray)
    """The exact bytes at the start of stdout."""
    shown: HeadAndTailOutputBuffer = field(default_factory=HeadAndTailOutputBuffer)
    stderr: str = ""


async def run_script(
    context: ToolContext,
    script: str,
    seconds: float,
    env: Mapping[str, str],
    *,
    name: str = "sh",
    before: str = "",
    stdin: str = "",
) -> HookOrCloneScriptResult:
    """Run the script after the shell code in `before`. All output is masked."""
    ran, start, end = HookOrCloneScriptResult(), new_id(), new_id()
    lines = [before, *(f"export {key}={shlex.quote(value)}" for key, value in env.items())]
    lines += [f'"$0" -c {shlex.join([script, name])}', f"""printf '{end}%03d' "$?" """]
    program = await SandboxProcess.start(
        context, ["sh", "-c", _BEST_SHELL, "sh", _READ_AND_RUN, start]
    )
    program.write("\n".join([*lines, start, stdin]).encode(errors="surrogateescape"))
    program.end_input()
    reading = asyncio.create_task(_read(context, program, end.encode(), ran))
    interrupted = asyncio.create_task(context.interrupted.wait())
    done, _ = await asyncio.wait(
        [reading, interrupted], timeout=seconds, return_when="FIRST_COMPLETED"
    )
    await stop(reading, interrupted)
    if ran.status is None:
        ran.timed_out = not done
        await program.close()
        if context.shell.ended:
            raise SandboxDiedError
    else:
        task = _draining.start(_drain(program))
        if context.execute:  # in a container, the end of stdout can overtake stderr
            await asyncio.wait([task], timeout=1)
    stderr = bytes(program.stderr)
    if len(stderr) >= STDERR_BYTES:  # a secret in the line that was cut would not be recognised
        stderr = stderr.partition(b"\n")[2]
    ran.stderr = plain_text(context.masker.mask(stderr)).strip()
    return ran


async def _read(
    context: ToolContext, program: SandboxProcess, end: bytes, ran: HookOrCloneScriptResult
) -> None:
    masking, held = StreamingSecretMasker(context.masker), b""

    def keep(data: bytes, final: bool = False) -> None:
        data = masking.feed(data, final)
        ran.stdout += data[: HOOK_OUTPUT_BYTES - len(ran.stdout)]
        ran.shown.add(data)
        if text := plain_text(data):
            context.live(text)

    try:
        while chunk := await program.stdout.read(1 << 16):
            held += chunk
            at = held.find(end)
            if at >= 0 and len(status := held[at + len(end) :][:3]) == 3:
                held, ran.status = held[:at], int(status) if status.isdigit() else None
                return
            # Whatever follows the last line may be the start of the ending.
            safe = at if at >= 0 else max(held.rfind(b"\n") + 1, len(held) - len(end))
            keep(held[:safe])
            held = held[safe:]
    finally:
        keep(held, final=True)


async def _drain(program: SandboxProcess) -> None:
    """A server that the script has started must not be held up, or killed, by its own log."""
    while await program.stdout.read(1 << 16):
        pass
