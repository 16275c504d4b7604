"""What the persister reports."""

from typing import Annotated

from pydantic import Field

from handrail_schemas.events.payloads.base import EventPayload, Name
from handrail_schemas.events.payloads.kinds import event_kind

_Seq = Annotated[int, Field(ge=1, le=2**62)]


@event_kind("lost", actors=("persister",))
class EventLogDataLossPayload(EventPayload):
    """The log has lost events. The conversation stops until a person accepts the loss."""

    first: _Seq
    last: _Seq
    """The `seq` that the first and the last of those events had."""
    count: _Seq
    started: list[str] = Field(default_factory=list)
    """The calls that those events had started, as far as the database knew them."""
    deleted: bool = False
    """Whether one of those events deleted the conversation."""
    sub_agent: Name | None = None
    """Set if the lost events belonged to this sub-agent, which the conversation was waiting for."""
