"""Separates a program's signals to the supervisor from its output, and masks that output.

A signal is the escape sequence `ESC _ token word arguments BEL`. Signals travel within the output,
so when a signal is read, everything that the program wrote before it has been read too.
"""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

from handrail_runtime.supervisor.shells.capture import HeadAndTailOutputBuffer
from handrail_workspace.masking.masker import SecretMasker, StreamingSecretMasker

READ_BYTES = 1 << 16
LIVE_BYTES = 8192


def signal_pattern(arguments: bytes) -> re.Pattern[bytes]:
    """Compile the pattern of a signal with any token, given the pattern of its arguments."""
    return re.compile(rb"(\x1b_\w{1,32} )([a-z]++)(%s)\a" % arguments)


class ShellOutputReader(ABC):
    """Follows the output and the signals of a shell or a Python kernel."""

    SIGNAL: ClassVar[re.Pattern[bytes]]
    SIGNAL_BYTES: ClassVar[int]
    """The length of the longest signal that the program sends."""

    def __init__(self, token: str, masker: SecretMasker) -> None:
        self.token = token
        self.ended = False
        self.output = HeadAndTailOutputBuffer()
        self.recent = b""
        """The end of the output, until somebody shows it and empties this."""
        self.masking = StreamingSecretMasker(masker)
        self._opening = b"\x1b_" + token.encode() + b" "
        self._held = b""
        self._changed = asyncio.Event()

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

    def take_output(self) -> HeadAndTailOutputBuffer:
        self._add(b"", final=True)
        taken, self.output = self.output, HeadAndTailOutputBuffer()
        return taken

    @abstractmethod
    def _on_signal(self, word: bytes, arguments: list[str]) -> None: ...

    def _feed(self, piece: bytes) -> None:
        data, at = self._held + piece, 0
        for found in self.SIGNAL.finditer(data):
            if found[1] != self._opening:
                continue
            self._add(data[at : found.start()], final=True)
            self._on_signal(found[2], found[3].decode().split())
            at = found.end()
        # Hold back what may be the first part of a signal.
        start = data.rfind(b"\x1b", max(at, len(data) - self.SIGNAL_BYTES))
        partial = start >= 0 and self._opening.startswith(data[start:][: len(self._opening)])
        self._held = data[start:] if partial else b""
        self._add(data[at : len(data) - len(self._held)])

    def _add(self, data: bytes, final: bool = False) -> None:
        if data := self.masking.feed(data, final):
            self.output.add(data)
            self.recent = (self.recent + data)[-LIVE_BYTES:]
