"""The payloads of portals, through which a person's browser reaches into the sandbox."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from handrail_schemas.events.payloads.base import EventPayload, Name
from handrail_schemas.events.payloads.control import Person
from handrail_schemas.events.payloads.kinds import event_kind

PORTAL = "portal"
"""The tool name of a portal in verdicts and policies. No model is offered this tool."""


class SandboxPortalDestination(EventPayload):
    """What a portal leads to inside the sandbox."""

    to: Literal["editor", "desktop", "port"]
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """If `to` is `port`, a port on the sandbox's loopback interface."""

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if (self.to == "port") != (self.port is not None):
            raise ValueError("give a port with `port`, and with nothing else")
        return self

    @property
    def name(self) -> str:
        return f"port {self.port}" if self.port else f"the {self.to}"


@event_kind("portal", actors=("user",))
class SandboxPortalRequestPayload(SandboxPortalDestination):
    """Asks for access to the sandbox. It is judged as an action whose id is this event's id."""

    by: Person


@event_kind("opened", actors=("runtime",))
class SandboxPortalOpenedPayload(EventPayload):
    """The answer to a portal that was allowed. The portal lasts as long as the sandbox."""

    portal_id: Name
    sandbox_id: Name | None = None
    host: Name | None = None
    problem: str = ""
    """Why there is no sandbox or host."""
