"""A clock that stops while this process is frozen, as it is in a closed laptop.

A thread reads the system's clocks twice a second. When two readings are far apart, the process
was frozen in between. Time-outs and budgets use this clock, so that such a gap does not use them
up. Leases must not use it, because other workers may have kept running meanwhile.
"""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from functools import cache

POLL_SECONDS = 0.5
SHORTEST_GAP_SECONDS = 3.0
REMEMBERED_GAPS = 100


class ClockExcludingProcessFreezes:
    """A monotonic clock that leaves out, and remembers, the periods when the process was frozen."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._monotonic, self._wall = time.monotonic(), time.time()
        self._frozen_seconds = 0.0
        # Gaps are in wall-clock time. The time before the process started counts as one.
        self._gaps = deque([(-math.inf, self._wall)], maxlen=REMEMBERED_GAPS)

    def monotonic(self) -> float:
        """Like `time.monotonic`, without the gaps."""
        with self._lock:
            monotonic, wall = time.monotonic(), time.time()
            # A stopped process sees both clocks jump. After a suspend, only the wall clock has.
            if monotonic - self._monotonic > SHORTEST_GAP_SECONDS:
                self._frozen_seconds += monotonic - self._monotonic
            if wall - self._wall > SHORTEST_GAP_SECONDS:
                self._gaps.append((self._wall, wall))
            self._monotonic, self._wall = monotonic, wall
            return monotonic - self._frozen_seconds

    def seconds_missed(self, since: datetime) -> float:
        """Return the seconds since `since` during which this process was not running."""
        self.monotonic()
        with self._lock:
            return sum(max(0, end - max(start, since.timestamp())) for start, end in self._gaps)

    def poll_forever(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            self.monotonic()


@cache
def clock() -> ClockExcludingProcessFreezes:
    """Return the process's single clock. The first call starts its thread."""
    threading.Thread(
        target=(made := ClockExcludingProcessFreezes()).poll_forever, daemon=True
    ).start()
    return made


@asynccontextmanager
async def timeout(seconds: float) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, but only time in which the process runs counts."""
    loop, deadline = asyncio.get_running_loop(), clock().monotonic() + seconds

    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        if (left := deadline - clock().monotonic()) > 0:
            timer = loop.call_later(left, look)
        else:
            limit.reschedule(loop.time())

    async with asyncio.timeout(None) as limit:
        timer = loop.call_later(seconds, look)
        try:
            yield
        finally:
            timer.cancel()


class EventLoopExcludingProcessFreezes(asyncio.SelectorEventLoop):
    """An event loop whose timers leave out the gaps. Only for a process that holds no lease."""

    def time(self) -> float:
        return clock().monotonic()
