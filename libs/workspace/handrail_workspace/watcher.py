"""Reports which paths changed, using inotify.

The kernel queues an event before the call that caused it returns. So a query never has to wait, and
nothing needs to run between queries. A user may have only a few inotify instances, so all folders
share one.
"""

import os
import threading
from collections import Counter, defaultdict
from contextlib import suppress
from weakref import WeakSet

from inotify_simple import INotify, flags

_REPLACED = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
_CHANGES = _REPLACED | flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB
_SAVED = flags.CLOSE_WRITE | flags.MOVED_TO
_GONE = flags.DELETE_SELF | flags.MOVE_SELF | flags.UNMOUNT
MOST_PATHS = 20_000  # Beyond this many changes, a full scan is just as quick.


class InotifyWatcher:
    """Owns one inotify instance, and hands its events to the watches of several workspaces."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.inotify: INotify | None = None
        self.folders: dict[int, dict[WorkspaceWatch, str]] = defaultdict(dict)

    def close(self) -> None:
        with self.lock:
            if self.inotify:
                # Closing takes the kernel many milliseconds, and nobody needs to wait for it.
                threading.Thread(target=self.inotify.close, daemon=True).start()
            self.inotify = None

    def drain(self) -> None:
        for event in self.inotify.read(timeout=0) if self.inotify else ():
            if event.mask & flags.Q_OVERFLOW:
                for watch in {watch for each in self.folders.values() for watch in each}:
                    watch.changed = None
            for watch, folder in self.folders.get(event.wd, {}).items():
                if event.name:
                    watch.note(os.path.join(folder, event.name), event.mask)
                elif event.mask & _GONE and not folder:
                    watch.changed = None
            if event.mask & flags.IGNORED:
                self.folders.pop(event.wd, None)


class FileEventListener:
    """Collects a watch's events, even if another reader takes them too. It needs no closing."""

    def __init__(self, watcher: InotifyWatcher) -> None:
        self.heard: Counter[str] = Counter()
        self._watcher = watcher

    def take(self) -> Counter[str]:
        """The paths with events since the last call, and how often each was saved."""
        with self._watcher.lock:
            self._watcher.drain()
            heard, self.heard = self.heard, Counter()
            return heard


class WorkspaceWatch:
    """Collects the changed paths of one workspace from the shared inotify instance."""

    def __init__(self, watcher: InotifyWatcher) -> None:
        self.changed: dict[str, bool] | None = None
        """Whether each changed path was made, moved or deleted. None if changes may be missed."""
        self._watcher = watcher
        self._held: set[int] = set()
        self._listeners: WeakSet[FileEventListener] = WeakSet()

    def listen(self) -> FileEventListener:
        with self._watcher.lock:
            self._watcher.drain()
            self._listeners.add(listener := FileEventListener(self._watcher))
            return listener

    def add(self, descriptor: int, folder: str) -> None:
        """Watch an open folder, before it is listed."""
        watcher = self._watcher
        with watcher.lock:
            try:
                watcher.inotify = watcher.inotify or INotify()
                held = watcher.inotify.add_watch(f"/proc/self/fd/{descriptor}", _CHANGES | _GONE)
            # The limit on watches is reached, or the system has no inotify.
            except (OSError, AttributeError):
                self.changed = None
            else:
                watcher.folders[held][self] = folder
                self._held.add(held)

    def note(self, path: str, mask: int) -> None:
        for listener in self._listeners:
            if len(listener.heard) < MOST_PATHS:
                listener.heard[path] += 1 if mask & _SAVED else 0
        if self.changed is not None:
            self.changed[path] = bool(mask & _REPLACED) or self.changed.get(path, False)
            if len(self.changed) > MOST_PATHS:
                self.changed = None

    def peek(self) -> dict[str, bool] | None:
        with self._watcher.lock:
            self._watcher.drain()
            return None if self.changed is None else dict(self.changed)

    def take(self) -> set[str] | None:
        with self._watcher.lock:
            self._watcher.drain()
            changed, self.changed = self.changed, {}
            return None if changed is None else set(changed)

    def close(self) -> None:
        watcher = self._watcher
        with watcher.lock:
            for held in self._held & watcher.folders.keys():
                watcher.folders[held].pop(self, None)
                if not watcher.folders[held] and watcher.inotify:
                    del watcher.folders[held]
                    with suppress(OSError):
                        watcher.inotify.rm_watch(held)
            self._held, self.changed = set(), None
