"""Watches one sandbox's workspace for as long as anything may run in the sandbox.

The guard is armed from the start of an action until it has seen that no job is left, and has made
one more inspection. Changes while it is armed may be the agent's. All others are the user's.
"""

import asyncio
import json
import os
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from handrail_runtime.backends.mount_policy import inode
from handrail_runtime.backends.plan import SandboxLaunchPlan
from handrail_schemas.formats.json_values import well_formed
from handrail_workspace.git_safety.host_git import UntrustedGitRepositoryInspector
from handrail_workspace.git_safety.monitor import GitRepositoryHookSafetyMonitor
from handrail_workspace.watcher import InotifyWatcher, WorkspaceWatch

CRASH_SECONDS = 5
"""A change this close in time to a dead supervisor's last heartbeat may have escaped its guard."""
_NOTES = 10


class _GitTamperGuardInotifyDispatcher:
    """Hands the kernel's events to the guards. They share one of the few inotify instances."""

    def __init__(self) -> None:
        self.watcher = InotifyWatcher()
        self.guards: set[GitHookAndConfigTamperGuard] = set()
        self._listening_to: int | None = None

    def wake(self) -> None:
        with self.watcher.lock:
            self.watcher.drain()
        if self.watcher.inotify and self._listening_to is None:
            self._listening_to = self.watcher.inotify.fileno()
            asyncio.get_running_loop().add_reader(self._listening_to, self.wake)
        for guard in self.guards:
            guard.notice_changes()

    def remove(self, guard: "GitHookAndConfigTamperGuard") -> None:
        self.guards.discard(guard)
        if not self.guards:
            if self._listening_to is not None:
                asyncio.get_running_loop().remove_reader(self._listening_to)
            self._listening_to = None
            self.watcher.close()


_dispatchers: WeakKeyDictionary[asyncio.AbstractEventLoop, _GitTamperGuardInotifyDispatcher] = (
    WeakKeyDictionary()
)


def _records(data: Path) -> Path:
    """Returns the folder with a file for each guard, which is touched while that guard is armed."""
    return data / "runtime" / "git-guards"


def recover(data: Path) -> None:
    """Makes the last inspection for each guard of a supervisor that was killed.

    It does blocking I/O.
    """
    for record in _records(data).glob("*"):
        with suppress(OSError, ValueError):
            if last_armed := record.stat().st_mtime:
                _recover(json.loads(record.read_bytes()), last_armed)
        record.unlink()


def _recover(record: dict[str, Any], last_armed: float) -> None:
    def suspect(path: Path) -> bool:
        return abs(path.lstat().st_ctime - last_armed) <= CRASH_SECONDS

    git = UntrustedGitRepositoryInspector(record["program"], tuple(record["settings_files"]))
    monitor = GitRepositoryHookSafetyMonitor(
        Path(record["workspace"]), git, [*map(Path, record["fenced"])], None
    )
    monitor.update(None, suspect)
    monitor.inspect_unfinished(suspect)


class GitHookAndConfigTamperGuard:
    """Keeps the agent in one sandbox from leaving hooks or settings for the user's git to run."""

    def __init__(
        self,
        data: Path,
        sandbox_id: str,
        plan: SandboxLaunchPlan,
        has_jobs: Callable[[], Awaitable[bool]],
        on_mount_lost: Callable[[str], Awaitable[None]],
    ) -> None:
        """`on_mount_lost` is called with a read-only path that was replaced and lost its mount."""
        self._dispatcher = _dispatchers.setdefault(
            asyncio.get_running_loop(), _GitTamperGuardInotifyDispatcher()
        )
        self._plan, self._record = plan, _records(data) / sandbox_id
        self._has_jobs, self._on_mount_lost = has_jobs, on_mount_lost
        self._git = plan.host_git or UntrustedGitRepositoryInspector.find(Path(plan.workspace))
        self._watch = WorkspaceWatch(self._dispatcher.watcher)
        fenced = [*map(Path, plan.fenced)]
        self._monitor = GitRepositoryHookSafetyMonitor(
            Path(plan.workspace), self._git, fenced, self._watch
        )
        self._lock = asyncio.Lock()
        self._checking: asyncio.Task[None] | None = None
        self._started = self._acting = self._armed = self._closed = False
        self._unfinished_unchecked = False

    async def start(self) -> None:
        """Learns what the user has. Nothing of the agent's may run before this returns."""
        async with self._lock:
            if self._closed:
                return
            self._dispatcher.guards.add(self)
            await self._inspect()
            self._started = True
        self._dispatcher.wake()

    async def before_action(self) -> None:
        await self._check()
        self._acting = self._armed = True
        self._touch_record()

    async def after_action(self) -> list[str]:
        """Returns a note for each file that was set aside since the previous action ended."""
        self._acting = False
        await self.poll()
        disabled = list(dict.fromkeys(self._monitor.quarantine.disabled))
        self._monitor.quarantine.disabled.clear()
        why = "the user's own git would have obeyed it outside the sandbox."
        return [f"{well_formed(str(path))} was set aside: {why}" for path in disabled[:_NOTES]]

    async def poll(self) -> None:
        """Call this every few seconds. Without inotify, nothing else finds a job's changes."""
        if self._armed and not self._acting:
            await self._check(disarm=True)
        self._touch_record()

    async def before_close(self) -> None:
        """Arms the guard, because a shell runs its traps as it ends."""
        if self._started:
            await self.before_action()

    async def close(self) -> None:
        """To be called once all the sandbox's processes have ended."""
        async with self._lock:
            self._acting, self._closed = False, True
            try:
                if self._started:
                    await self._inspect()
            finally:
                self._watch.close()
                self._dispatcher.remove(self)
            self._record.unlink(missing_ok=True)

    def notice_changes(self) -> None:
        if self._watch.changed and self._started and not (self._checking or self._closed):
            self._checking = asyncio.create_task(self._check())
            self._checking.add_done_callback(self._checked)

    def _checked(self, task: asyncio.Task[None]) -> None:
        self._checking = None
        if not task.cancelled() and (error := task.exception()):
            traceback.print_exception(error)
        self._dispatcher.wake()

    async def _check(self, disarm: bool = False) -> None:
        async with self._lock:
            if self._closed:
                return
            changed = self._watch.peek() != {}
            if changed:
                await self._check_mounts()
            # Jobs are checked first, so that the inspection sees everything the last job wrote.
            must_ask = disarm or (changed and not self._armed)
            has_jobs = must_ask and await self._has_jobs()
            self._armed |= has_jobs
            await self._inspect()
            if disarm and not has_jobs and not self._acting:
                self._armed = False
        self._dispatcher.wake()  # reading the events here has also read those of other guards

    async def _check_mounts(self) -> None:
        for path, number in self._plan.fenced.items():
            if inode(Path(path)) != number:
                await self._on_mount_lost(path)
                return

    async def _inspect(self) -> None:
        changed, armed, acting = self._watch.take(), self._armed, self._acting
        self._unfinished_unchecked |= changed != set()

        def inspect() -> None:
            self._monitor.update(changed, lambda _: armed)
            if not acting:  # the agent's own `git rebase --exec` may be under way
                self._monitor.inspect_unfinished(lambda _: armed)
                self._unfinished_unchecked = False

        if changed != set() or (self._unfinished_unchecked and not acting):
            await asyncio.to_thread(inspect)

    def _touch_record(self) -> None:
        if self._closed:
            return
        with suppress(OSError):  # a full disk must not stop the guard itself
            if not self._record.exists():
                place = {"workspace": self._plan.workspace, "fenced": list(self._plan.fenced)}
                self._record.parent.mkdir(exist_ok=True)
                self._record.write_text(json.dumps(asdict(self._git) | place), encoding="ascii")
            os.utime(self._record, None if self._armed else (0, 0))
