"""The payloads that any worker may publish."""

from typing import Annotated

from pydantic import Field

from handrail_schemas.events.payloads.base import EventPayload, Name
from handrail_schemas.events.payloads.kinds import Service, event_kind

WORKERS: tuple[Service, ...] = ("agent", "security", "runtime")


@event_kind("queued", actors=WORKERS)
class AllWorkersBusyPayload(EventPayload):
    """Work is due, and every replica of the service is full."""


@event_kind("admitted", actors=WORKERS)
class QueuedWorkStartedPayload(EventPayload):
    """A replica has taken work that was queued."""


@event_kind("downtime", actors=WORKERS)
class WorkerDowntimePayload(EventPayload):
    """The worker was frozen or not running for part of the time since the previous event."""

    seconds: Annotated[float, Field(gt=0, le=10**10)]
    """This much is not counted as working time."""


@event_kind("error", actors=WORKERS)
class ServiceFailurePayload(EventPayload):
    """A service could not do its work. The conversation stops until it is resumed."""

    work: Annotated[str, Field(max_length=128)]
    """The piece of work that failed. The event is void unless that is still due."""
    code: Name
    message: str
