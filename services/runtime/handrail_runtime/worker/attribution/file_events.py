"""Sorts the file events around one action by whether the action could have caused them."""

import asyncio
import time
from collections import Counter

from handrail_runtime.worker.attribution.processes import CpuTimes, SandboxProcessActivityProbe
from handrail_workspace.watcher import FileEventListener

FIRST_INTERVAL_SECONDS, LAST_INTERVAL_SECONDS = 0.03, 0.25
INTERVAL_GROWTH = 1.05


class ActionFileEventClassifier:
    """The file events around one action, split into those during it and those outside it."""

    def __init__(self, action_id: str, listener: FileEventListener) -> None:
        self.action_id = action_id
        self.started_at = time.time()
        self.seconds = 0.0
        self.during: Counter[str] = Counter()
        """The paths with events that the action may have caused, and how often each was saved."""
        self.outside_action = set(listener.take())
        """The paths with events before the action, after it, or while its sandbox slept."""
        self.saw_another_writer = False
        self._listener = listener
        self._timer: asyncio.TimerHandle | None = None

    def follow(self, processes: SandboxProcessActivityProbe) -> None:
        """Polls the sandbox, to spot writes while it sleeps. Most actions end before a poll."""

        def look(before: CpuTimes | None, interval: float) -> None:
            now, events = processes.all_cpu_times(), self._listener.take()
            if events and now == before and processes.have_slept_since(before):
                self.outside_action.update(events)
                self.saw_another_writer = True
            else:
                self.during.update(events)
            look_later(now, min(LAST_INTERVAL_SECONDS, interval * INTERVAL_GROWTH))

        def look_later(before: CpuTimes | None, interval: float) -> None:
            self._timer = asyncio.get_running_loop().call_later(interval, look, before, interval)

        look_later(None, FIRST_INTERVAL_SECONDS)

    def end(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.during.update(self._listener.take())
        self.seconds = time.time() - self.started_at

    def note_later_events(self) -> None:
        self.outside_action.update(self._listener.take())
