"""Runs a command and returns its exit status. A known failure prints one line, not a traceback."""

import asyncio
import os
import shlex
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from handrail._cli.render.escapes import printable
from handrail_schemas.errors import HandrailError, explain, one_line

FAILED = 1
INTERRUPTED = 128 + signal.SIGINT

_listeners: list[asyncio.Event] = []


def execute(command: Callable[[], Coroutine[Any, Any, int]]) -> int:
    stopped_by = signal.SIGINT

    async def main() -> int:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task

        def stop(number: signal.Signals) -> None:
            nonlocal stopped_by
            if number == signal.SIGINT and _listeners and not _listeners[-1].is_set():
                _listeners[-1].set()
            else:
                stopped_by = number
                task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                loop.add_signal_handler(number, stop, number)
        return await command()

    try:
        return asyncio.run(main())
    except (asyncio.CancelledError, KeyboardInterrupt):
        return 128 + stopped_by
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except HandrailError as error:
        return fail(str(error))
    except ValidationError as error:
        return fail(f"Bad input: {explain(error)}.")
    except OSError as error:
        return fail(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")


@contextmanager
def ctrl_c() -> Iterator[asyncio.Event]:
    """Within the block the first Ctrl-C only sets the event. A second ends the command."""
    _listeners.append(pressed := asyncio.Event())
    try:
        yield pressed
    finally:
        _listeners.remove(pressed)


def fail(message: str) -> int:
    print(f"handrail: {printable(one_line(message, 1000))}", file=sys.stderr)
    return FAILED


def command_line(*words: str) -> str:
    """Format a command for the user to type. scripts/handrail passes its own name in a variable."""
    return shlex.join([os.environ.get("HANDRAIL_COMMAND", "handrail"), *words])
