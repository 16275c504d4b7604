"""A person looks into the sandbox with a browser of their own."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from handrail_schemas.payloads.base import Name, Payload
from handrail_schemas.payloads.control import Person

PORTAL = "portal"
"""The tool, to a verdict and to a policy. No model has it."""


class Destination(Payload):
    to: Literal["editor", "desktop", "port"]
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """With `port`: one on the sandbox's loopback."""

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if (self.to == "port") != (self.port is not None):
            raise ValueError("give a port with `port`, and with nothing else")
        return self

    @property
    def name(self) -> str:
        return f"port {self.port}" if self.port else f"the {self.to}"


class Portal(Destination):
    """Asks for a way into the sandbox. It gets a verdict, as an action named like this event."""

    by: Person


class Opened(Payload):
    """The answer to a portal that was allowed. It lasts as long as the sandbox."""

    portal_id: Name
    sandbox_id: Name | None = None
    host: Name | None = None
    problem: str = ""
    """Why there is no sandbox or host."""
