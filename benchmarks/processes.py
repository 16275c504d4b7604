"""Finds, measures and ends a contender's processes, including those that detach themselves.

This process adopts its orphaned descendants and runs one contender at a time. Its descendants are
therefore exactly that contender's processes, and no process is ever looked up by name.
"""

import ctypes
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class ProcessMemory:
    """The memory that one process uses, as its proportional set size (PSS)."""

    name: str
    program: str
    pss_bytes: int


@contextmanager
def kill_descendants_on_exit() -> Iterator[None]:
    """Ensure that no process started within the block outlives it."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "Cannot adopt orphaned processes")
    try:
        yield
    finally:
        while left := _descendants():
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            with suppress(ChildProcessError):
                os.wait()
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass


def memory_by_process() -> list[ProcessMemory]:
    found = []
    for process in _descendants():
        with suppress(psutil.NoSuchProcess):
            found.append(
                ProcessMemory(process.name(), process.exe(), process.memory_full_info().pss)
            )
    return found


def processor_seconds() -> Counter[str]:
    """Return the CPU time of the running processes and their reaped children, by process name."""
    used = Counter[str]()
    for process in _descendants():
        with suppress(psutil.NoSuchProcess):
            supervisor = any("supervisor" in word for word in process.cmdline()[:5])
            used["supervisor" if supervisor else process.name()] += sum(process.cpu_times()[:4])
    return used


def _descendants() -> list[psutil.Process]:
    return list(psutil.Process().children(recursive=True))
