"""What a replay finds."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from handrail_schemas.payloads import Call, Name


class Difference(BaseModel):
    step: int
    call: Call
    recorded: str
    now: str


class Rerun(BaseModel):
    """Of running a conversation's actions again."""

    conversation: str
    """The fork that they ran in."""
    matched: int = 0
    skipped: list[str] = Field(default_factory=list)
    """The tools of calls that had an effect, and cannot be made without their agent."""
    difference: Difference | None = None
    """The first. Nothing was run after it."""


class ModelRequest(BaseModel):
    """What a model was asked at one step, in the Chat Completions format. Images are blobs."""

    step: int
    model: str
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    digest: str
    matches: bool
    """The digest is the one that was recorded with the reply."""


PIECE_CHARS = 150_000  # which fit a message of the bus, however they are escaped


class RequestQuery(BaseModel):
    """To the agent service, for the JSON of a `ModelRequest`."""

    conversation: Name
    step: int
    offset: Annotated[int, Field(ge=0)] = 0


class RequestPiece(BaseModel):
    text: str
    """Empty if that step has no request."""
    more: bool
