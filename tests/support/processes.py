"""Finds the processes of one test, by the folder that only it uses."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from handrail_common.locks import try_lock


def processes_under(folder):
    """Return the processes that run in the folder or name it in an argument, with descendants."""
    # psutil's `children` reads every process at each call, and a chaos run has a thousand.
    found, waiting, children = set(), [], defaultdict(list)
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            children[process.ppid()].append(process)
            words = [*process.cmdline(), process.cwd()]
            if any(Path(word).is_relative_to(folder) for word in words):
                waiting.append(process)
    while waiting:
        found.add(process := waiting.pop())
        waiting += children.pop(process.pid, [])
    return [process for process in found if is_running(process)]


def running(folder, *command):
    """Return the processes under the folder that have exactly this command line."""
    matches = []
    for process in processes_under(folder):
        with suppress(psutil.Error):
            if tuple(process.cmdline()) == command:
                matches.append(process)
    return matches


def named(folder, word):
    """Return the processes under the folder with `word` in their name or first arguments."""
    matches = []
    for process in processes_under(folder):
        with suppress(psutil.Error):
            if word in " ".join(process.cmdline()[:4]):
                matches.append(process)
    return matches


def end_supervisor(home):
    """Kill a data folder's supervisor, which keeps a service's sandboxes after the service ends."""
    if not (lock := home / "runtime" / "lock").exists():
        return
    with lock.open() as file:
        ended = try_lock(file.fileno())
    if not ended:
        kill(named(home, "supervisor.server"))


def is_running(process):
    """Return whether the process exists and is not a zombie."""
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill(processes):
    """Kill the processes together. All are suspended before any is killed, so none can react."""
    for action in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.Error):
                action(process)
