"""Computes when a cron schedule is due. This module does no I/O.

A time of day that daylight saving skips is taken right after the change, and one that it repeats is
taken once. A schedule that runs in every hour of the day follows elapsed time instead.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import takewhile
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from handrail_schemas.api.automations import Schedule
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.limits import CATCH_UP_SECONDS

HOURS_IN_A_DAY = 24


def ticks(schedule: Schedule, after: datetime) -> Iterator[datetime]:
    """Yield the schedule's times after `after`, in UTC.

    Raise InvalidInputError for a bad schedule.
    """
    try:
        for local in _local_times(schedule.cron, after.astimezone(_zone(schedule.time_zone))):
            if (tick := local.astimezone(UTC)) > after:
                yield (after := tick)
    except CronSimError as error:
        raise InvalidInputError(
            f"schedule.cron: {error}. Write it like `0 9 * * mon-fri`."
        ) from None


def _local_times(cron: str, after: datetime) -> Iterator[datetime]:
    # cronsim handles a change of the clocks by how a line is spelled: never with six fields, and
    # not if the minute or hour starts with a star. Here only the times that the line means count.
    fields = cron.split()
    with_seconds = " ".join(["0", *fields] if len(fields) == 5 else fields)
    times_of_day = CronSim(with_seconds, after.replace(tzinfo=None))
    if len(times_of_day.hours) == HOURS_IN_A_DAY:
        return CronSim(with_seconds, after)
    return (_first_at_or_after(t.replace(tzinfo=after.tzinfo, fold=0)) for t in times_of_day)


def _first_at_or_after(local: datetime) -> datetime:
    """Return the time itself, or the end of the gap if a change of the clocks skips it."""
    while local != local.astimezone(UTC).astimezone(local.tzinfo):
        local = local.replace(second=0) + timedelta(minutes=1)
    return local


def due(schedule: Schedule, since: datetime, now: datetime) -> list[datetime]:
    """Return the due ticks. Only recent ticks are caught up, or the first if none is recent."""
    earliest = max(since, now - timedelta(seconds=CATCH_UP_SECONDS))
    first = next(ticks(schedule, since), None)
    if first is None or first > now:
        return []
    return list(takewhile(lambda tick: tick <= now, ticks(schedule, earliest))) or [first]


@cache
def _zone(name: str) -> ZoneInfo:
    for known in available_timezones():
        if known.lower() == name.strip().lower():
            return ZoneInfo(known)
    raise InvalidInputError(
        f"schedule.time_zone: there is no {name[:60]}. Name one like Europe/Berlin."
    )
