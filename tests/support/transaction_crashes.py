"""Kills a transaction on a user's folder at a chosen line of its code, with a real SIGKILL."""

import os
import signal
import sys
import warnings

from handrail_workspace.changesets.atomic import journal, operations, renames, staging, transaction
from handrail_workspace.changesets.path_state import same_content

_FILES = {module.__file__ for module in (journal, operations, renames, staging, transaction)}
_LOOK_AT_PROCESSES = staging.open_for_writing.__code__
"""This function is not traced: it changes nothing, and how many lines it runs varies by machine."""


class Crashed(Exception):
    """Raised in the parent process after the child that ran the transaction was killed."""


def at_line(number, act):
    """Call `act` once, after this thread has run `number` lines of a transaction's code."""
    left = number

    def trace(frame, event, _):
        nonlocal left
        if frame.f_code.co_filename not in _FILES or frame.f_code is _LOOK_AT_PROCESSES:
            return None
        if event == "line" and (left := left - 1) == -1:
            act()
        return trace

    sys.settrace(trace)


def killed_at(line, work):
    """Run `work` in a child process, and kill it at `line`. Return False if it finished first."""
    with warnings.catch_warnings(action="ignore"):  # Python warns of forking beside threads.
        child = os.fork()
    if child == 0:
        try:
            at_line(line, lambda: os.kill(os.getpid(), signal.SIGKILL))
            work()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def crash_next_commit(monkeypatch, choose_line):
    """Make the next transaction die and raise Crashed.

    `choose_line` receives the transaction's changes and returns the line at which it dies.
    """
    commit = transaction.FolderTransaction.commit

    def crashing(self, changes, read, *receipt):
        # The child must not share the parent's pipe to git.
        data = {each.after.id: read(each.after.id) for each in changes if _has_content(each)}
        monkeypatch.setattr(transaction.FolderTransaction, "commit", commit)
        killed_at(choose_line(changes), lambda: commit(self, changes, data.get, *receipt))
        raise Crashed

    monkeypatch.setattr(transaction.FolderTransaction, "commit", crashing)


def _has_content(change):
    return change.after and change.after.id and not same_content(change.before, change.after)


def leftovers(folder, home):
    """Return the temporary files and journals that transactions have left behind."""
    return [*folder.rglob(".handrail-*"), *(home / "journals").glob("*")]
