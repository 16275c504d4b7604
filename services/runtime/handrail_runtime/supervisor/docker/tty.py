"""A terminal in a container. Its state can be seen only by running a script inside."""

import asyncio
import socket
import time
from contextlib import suppress

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.context import SandboxDiedError, ToolContext

LONGEST_PAUSE_SECONDS = 2
FRESH_SECONDS = 0.5
FLOOD_BYTES = 2048

# The kernel says where each process sleeps. A read of a socket sleeps where one of a terminal
# does, and so does a write to a full terminal. Which descriptor it is on is not always shown.
# BusyBox's `read` polls first.
_LOOK = r"""
    read -r shell rest <"$1/spared" && read -r stat <"/proc/$shell/stat" || exit
    set -- ${stat##*) }
    front=$6
    stty -a <"/dev/pts/$(($5 & 255))" | grep -q -e -icanon && echo keys
    for at in $(grep -lsE 'wait_woken|n_tty_read|poll' /proc/[0-9]*/wchan); do
        at=${at%/*}
        read -r stat <"$at/stat" && set -- ${stat##*) } && [ "$3" = "$front" ] || continue
        grep -qE '^running|^[0-9]+ 0x[12] ' "$at/syscall" && continue
        case $(cat "$at/wchan")/$stat in
        wait_woken/* | n_tty_read/*) ls -l "$at/fd" | grep -q socket: || echo blocked ;;
        *" (sh) "* | *" (ash) "*) ls -l "$at/fd/0" | grep -qE '/dev/(tty|pts)' && echo blocked ;;
        esac
    done 2>/dev/null
"""


class ContainerTty:
    """A container's terminal. Queries answer from the latest probe, and may start the next."""

    def __init__(self, stream: socket.socket) -> None:
        self.descriptor = stream.fileno()
        self.context: ToolContext | None = None
        self._stream = stream
        self._probe_task: asyncio.Task[None] | None = None
        self._since = self._asked_at = self._looked_at = 0.0
        self._times_blocked = self._output_bytes = 0
        self._single_keys = False

    def reset(self) -> None:
        self.note_input()

    def note_input(self) -> None:
        self._since, self._times_blocked, self._single_keys = time.monotonic(), 0, False

    def reader_is_blocked(self) -> bool:
        now = time.monotonic()
        if now - self._asked_at > FRESH_SECONDS:
            self.note_input()
        self._asked_at = now
        pause = 0 if self._times_blocked else min(LONGEST_PAUSE_SECONDS, (now - self._since) / 4)
        if now - self._looked_at >= pause and (self._probe_task is None or self._probe_task.done()):
            self._probe_task = asyncio.create_task(self._probe(self._since))
        return self._times_blocked > 1

    def takes_single_keys(self) -> bool:
        return self._single_keys

    def close(self) -> None:
        self._stream.close()

    async def _probe(self, since: float) -> None:
        assert self.context
        with suppress(ToolExecutionError, SandboxDiedError):
            scratch = self.context.plan.scratch
            found = await self.context.run(_LOOK, scratch, limit=1 << 16, interruptible=False)
            before, self._output_bytes = self._output_bytes, self.context.shell.output.size
            if since == self._since:
                words = found.text.split()
                reads = "blocked" in words and self._output_bytes - before < FLOOD_BYTES
                self._times_blocked = self._times_blocked + 1 if reads else 0
                self._single_keys = "keys" in words
        self._looked_at = time.monotonic()
