"""The payloads that any worker may publish."""

from typing import Annotated

from pydantic import Field

from handrail_schemas.events.payloads.base import Name, Payload

WORKERS = ("agent", "security", "runtime")


class Queued(Payload):
    """Work is due, and every replica of the service is full."""


class Admitted(Payload):
    """A replica has taken work that was queued."""


class Downtime(Payload):
    """The worker was frozen or not running for part of the time since the previous event."""

    seconds: Annotated[float, Field(gt=0, le=10**10)]
    """This much is not counted as working time."""


class Failure(Payload):
    """A service could not do its work. The conversation stops until it is resumed."""

    work: Annotated[str, Field(max_length=128)]
    """The piece of work that failed. The event is void unless that is still due."""
    code: Name
    message: str
