"""Per-key limits on one gateway. Only keys that were accepted take up memory."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cachetools import TTLCache

from handrail_gateway.http_errors import HttpRejection

MINUTE = 60
SOCKET_RETRY_SECONDS = 2


class RateLimiter:
    """Limits each API key's request rate and its number of open WebSockets."""

    def __init__(
        self, per_minute: int, sockets: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._per_minute, self._most_sockets, self._clock = per_minute, sockets, clock
        self._buckets = TTLCache[str, tuple[float, float]](math.inf, MINUTE, clock)
        """The requests that each key had left, and when. After a minute a bucket is as new."""
        self._sockets = Counter[str]()

    def admit_request(self, key_id: str) -> None:
        """Takes one request from the key's bucket, which holds a minute's and refills evenly."""
        now, rate = self._clock(), self._per_minute / MINUTE
        left, then = self._buckets.get(key_id, (self._per_minute, now))
        left = min(self._per_minute, left + (now - then) * rate)
        if left < 1:
            seconds = math.ceil((1 - left) / rate)
            raise HttpRejection(
                429,
                f"The key is over its limit of {self._per_minute:,} requests a minute. "
                f"Wait {seconds} s, or raise HANDRAIL_REQUESTS_PER_MINUTE.",
                seconds,
            )
        self._buckets[key_id] = left - 1, now

    @contextmanager
    def socket(self, key_id: str) -> Iterator[None]:
        if self._sockets[key_id] >= self._most_sockets:
            raise HttpRejection(
                429,
                f"The key is at its limit of {self._most_sockets:,} open WebSockets. "
                "Close one, or raise HANDRAIL_SOCKETS_PER_KEY.",
                SOCKET_RETRY_SECONDS,
            )
        self._sockets[key_id] += 1
        try:
            yield
        finally:
            self._sockets[key_id] -= 1
            if not self._sockets[key_id]:
                del self._sockets[key_id]
