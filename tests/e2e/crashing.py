"""Runs `handrail`, and kills it right after its services have appended CRASH_AFTER events."""

import os
import signal
from itertools import count

from handrail._cli.app import main
from handrail_bus.log.event_log import EventLog

append, appends = EventLog.append, count(1)


async def append_then_die(log, conversation, actor, *arguments, **options):
    seq = await append(log, conversation, actor, *arguments, **options)
    if actor != "user" and next(appends) == int(os.environ["CRASH_AFTER"]):
        os.kill(os.getpid(), signal.SIGKILL)
    return seq


if __name__ == "__main__":
    EventLog.append = append_then_die
    main()
