"""Watches a sandbox from outside, for an exceeded limit or a protected path that was replaced.

An ordinary user cannot rely on cgroups. So the monitors poll, and a sandbox can overshoot by what
it takes between two polls. `confinement` adds the hard limits that the kernel lets any user set.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from handrail_runtime.backends.mount_policy import inode
from handrail_runtime.backends.plan import SandboxLaunchPlan
from handrail_runtime.protocol import SandboxResourceLimits
from handrail_runtime.shared.processes import cpu_time, process_tree
from handrail_schemas.limits import KIB, MIB

LEAST_FILE_BYTES = 4 * KIB
DISK_STEPS = 20
MOST_SKIPS = 10  # a process that changes parents while they are listed can be missed


class DiskLimitAndProtectedPathMonitor:
    """Checks that a sandbox's protected paths are intact, and that it is within its disk limit."""

    def __init__(
        self, workspace: str, plan: SandboxLaunchPlan, limits: SandboxResourceLimits
    ) -> None:
        """`workspace` is the path at which the supervisor can read the workspace."""
        self._workspace, self._plan, self._limits = workspace, plan, limits
        self._free = self._free_at_first = self._free_now()

    def is_unchanged(self) -> bool:
        """True only if `violation`, which takes far longer, can find nothing new."""
        return False

    def violation(self) -> str | None:
        """Return the reason to end the sandbox, or None if there is none."""
        limits = self._limits
        if path := self._replaced_path():
            return replaced_path_reason(path)
        # Adding up the workspace is slow, so it waits until the disk has filled by a step.
        free = self._free_now()
        self._free = max(self._free, free)
        if self._free - free > limits.disk_bytes / DISK_STEPS:
            self._free = free
            if self._written() > limits.disk_bytes:
                return f"it had written over {limits.disk_bytes // MIB:,} MiB to the workspace"
        return None

    def _replaced_path(self) -> str | None:
        """Return a protected path whose file was replaced, which took its mount away."""
        fenced = self._plan.fenced.items()
        return next((path for path, number in fenced if inode(Path(path)) != number), None)

    def _free_now(self) -> int:
        with suppress(OSError):
            return shutil.disk_usage(self._workspace).free
        return 0

    def _written(self) -> int:
        total, unreadable = 0, list[OSError]()
        for directory, folders, files in os.walk(self._workspace, onerror=unreadable.append):
            for name in folders + files:
                with suppress(OSError):
                    info = os.lstat(f"{directory}/{name}")
                    if info.st_ctime >= self._limits.since:
                        total += max(LEAST_FILE_BYTES, info.st_blocks * 512 // info.st_nlink)
        hidden = any(isinstance(error, PermissionError) for error in unreadable)
        return max(total, self._free_at_first - self._free) if hidden else total


class ProcessTreeResourceLimitMonitor(DiskLimitAndProtectedPathMonitor):
    """Also checks the memory use and the size of a process tree."""

    def __init__(self, pid: int, plan: SandboxLaunchPlan, limits: SandboxResourceLimits) -> None:
        """`pid` is the first process inside."""
        self._pid, self._root = pid, f"/proc/{pid}/root"
        super().__init__(self._root + plan.workspace, plan, limits)
        self._worked: dict[int, int] = {}
        self._skips = 0

    def is_unchanged(self) -> bool:
        """A sandbox in which no process has run can use no more processes, memory or disk."""
        asleep = self._worked and all(cpu_time(pid) == ns for pid, ns in self._worked.items())
        self._skips += 1
        return bool(asleep) and self._skips <= MOST_SKIPS and not self._replaced_path()

    def violation(self) -> str | None:
        limits, pids = self._limits, dict[int, int]()
        self._worked, self._skips = pids, 0
        for pid in process_tree(self._pid):
            pids[pid] = cpu_time(pid)  # read before the process's children are listed
            if len(pids) > limits.processes:
                return f"it had over {limits.processes:,} processes"
        # The first figure is cheap, and counts what processes share once for each.
        measures = [
            ("status", ("RssAnon:", "RssShmem:")),
            ("smaps_rollup", ("Pss_Anon:", "Pss_Shmem:")),
        ]
        room = limits.memory_bytes - self._in_memory()
        if all(sum(_bytes(pid, *measure) for pid in pids) > room for measure in measures):
            return f"it used over {limits.memory_bytes // MIB:,} MiB of memory, /tmp included"
        return super().violation()

    def _in_memory(self) -> int:
        used = 0
        for folder in self._plan.in_memory:
            with suppress(OSError):
                used += shutil.disk_usage(self._root + folder).used
        return used


def replaced_path_reason(path: str) -> str:
    return f"{path} was replaced from outside, and had to be fenced off again"


def is_running(pid: int) -> bool:
    """False for a process that has ended, even if its parent has not yet collected it."""
    with suppress(OSError):
        ended = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
        return not ended or len(os.listdir(f"/proc/{pid}/task")) > 1
    return True  # it may have left a child that was not listed


def _bytes(pid: int, file: str, fields: tuple[str, ...]) -> int:
    try:
        lines = Path(f"/proc/{pid}/{file}").read_text(errors="replace").splitlines()
    except PermissionError:  # a process can shut off the finer measure, but not the coarse one
        return _bytes(pid, "status", ("RssAnon:", "RssShmem:")) if file != "status" else 0
    except OSError:
        return 0
    return KIB * sum(int(line.split()[1]) for line in lines if line.startswith(fields))
