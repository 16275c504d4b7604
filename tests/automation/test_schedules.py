"""Tests of when schedules fire."""

from datetime import UTC, datetime, timedelta

import pytest

from handrail_automation import schedules
from handrail_schemas.api.automations import Schedule


def simulate_ticks(cron, zone, start, step):
    """Return the ticks of two days, for a service that checks the clock at this interval."""
    schedule, since = (
        Schedule(cron=cron, time_zone=zone),
        datetime.fromisoformat(f"{start}T00:00:01Z"),
    )
    found, now, end = [], since, since + timedelta(days=2)
    while (now := now + timedelta(seconds=step)) <= end:
        if due := schedules.due(schedule, since, now):
            found, since = found + due, now
    return found


@pytest.mark.parametrize("step", [60, 450])
@pytest.mark.parametrize(
    ("cron", "zone", "start", "expected"),
    [
        ("30 2 * * *", "europe/berlin", "2027-03-27", ["27 01:30", "28 01:00"]),
        ("30 2 * * *", "Europe/Berlin", "2027-10-30", ["30 00:30", "31 00:30"]),
        ("0 30 2 * * *", "Europe/Berlin", "2027-03-27", ["27 01:30", "28 01:00"]),
        ("0 30 2 * * *", "Europe/Berlin", "2027-10-30", ["30 00:30", "31 00:30"]),
        ("45 30 2 * * *", "Europe/Berlin", "2027-03-27", ["27 01:30", "28 01:00"]),
        ("*/30 2 * * sun", "Europe/Berlin", "2027-03-27", ["28 01:00"]),
        ("*/30 2 * * sun", "Europe/Berlin", "2027-10-30", ["31 00:00", "31 00:30"]),
        ("0 30 0 * * *", "America/Santiago", "2027-09-04", ["04 04:30", "05 04:00"]),
        ("0 30 23 * * *", "America/Santiago", "2027-04-03", ["03 02:30", "04 02:30"]),
        ("0 15 2 * * *", "Australia/Lord_Howe", "2027-10-01", ["01 15:45", "02 15:30"]),
        ("30 1 * * *", "America/New_York", "2027-11-06", ["06 05:30", "07 05:30"]),
        ("0 9 * * *", "America/New_York", "2027-03-13", ["13 14:00", "14 13:00"]),
        ("15 2 * * *", "Australia/Lord_Howe", "2027-10-01", ["01 15:45", "02 15:30"]),
    ],
)
def test_a_daily_time_fires_once_across_daylight_saving_changes(cron, zone, start, expected, step):
    assert [f"{tick:%d %H:%M}" for tick in simulate_ticks(cron, zone, start, step)] == expected


@pytest.mark.parametrize("start", ["2027-03-27", "2027-10-30"])
def test_frequent_schedules_follow_elapsed_time(start):
    found = simulate_ticks("*/20 * * * *", "Europe/Berlin", start, 60)
    assert found == [found[0] + timedelta(minutes=20 * n) for n in range(2 * 24 * 3)]


@pytest.mark.parametrize("start", ["2027-03-27", "2027-10-30"])
@pytest.mark.parametrize(
    "spellings",
    [
        ("0 * * * *", "0 0-23 * * *", "0 0 * * * *"),
        ("0 */2 * * *", "0 0-22/2 * * *", "0 0 */2 * * *"),
        ("*/20 2 * * *", "0,20,40 2 * * *", "0 */20 2 * * *"),
    ],
)
def test_equivalent_cron_lines_fire_at_the_same_times(spellings, start):
    first, *others = (simulate_ticks(cron, "Europe/Berlin", start, 450) for cron in spellings)
    assert len(first) >= 4
    assert others == [first, first]


def test_ticks_missed_in_a_short_outage_are_run_and_a_long_outage_runs_once():
    now = datetime(2027, 1, 9, 12, 30, tzinfo=UTC)
    assert len(schedules.due(Schedule(cron="* * * * *"), now - timedelta(minutes=5), now)) == 5
    assert len(schedules.due(Schedule(cron="0 * * * *"), now - timedelta(days=3), now)) == 1
