"""Runs short scripts through the sandbox's first process, one at a time.

The file tools work this way, so they see exactly what the agent may see, and need only `sh` and the
usual small programs. The output comes from inside the sandbox, so it is limited in size and never
trusted.
"""

import asyncio
import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from handrail_schemas.formats.json_values import new_id

_ENDING_BYTES = 16 + 5  # an id, a space, three digits and a newline


@dataclass(frozen=True)
class QuickHelperScriptResult:
    """The exit status and output of a short script."""

    status: int | None
    """None if the script was stopped."""
    output: bytes
    """Both stdout and stderr."""
    overflowed: bool

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")


class SandboxHelperScriptRunner:
    """Sends scripts to the `sh` that is a sandbox's first process, and reads their output."""

    def __init__(self, stdin: IO[bytes], stdout: IO[bytes], on_end: Callable[[], None]) -> None:
        self._stdin, self._stdout = stdin, stdout
        self._on_end = on_end
        self._on_output: Callable[[bytes], None] = lambda chunk: None
        self._loop = asyncio.get_running_loop()
        for pipe in (self._stdin, self._stdout):
            os.set_blocking(pipe.fileno(), False)
        self._loop.add_reader(self._stdout, self._read)

    def send(self, line: str) -> None:
        """Send a line to sh.

        Lines are far shorter than the pipe, so a full pipe means sh is gone.
        """
        data = os.fsencode(line + "\n")
        with suppress(OSError, ValueError):
            if os.write(self._stdin.fileno(), data) == len(data):
                return
        self._end()

    async def run(
        self,
        script: str,
        arguments: Sequence[str],
        limit: int,
        seconds: float,
        cancel: asyncio.Event,
    ) -> QuickHelperScriptResult:
        marker, output = new_id(), bytearray()
        begun, over = False, self._loop.create_future()

        def receive(chunk: bytes) -> None:
            nonlocal begun
            if over.done():
                return
            output.extend(chunk)
            if not begun:  # the remains of a script that was stopped may come first
                _, found, rest = output.partition(marker.encode())
                begun = bool(found)
                output[:] = rest if found else output[-len(marker) :]
            ending = output[-_ENDING_BYTES:].split()
            if begun and output.endswith(b"\n") and ending[:1] == [marker.encode()]:
                del output[-_ENDING_BYTES:]
                over.set_result(int(ending[-1]) if ending[-1].isdigit() else None)
            elif not chunk or len(output) > limit + _ENDING_BYTES:
                over.set_result(None)

        self._on_output = receive
        wrapped = f'printf {marker}\n({script}\n)\nprintf "{marker} %03d\\n" $?'
        command = shlex.join(["setsid", "sh", "-c", wrapped, "sh", *arguments])
        self.send(f"wait; {command} </dev/null &")
        cancelled = asyncio.create_task(cancel.wait())
        await asyncio.wait([over, cancelled], timeout=seconds, return_when="FIRST_COMPLETED")
        cancelled.cancel()
        self._on_output = lambda chunk: None
        status = over.result() if over.done() else None
        if status is None:
            self.send('kill -s KILL -- "-$!" "$!" 2>/dev/null')
        return QuickHelperScriptResult(
            status, bytes(output[:limit]), overflowed=len(output) > limit
        )

    def close(self) -> None:
        if not self._stdout.closed:
            self._end()
            self._stdin.close()
            self._stdout.close()

    def _read(self) -> None:
        try:
            chunk = os.read(self._stdout.fileno(), 1 << 16)
        except BlockingIOError:
            return
        except ConnectionError:
            chunk = b""
        if chunk:
            self._on_output(chunk)
        else:
            self._end()

    def _end(self) -> None:
        if not self._stdout.closed:
            self._loop.remove_reader(self._stdout)
        self._on_end()
        self._on_output(b"")
