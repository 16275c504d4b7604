"""When a schedule is due. Pure.

As in Debian's cron: a time of day that the clocks skip is taken right after the change, and one
that they repeat is taken once. What runs every hour or more often goes by the time that passes.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import takewhile
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from handrail_schemas.automations import Schedule
from handrail_schemas.errors import Invalid
from handrail_schemas.limits import CATCH_UP_SECONDS


def ticks(schedule: Schedule, after: datetime) -> Iterator[datetime]:
    """In UTC. Raises Invalid."""
    try:
        for local in CronSim(schedule.cron, after.astimezone(_zone(schedule.time_zone))):
            if (tick := local.astimezone(UTC)) > after:
                yield (after := tick)
    except CronSimError as error:
        raise Invalid(f"schedule.cron: {error}. Write it like `0 9 * * mon-fri`.") from None


def due(schedule: Schedule, since: datetime, now: datetime) -> list[datetime]:
    """After a long outage the earlier ones are not all made up for: the first stands for them."""
    lately = max(since, now - timedelta(seconds=CATCH_UP_SECONDS))
    first = next(ticks(schedule, since), None)
    if first is None or first > now:
        return []
    return list(takewhile(lambda tick: tick <= now, ticks(schedule, lately))) or [first]


@cache
def _zone(name: str) -> ZoneInfo:
    for known in available_timezones():
        if known.lower() == name.strip().lower():
            return ZoneInfo(known)
    raise Invalid(f"schedule.time_zone: there is no {name[:60]}. Name one like Europe/Berlin.")
