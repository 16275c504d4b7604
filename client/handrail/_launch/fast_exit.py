"""Spares a command the search for garbage that Python makes in all modules as it exits.

That search is also what closes, and so flushes, an open file that a reference cycle holds. The
user's code may rely on that, so whatever imports such code calls `disable` first.
"""

import atexit
import gc


def enable() -> None:
    atexit.register(gc.freeze)


def disable() -> None:
    atexit.unregister(gc.freeze)
