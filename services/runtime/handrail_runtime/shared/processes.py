"""Reads a process's descendants and CPU time from the Linux kernel."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress


def process_tree(pid: int) -> Iterator[int]:
    todo = [pid]
    while todo:
        yield (pid := todo.pop())
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as file:
                    todo += map(int, file.read().split())


def cpu_time(pid: int) -> int:
    """Return the nanoseconds that a process's threads have run, by clock_getcpuclockid's clock."""
    with suppress(OSError):
        return time.clock_gettime_ns(~pid << 3 | 2)
    return -time.monotonic_ns()
