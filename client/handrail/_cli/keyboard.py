"""Reads the user's input without blocking the services that share this event loop."""

import asyncio
import os
import select
import sys
import termios
import threading
import tty
from contextlib import suppress

from handrail_common.tasks import wait_until_readable
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.formats.text import decode
from handrail_schemas.limits import EVENT_BYTES, MIB

CTRL_C = "\x03"
QUIET_SECONDS = 0.6
"""The keyboard must be still for this long before a question takes an answer."""


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


async def message_from(argument: str) -> str:
    """The text of a command's argument, or of stdin if that is `-`."""
    words = await _from_stdin(whole=True) if argument == "-" else decode(os.fsencode(argument))
    if not words.strip():
        raise InvalidInputError("The message is empty. Say what the agent should do.")
    return words


async def read_answer() -> str | None:
    """One line from the terminal, or None at Ctrl-D."""
    while not await _has_input(None):
        pass
    line = os.read(sys.stdin.fileno(), 4096)
    return line.decode(errors="replace").strip() if line else None


def forget_typed_ahead() -> None:
    """Discard pending input, so that a stray key cannot answer a question not yet asked."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)


async def take_typed_ahead(quiet_seconds: float = 0) -> str:
    """Removes and returns what was typed, until no key has been pressed for `quiet_seconds`.

    Otherwise the end of a half-typed line, or a repeated answer, would answer the next question.
    """
    normal = termios.tcgetattr(sys.stdin)
    by_key = termios.tcgetattr(sys.stdin)
    by_key[tty.LFLAG] &= ~termios.ICANON  # In line mode, a half-typed line cannot be read.
    by_key[tty.CC][termios.VMIN], by_key[tty.CC][termios.VTIME] = 1, 0
    termios.tcsetattr(sys.stdin, termios.TCSANOW, by_key)
    typed = b""
    try:
        while await _has_input(quiet_seconds) and (more := os.read(sys.stdin.fileno(), 4096)):
            typed += more
    finally:
        with suppress(termios.error):  # The terminal may have closed.
            termios.tcsetattr(sys.stdin, termios.TCSANOW, normal)
    return typed.decode(errors="replace")


async def _has_input(seconds: float | None) -> bool:
    await wait_until_readable(sys.stdin.fileno(), seconds)
    return bool(select.select([sys.stdin], [], [], 0)[0])


class TerminalInputReader:
    """Reads messages from a line editor on a terminal, or one message per line from a pipe."""

    def __init__(self) -> None:
        self._editor = None
        if has_terminal():
            from prompt_toolkit import PromptSession
            from prompt_toolkit.output import create_output

            self._editor = PromptSession[str](output=create_output(always_prefer_tty=True))

    async def command(self, prompt: str) -> str | None:
        """Return the next line unchanged, CTRL_C for Ctrl-C, or None at the end of the input."""
        if self._editor is None:
            return line.rstrip("\r\n") if (line := await _from_stdin(whole=False)) else None
        try:
            return await self._editor.prompt_async(prompt, handle_sigint=False)
        except KeyboardInterrupt:
            return CTRL_C
        except EOFError:
            return None

    def take_read_ahead(self) -> str:
        """Removes and returns the lines that the editor has read beyond the last one it gave."""
        if self._editor is None:
            return ""
        from prompt_toolkit.input.typeahead import get_typeahead

        return "".join(key.data for key in get_typeahead(self._editor.app.input))

    async def next(self) -> str | None:
        """Return the next message that is not blank, or None when the user quits."""
        while True:
            if self._editor is None:
                if not (words := await _from_stdin(whole=False)):
                    return None
            else:
                try:
                    words = await self._editor.prompt_async("\n> ", handle_sigint=False)
                except KeyboardInterrupt:
                    if not self._editor.default_buffer.text:
                        return None
                    words = ""  # Ctrl-C drops a half-typed line
                except EOFError:
                    return None
            if words.strip():
                return None if words.strip() in ("/exit", "/quit") else words.strip()


async def _from_stdin(whole: bool) -> str:
    loop = asyncio.get_running_loop()
    result: asyncio.Queue[bytes] = asyncio.Queue()

    def read() -> None:
        data = b""
        with suppress(OSError), open(0, "rb", buffering=0, closefd=False) as stdin:
            while len(data) <= EVENT_BYTES and (
                more := stdin.read(MIB) if whole else stdin.readline(MIB)
            ):
                data += more
                if not whole and more.endswith(b"\n"):
                    break
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(result.put_nowait, data)

    threading.Thread(target=read, daemon=True).start()  # a pool's thread would hold up the exit
    if len(data := await result.get()) > EVENT_BYTES:
        raise InvalidInputError(
            f"The message is over {EVENT_BYTES // MIB} MiB. Put it in a file in the workspace."
        )
    return decode(data)
