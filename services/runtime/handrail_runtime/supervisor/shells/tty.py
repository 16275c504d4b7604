"""The terminal that a sandbox's shell is on: one of the host's own, or one in a container."""

import os
import termios
from typing import Protocol

ROWS, COLUMNS = 50, 200


class SandboxShellTtyProtocol(Protocol):
    """The operations that a shell session needs from its terminal."""

    descriptor: int
    """A non-blocking descriptor from which output is read and to which keys are written."""

    def reset(self) -> None:
        """Prepare the terminal for the next command."""

    def note_input(self) -> None:
        """Note that keys were typed."""

    def reader_is_blocked(self) -> bool:
        """Whether a program sits in `read` on the terminal."""

    def takes_single_keys(self) -> bool:
        """Whether a program has left line mode, as line editors and menus do."""

    def close(self) -> None: ...


class HostPseudoTerminal:
    """A pseudo-terminal on the host."""

    def __init__(self) -> None:
        self.descriptor, self.inner = os.openpty()
        self._probe = os.open(os.ttyname(self.inner), os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        os.set_blocking(self.descriptor, False)
        termios.tcsetwinsize(self.inner, (ROWS, COLUMNS))
        # No echo, output passed through unchanged, and none of it thrown away at Ctrl-C.
        self._modes = termios.tcgetattr(self.inner)
        self._modes[0] &= ~termios.IXON
        self._modes[1] &= ~termios.OPOST
        self._modes[3] = self._modes[3] & ~termios.ECHO | termios.NOFLSH
        self.reset()

    def reset(self) -> None:
        termios.tcsetattr(self.inner, termios.TCSANOW, self._modes)
        termios.tcflush(self.inner, termios.TCIFLUSH)

    def note_input(self) -> None:
        pass

    def reader_is_blocked(self) -> bool:
        """A blocked reader holds the terminal's read lock, so even an empty read would block."""
        try:
            os.read(self._probe, 0)
        except BlockingIOError:
            return True
        return False

    def takes_single_keys(self) -> bool:
        return not termios.tcgetattr(self.inner)[3] & termios.ICANON

    def close(self) -> None:
        for descriptor in (self.descriptor, self.inner, self._probe):
            os.close(descriptor)
