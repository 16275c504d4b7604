"""Tests of crash counting. A count that is never cleared simulates a worker that died."""

import pytest

from handrail_bus.worker.crash_counts import WorkItemKeepsCrashingWorkersError, counting_crashes
from handrail_bus.worker.wakeups import WakeupMessage
from handrail_schemas.limits import CRASHES
from tests.bus.fake_agent import FakeAgent, create_with_task
from tests.support.bus import append_event, wait_until_idle


async def simulate_crashes(log, key, work, times):
    """Leave attempts unfinished. Keep the result, as garbage collection would clear the count."""
    attempts = [counting_crashes(log.connection, key, work) for _ in range(times)]
    for attempt in attempts:
        await attempt.__aenter__()
    return attempts


async def test_only_crashes_on_the_same_work_are_counted(log):
    for _ in range(CRASHES + 1):
        async with counting_crashes(log.connection, "key", "one"):
            pass
    _attempts = (
        await simulate_crashes(log, "key", "one", CRASHES),
        await simulate_crashes(log, "key", "two", CRASHES),
    )
    with pytest.raises(WorkItemKeepsCrashingWorkersError):
        await simulate_crashes(log, "key", "two", 1)


async def test_work_that_keeps_killing_workers_ends_as_a_resumable_error(log, monkeypatch):
    monkeypatch.setattr(WakeupMessage, "deliveries", property(lambda _: 2, lambda *_: None))
    _attempts, fake_agent = (
        await simulate_crashes(log, "default.agent.c", "think:1", CRASHES),
        FakeAgent(),
    )
    async with fake_agent.serve(log):
        await create_with_task(log)
        assert ((await wait_until_idle(log, "c")).failure.code, fake_agent.attempts) == (
            "crash_loop",
            [],
        )
        await append_event(log, "c", "user.resume")
        assert (await wait_until_idle(log, "c")).status == "finished"
