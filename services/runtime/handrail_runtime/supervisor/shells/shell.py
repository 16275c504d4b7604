"""The supervisor's end of the sandbox's terminal: output, signals from the shell, and keys.

The script shell.bash is the other end.
"""

import asyncio
import os
from contextlib import suppress

from handrail_runtime.supervisor.shells.capture import HeadAndTailOutputBuffer
from handrail_runtime.supervisor.shells.output_reader import (
    READ_BYTES,
    ShellOutputReader,
    signal_pattern,
)
from handrail_runtime.supervisor.shells.tty import SandboxShellTtyProtocol
from handrail_workspace.masking.masker import SecretMasker


class ShellSession(ShellOutputReader):
    """Starts commands in a sandbox's interactive shell, and follows their output and status."""

    SIGNAL = signal_pattern(rb"(?: \d{1,9}){1,2}")
    SIGNAL_BYTES = 64

    def __init__(self, token: str, tty: SandboxShellTtyProtocol) -> None:
        super().__init__(token, SecretMasker())
        self.tty = tty
        self.number = 0
        """The number of the latest command."""
        self.begun = False
        self.status: int | None = None
        self.at_prompt = False
        self.exits = 0
        self.last_output_at = 0.0
        self._earlier = HeadAndTailOutputBuffer()
        self._next_output = HeadAndTailOutputBuffer()
        self._loop = asyncio.get_running_loop()
        self._master = tty.descriptor
        self._loop.add_reader(self._master, self._read)

    def start(self, script: str, output: HeadAndTailOutputBuffer) -> None:
        """Have the shell, which must be at its prompt, source the (quoted) file `script`."""
        self.number += 1
        self.begun, self.status, self.at_prompt, self._next_output = False, None, False, output
        self.tty.reset()
        # Opening the terminal anew undoes any `exec >file`, and any flag left on a descriptor.
        run = f"builtin . {script} </dev/tty >/dev/tty 2>&1"
        line = f"{{ __hr_begin; }} 2>/dev/null; {run}; {{ __hr_end; }} 2>/dev/null"
        with suppress(BrokenPipeError):  # the end is about to be read
            os.write(self._master, os.fsencode(f"\n#handrail {self.number}\n{line}\n"))

    async def type(self, keys: bytes, seconds: float = 2) -> int:
        """Type as much as the program reads in that time. Returns the number of bytes left over."""
        deadline = self._loop.time() + seconds
        while keys and not self.ended and self._loop.time() < deadline:
            try:
                keys = keys[os.write(self._master, keys) :]
                self.tty.note_input()
            except (BlockingIOError, BrokenPipeError):
                await asyncio.sleep(0.01)
        return len(keys)

    def take_output(self) -> HeadAndTailOutputBuffer:
        self._read()
        return super().take_output()

    def take_earlier_output(self) -> HeadAndTailOutputBuffer:
        """Take the output from between the last `take_output` and the latest command's start."""
        taken, self._earlier = self._earlier, HeadAndTailOutputBuffer()
        return taken

    def end(self) -> None:
        self._read()
        if not self.ended:
            self._loop.remove_reader(self._master)
        self.ended, self.at_prompt = True, False
        self.notify()

    def close(self) -> None:
        self.end()
        self.tty.close()

    def _read(self) -> None:
        if self.ended:
            return
        chunks: list[bytes] = []
        with suppress(OSError):  # until there is no more for now
            while len(chunks) < 15 and (chunk := os.read(self._master, READ_BYTES)):
                chunks.append(chunk)
        self._feed(b"".join(chunks))

    def _add(self, data: bytes, final: bool = False) -> None:
        if data:
            self.last_output_at = self._loop.time()
        super()._add(data, final)

    def _on_signal(self, word: bytes, arguments: list[str]) -> None:
        number, status = int(arguments[0]), int(arguments[1]) if arguments[1:] else 0
        if word == b"begin" and number == self.number and not self.begun:
            self._earlier, self.output = self.output, self._next_output
            self.begun, self.recent = True, b""
        elif word == b"exit":  # the number is the shell's own status
            self.exits += 1
            self.at_prompt = False
            self.status = number if self.status is None else self.status
        elif word == b"done" and (number == self.number or self.status is not None):
            self.at_prompt = True
            self.status = status if self.status is None else self.status
        self.notify()
