"""The supervisor's end of the sandbox's terminal: output, signals from the shell, and keys.

The script shell.bash is the other end. Its signals travel within the output, so when a signal is
read, everything that the command wrote before it has been read too.
"""

import asyncio
import os
import re
from collections.abc import Callable
from contextlib import suppress

from handrail_runtime.supervisor.shells.capture import OutputBuffer
from handrail_runtime.supervisor.shells.tty import Tty
from handrail_workspace.masking.masker import SecretMasker, StreamMasker

READ_BYTES = 1 << 16
SIGNAL_BYTES = 64
LIVE_BYTES = 8192
_SIGNAL = re.compile(rb"(\x1b_\w{1,32} )([a-z]+)((?: \d{1,9}){1,2})\a")


class ShellSession:
    """Starts commands in a sandbox's interactive shell, and follows their output and status."""

    def __init__(self, token: str, tty: Tty) -> None:
        self.token, self.tty = token, tty
        self.number = 0
        """The number of the latest command."""
        self.begun = False
        self.status: int | None = None
        self.at_prompt = False
        self.exits = 0
        self.ended = False
        self.output = OutputBuffer()
        self.recent = b""
        """The end of the output, until somebody shows it and empties this."""
        self.last_output_at = 0.0
        self.masking = StreamMasker(SecretMasker())
        self._earlier = OutputBuffer()
        self._next_output = OutputBuffer()
        self._held = b""
        self._opening = b"\x1b_" + token.encode() + b" "
        self._changed = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._master = tty.descriptor
        self._loop.add_reader(self._master, self._read)

    def start(self, script: str, output: OutputBuffer) -> None:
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

    def take_output(self, then: OutputBuffer | None = None) -> OutputBuffer:
        self._read()
        self._add(b"", final=True)
        taken, self.output = self.output, then or OutputBuffer()
        return taken

    def take_earlier_output(self) -> OutputBuffer:
        """Take the output from between the last `take_output` and the latest command's start."""
        taken, self._earlier = self._earlier, OutputBuffer()
        return taken

    async def wait(self, condition: Callable[[], object], seconds: float) -> bool:
        """Wait for a signal that makes `condition` true. Output alone does not wake this."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition() and not self.ended:
                    await self._changed.wait()
        return bool(condition())

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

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
        chunks = [self._held]
        with suppress(OSError):  # until there is no more for now
            while len(chunks) < 16 and (chunk := os.read(self._master, READ_BYTES)):
                chunks.append(chunk)
        data, at = b"".join(chunks), 0
        for found in _SIGNAL.finditer(data):
            if found[1] != self._opening:
                continue
            self._add(data[at : found.start()], final=True)
            self._on_signal(found[2], *map(int, found[3].split()))
            at = found.end()
        # Hold back what may be the first part of a signal.
        start = data.rfind(b"\x1b", max(at, len(data) - SIGNAL_BYTES))
        partial = start >= 0 and self._opening.startswith(data[start:][: len(self._opening)])
        self._held = data[start:] if partial else b""
        self._add(data[at : len(data) - len(self._held)])

    def _add(self, data: bytes, final: bool = False) -> None:
        if data:
            self.last_output_at = self._loop.time()
        if data := self.masking.feed(data, final):
            self.output.add(data)
            self.recent = (self.recent + data)[-LIVE_BYTES:]

    def _on_signal(self, word: bytes, number: int, status: int = 0) -> None:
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
