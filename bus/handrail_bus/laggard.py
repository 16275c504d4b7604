"""A node of a cluster can stop copying the log, and go on serving what it has as if that were all.

The server places consumers at random, and each that lands there takes seconds to be found out. So
one reader's finding is kept for the others.
"""

import math
import time

REMEMBER_SECONDS = 60
MOST_REFUSALS = 8  # in a row: it may be the only node that the log is on


class Laggard:
    def __init__(self) -> None:
        self._node: str | None = None
        self._found = -math.inf
        self._refusals = 0

    def blame(self, node: str | None) -> None:
        self._node, self._found, self._refusals = node, time.monotonic(), 0

    def refuses(self, node: str | None) -> bool:
        """Whether a consumer that was just placed on `node` should be asked for again."""
        if node and node == self._node and time.monotonic() - self._found < REMEMBER_SECONDS:
            self._refusals += 1
            return self._refusals <= MOST_REFUSALS
        self._refusals = 0
        return False
