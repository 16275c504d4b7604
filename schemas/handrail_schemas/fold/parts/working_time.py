"""The part of the state that measures working time, for the budget in seconds."""

from dataclasses import dataclass
from datetime import datetime, timedelta


@dataclass(slots=True)
class WorkingTimeStopwatch:
    """A stopwatch that is driven by the timestamps of events."""

    seconds: float = 0
    """The seconds of work up to `since`."""
    since: datetime | None = None
    """When the current stretch of work began. None while the stopwatch is stopped."""

    def seconds_at(self, now: datetime) -> float:
        return self.seconds + self._elapsed(now)

    def stop(self) -> None:
        """Stop without counting the current stretch."""
        self.since = None

    def subtract_downtime(self, downtime: float, now: datetime) -> None:
        """Leave seconds of downtime out of the current stretch."""
        assert self.since
        self.since += timedelta(seconds=min(self._elapsed(now), downtime))

    def _elapsed(self, now: datetime) -> float:
        return max(0, (now - self.since).total_seconds()) if self.since else 0
