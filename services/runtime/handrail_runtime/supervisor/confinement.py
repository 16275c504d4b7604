"""Checks a new sandbox's mounts and sets its limits from outside, before the agent runs."""

import os
import re
import resource
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from handrail_runtime.backends.plan import SandboxLaunchPlan
from handrail_runtime.protocol import SandboxOperationError, SandboxResourceLimits

THREADS_PER_PROCESS = 8


def confine(pids: list[int], plan: SandboxLaunchPlan, limits: SandboxResourceLimits) -> None:
    if not pids:
        raise SandboxOperationError(
            "This kernel does not show a process's children, so none can be limited."
        )
    if plan.mounts:
        table, root = Path(f"/proc/{pids[0]}/mountinfo").read_bytes(), f"/proc/{pids[0]}/root"
        check_mounts(plan, table, lambda path: os.lstat(root + path).st_ino)
    maximum = {
        resource.RLIMIT_FSIZE: max(limits.disk_bytes, limits.memory_bytes),
        resource.RLIMIT_CORE: 0,
    }
    # Before Linux 5.14 this limit counts all of the user's processes, and not only those inside.
    if [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]] >= [5, 14]:
        maximum[resource.RLIMIT_NPROC] = limits.processes * THREADS_PER_PROCESS
    for pid in pids:
        for kind, limit in maximum.items():
            with suppress(OSError):  # the process has ended, or its limit is lower already
                resource.prlimit(pid, kind, (limit, limit))
        with suppress(OSError):  # if the host runs short of memory, these die first
            Path(f"/proc/{pid}/oom_score_adj").write_text("500")


def check_mounts(
    plan: SandboxLaunchPlan, mountinfo: bytes, inode_at: Callable[[str], int | None]
) -> None:
    """Verify the mounts, as another process could have replaced a protected path with a link."""
    points = {
        os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), row.split()[4]))
        for row in mountinfo.splitlines()
    }
    for path, inode in plan.mounts.items():
        if path not in points or inode not in (0, inode_at(path)):
            raise SandboxOperationError(
                f"{path} was replaced while the sandbox started. Try again."
            )
