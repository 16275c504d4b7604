"""Keeps readers away from a cluster node whose copy of the log has fallen behind.

Such a node can keep serving what it has as if that were the whole log. The server places consumers
at random, and a reader takes seconds to notice a stale node, so readers share what they find.
"""

import math
import time

REMEMBER_SECONDS = 60
MOST_REFUSALS = 8  # The limit is for refusals in a row, as the node may be the log's only one.


class StaleNatsNodeTracker:
    """Remembers the cluster node that was last found to serve a stale copy of the log."""

    def __init__(self) -> None:
        self._node: str | None = None
        self._found = -math.inf
        self._refusals = 0

    def mark_stale(self, node: str | None) -> None:
        self._node, self._found, self._refusals = node, time.monotonic(), 0

    def should_avoid(self, node: str | None) -> bool:
        """Return whether a consumer that was just placed on `node` should be created again."""
        if node and node == self._node and time.monotonic() - self._found < REMEMBER_SECONDS:
            self._refusals += 1
            return self._refusals <= MOST_REFUSALS
        self._refusals = 0
        return False
