"""A sandbox's processes, as any worker on its host can see them in /proc."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

from handrail_runtime.protocol import OWN_PROCESSES
from handrail_runtime.shared.processes import cpu_time, process_tree

MOST_PROCESSES = 200
"""Looking at more would hold up the worker."""

CpuTimes = dict[int, int]
"""Nanoseconds of CPU time by process id. Two equal readings show that no process ran between."""


class SandboxProcessActivityProbe:
    """Lists a sandbox's processes with their CPU times, to tell whether any of them has run."""

    def __init__(self, folder: Path) -> None:
        """`folder` is the supervisor's folder for the sandbox, and lasts as long as it does."""
        self._folder = folder
        self._own_pids: list[int] = []
        with suppress(OSError, ValueError):
            self._own_pids = [int(pid) for pid in (folder / OWN_PROCESSES).read_text().split()]

    @property
    def hidden(self) -> bool:
        """The sandbox runs, but is of a kind whose processes cannot be listed from here."""
        return not self._own_pids and self._folder.exists()

    def all_cpu_times(self) -> CpuTimes | None:
        """Returns the CPU times of all processes, or None if they cannot be listed."""
        times = self._cpu_times()
        return times if 0 < len(times) < MOST_PROCESSES else None

    def jobs(self) -> CpuTimes:
        """The processes other than the sandbox's own shells, and the file tools' scripts."""
        extra = {pid: time for pid, time in self._cpu_times().items() if pid not in self._own_pids}
        scripts = self._scripts() if extra else ()
        return {pid: time for pid, time in extra.items() if pid not in scripts}

    def have_slept_since(self, before: CpuTimes | None) -> bool:
        # The clock of a running process lags by a tick, so its state has to be read as well.
        return (
            before is not None and all(map(_is_asleep, before)) and self.all_cpu_times() == before
        )

    def _scripts(self) -> set[int]:
        """Finds the file tools' scripts, which run under the oldest shell and linger briefly."""
        init = self._own_pids[0]
        with suppress(OSError, IndexError):
            oldest = Path(f"/proc/{init}/task/{init}/children").read_text().split()[0]
            return set(islice(process_tree(int(oldest)), MOST_PROCESSES))
        return set()

    def _cpu_times(self) -> CpuTimes:
        if not self._own_pids:
            return {}
        return {
            pid: cpu_time(pid) for pid in islice(process_tree(self._own_pids[0]), MOST_PROCESSES)
        }


def redirected_to(jobs: CpuTimes) -> set[str]:
    """The files that these processes have as their standard output or error."""
    paths = set()
    for pid in jobs:
        for descriptor in (1, 2):
            with suppress(OSError):
                paths.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return paths


def _is_asleep(pid: int) -> bool:
    try:
        stats = [path.read_bytes() for path in Path(f"/proc/{pid}/task").glob("*/stat")]
    except OSError:
        return False
    return all(stat.rpartition(b") ")[2][:1] not in (b"R", b"D") for stat in stats)
